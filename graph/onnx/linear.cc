// ONNX's matrix products.

#include <algorithm>
#include <functional>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "graph/onnx/node.h"
#include "graph/onnx/patterns.h"
#include "graph/onnx/quantized.h"

namespace fuseline::onnx_import {
namespace {

Results MatMul(OnnxNode& n) {
  const std::optional<Var> attention = MatchAttention(n[0], n[1]);
  return attention ? *attention : Multiplied(n[0], n[1]);
}

Results GemmNode(OnnxNode& n) {
  const Gemm op = {.alpha = static_cast<float>(n.Float("alpha")),
                   .beta = static_cast<float>(n.Float("beta")),
                   .transpose_a = n.Flag("transA"),
                   .transpose_b = n.Flag("transB")};
  return n.Has(2) ? AddProduct(op, {n[0], n[1], n[2]}) : AddProduct(op, {n[0], n[1]});
}

Results QLinearMatMul(OnnxNode& n) {
  const Var sum = Multiplied(Centered(n, 0, 2, -2), Centered(n, 3, 5, -1));
  return Requantized(n, sum, sum.rank() - 2, sum.rank() - 1);
}

// A tensor with a letter for each axis. Digits stand for the axes of an ellipsis, counted from its
// last.
struct Labelled {
  Var x;
  std::string labels;

  Var Arranged(const std::string& order) const {
    Shape perm;
    for (const char label : order) perm.push_back(static_cast<int64_t>(labels.find(label)));
    return Transposed(x, perm);
  }
};

std::string SpellOutEllipsis(const std::string& labels, int axes) {
  return absl::StrReplaceAll(
      labels, {{"...", std::string_view("76543210").substr(8 - std::clamp(axes, 0, 8))}});
}

std::string Those(const std::string& labels, const std::function<bool(char)>& wanted) {
  std::string kept;
  std::ranges::copy_if(labels, std::back_inserter(kept), wanted);
  return kept;
}

bool In(const std::string& labels, char label) { return labels.find(label) != std::string::npos; }

// Takes the diagonal where a label repeats, and sums over the labels that are not needed.
Labelled Simplified(Labelled term, const std::string& needed) {
  for (size_t i = 0; i < term.labels.size();) {
    const char label = term.labels[i];
    const size_t twin = term.labels.find(label, i + 1);
    if (twin != std::string::npos) {
      const int64_t size = term.x.size(i);
      const auto axis = static_cast<int>(i);
      term.x = Sliced(Regrouped(MovedAxis(term.x, twin, axis + 1), axis, axis + 2, {size * size}),
                      axis, 0, size, size + 1);
      term.labels.erase(twin, 1);
    } else if (!In(needed, label)) {
      term.x = Reduced(Reduce::Kind::kSum, term.x, {static_cast<int64_t>(i)}, false);
      term.labels.erase(i, 1);
    } else {
      ++i;
    }
  }
  return term;
}

Labelled Contracted(const Labelled& a, const Labelled& b, const std::string& needed,
                    const std::map<char, int64_t>& sizes) {
  const std::string batch =
      Those(a.labels, [&](char c) { return In(b.labels, c) && In(needed, c); });
  const std::string inner =
      Those(a.labels, [&](char c) { return In(b.labels, c) && !In(needed, c); });
  const std::string rows = Those(a.labels, [&](char c) { return !In(b.labels, c); });
  const std::string columns = Those(b.labels, [&](char c) { return !In(a.labels, c); });
  const auto shape_of = [&](const std::string& labels) {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes.at(label));
    return shape;
  };
  const auto matrices = [&](const Labelled& term, const std::string& first,
                            const std::string& second) {
    const Var whole =
        Expanded(term.Arranged(batch + first + second), shape_of(batch + first + second));
    return Regrouped(whole, static_cast<int>(batch.size()), whole.rank(),
                     {Product(shape_of(first)), Product(shape_of(second))});
  };
  const std::string labels = batch + rows + columns;
  return {
      Reshaped(Multiplied(matrices(a, rows, inner), matrices(b, inner, columns)), shape_of(labels)),
      labels};
}

Results Einsum(OnnxNode& n) {
  constexpr size_t kMostInputs = 64;
  if (n.Has(kMostInputs)) Refuse(Reason::kOperandCount, "takes at most ", kMostInputs, " inputs");
  const std::string equation = absl::StrReplaceAll(n.Text("equation"), {{" ", ""}});
  const std::vector<std::string> sides = absl::StrSplit(equation, "->");
  std::vector<Labelled> terms;
  std::map<char, int64_t> sizes;
  std::string all;
  for (const std::string_view given : absl::StrSplit(sides[0], ',')) {
    const Var x = n[terms.size()];
    const std::string labels =
        SpellOutEllipsis(std::string(given), x.rank() + 3 - static_cast<int>(given.size()));
    if (std::ssize(labels) != x.rank())
      Refuse(Reason::kRankMismatch, Quote(given), " does not fit ", x.type().ToString());
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (int64_t& size = sizes.try_emplace(labels[axis], 1).first->second; size == 1)
        size = x.size(axis);
    }
    terms.push_back({x, labels});
    all += labels;
  }
  std::string distinct;
  for (const auto& [label, size] : sizes) distinct += label;
  const std::string once = Those(
      distinct, [&](char c) { return absl::ascii_isalpha(c) && std::ranges::count(all, c) == 1; });
  const std::string result =
      SpellOutEllipsis(sides.size() > 1 ? sides[1] : "..." + once,
                       static_cast<int>(std::ranges::count_if(distinct, absl::ascii_isdigit)));
  if (!Those(result, [&](char c) { return !In(all, c); }).empty() ||
      terms.size() != n.Inputs().size()) {
    Refuse(Reason::kBadAttribute, "the equation ", Quote(equation), " does not fit the inputs");
  }

  // The labels that the result or a term from `first` on still has.
  const auto needed_from = [&](size_t first) {
    std::string labels = result;
    for (size_t i = first; i < terms.size(); ++i) labels += terms[i].labels;
    return labels;
  };
  Labelled total = Simplified(terms[0], needed_from(1));
  for (size_t i = 1; i < terms.size(); ++i) {
    total = Contracted(total, Simplified(terms[i], needed_from(i + 1) + total.labels),
                       needed_from(i + 1), sizes);
  }
  return total.Arranged(result);
}

}  // namespace

Decompositions LinearAlgebra() {
  return {
      {"Einsum", Einsum},
      {"Gemm", GemmNode},
      {"MatMul", MatMul},
      {"MatMulInteger", ONNX_IS(Multiplied(Centered(n, 0, 2, -2), Centered(n, 1, 3, -1)))},
      {"QLinearMatMul", QLinearMatMul},
  };
}

}  // namespace fuseline::onnx_import
