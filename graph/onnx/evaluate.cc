#include "graph/onnx/evaluate.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <utility>

#include "absl/functional/overload.h"

namespace fuseline::onnx_import {
namespace {

// One element of a result, from its coordinates.
using Element = std::function<double(Shape)>;

Shape Unravel(int64_t index, absl::Span<const int64_t> shape) {
  Shape at(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) at[axis] = index % shape[axis];
  return at;
}

// Broadcasts: `at` may have more axes, and any coordinate along an axis of size 1.
int64_t Ravel(absl::Span<const int64_t> at, absl::Span<const int64_t> shape) {
  at = at.last(shape.size());
  int64_t index = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    index = index * shape[axis] + at[axis] % shape[axis];
  return index;
}

double At(const HostTensor& x, absl::Span<const int64_t> at) {
  return x.values[Ravel(at, x.shape)];
}

Element ForElementwise(const Elementwise& op, absl::Span<const HostTensor> x,
                       const ElementType& result) {
  if (op.row->on_host == nullptr) return nullptr;
  const bool whole_quotient = op.name() == "div" && result.type_class() == TypeClass::kInteger;
  return [&op, x, whole_quotient](const Shape& at) {
    std::array<double, 3> values = {};
    std::ranges::transform(x, values.begin(), [&](const HostTensor& each) { return At(each, at); });
    return whole_quotient && values[1] == 0 ? 0 : op.row->on_host(values[0], values[1], values[2]);
  };
}

Element ForGather(const Gather& op, const HostTensor& data, const HostTensor& indices) {
  return [&](Shape at) {
    const auto own = absl::MakeSpan(at).subspan(op.by_element ? 0 : op.axis, indices.shape.size());
    const auto size = static_cast<double>(data.shape[op.axis]);
    const double index = At(indices, own);
    auto* axis = at.begin() + op.axis;
    axis = at.erase(axis, axis + (op.by_element ? 1 : indices.shape.size()));
    at.insert(axis,
              static_cast<int64_t>(std::clamp(index < 0 ? index + size : index, 0.0, size - 1)));
    return At(data, at);
  };
}

Element ForReduce(const Reduce& op, const HostTensor& x, const Shape& result) {
  using enum Reduce::Kind;
  const std::map<Reduce::Kind, std::pair<std::string_view, double>> folds = {
      {kSum, {"add", 0}},
      {kProd, {"mul", 1}},
      {kMin, {"min", HUGE_VAL}},
      {kMax, {"max", -HUGE_VAL}}};
  if (!folds.contains(op.kind)) return nullptr;
  const auto& [row, identity] = folds.at(op.kind);
  const auto fold = FindElementwise(row)->on_host;
  Shape kept(x.shape.begin(), x.shape.end());
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    if (op.ReducedAxes(static_cast<int>(kept.size()))[axis]) kept[axis] = 1;
  }
  std::vector<double> totals(Product(kept), identity);
  for (int64_t i = 0; i < std::ssize(x.values); ++i) {
    double& total = totals[Ravel(Unravel(i, x.shape), kept)];
    total = fold(total, x.values[i], 0);
  }
  return
      [totals = std::move(totals), &result](const Shape& at) { return totals[Ravel(at, result)]; };
}

Element ElementOf(const Operator& any, absl::Span<const HostTensor> x, const TensorType& result) {
  const HostTensor& first = x[0];
  return std::visit(
      absl::Overload{
          [&](const Elementwise& op) { return ForElementwise(op, x, result.element); },
          [&](const Gather& op) { return ForGather(op, first, x[1]); },
          [&](const Reduce& op) { return ForReduce(op, first, result.shape); },
          [&](const Cast& op) -> Element {
            return [&](const Shape& at) {
              return op.to.dtype == DType::kBool && At(first, at) != 0 ? 1 : At(first, at);
            };
          },
          [&](const Expand&) -> Element { return [&](const Shape& at) { return At(first, at); }; },
          [&](const Reshape&) -> Element {
            return [&](const Shape& at) { return first.values[Ravel(at, result.shape)]; };
          },
          [&](const Slice& op) -> Element {
            return [&](Shape at) {
              at[op.axis] = op.start + at[op.axis] * op.step;
              return At(first, at);
            };
          },
          [&](const Transpose& op) -> Element {
            return [&first, axes = op.SourceAxes(result.rank())](const Shape& at) {
              Shape source(at.size());
              for (size_t i = 0; i < at.size(); ++i) source[axes[i]] = at[i];
              return At(first, source);
            };
          },
          [&](const Concat& op) -> Element {
            return [&op, x](Shape at) {
              const HostTensor* part = x.data();
              for (; at[op.axis] >= part->shape[op.axis]; ++part)
                at[op.axis] -= part->shape[op.axis];
              return At(*part, at);
            };
          },
          [](const auto&) -> Element { return nullptr; }},
      any);
}

}  // namespace

std::vector<double> ToNumbers(const TensorType& type, std::string_view data) {
  std::vector<double> values(type.count());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = LoadElement(type.element.dtype, &data[i * type.element.bytes()]);
  }
  return values;
}

Tensor FromNumbers(TensorType type, absl::Span<const double> values) {
  const DTypeTraits& traits = Traits(type.element.dtype);
  std::string data(values.size() * traits.bytes, '\0');
  for (size_t i = 0; i < values.size(); ++i) {
    const bool fits = traits.type_class == TypeClass::kFloat || !std::isnan(values[i]);
    StoreElement(type.element.dtype,
                 fits ? std::clamp(values[i], traits.lowest, traits.highest) : 0,
                 &data[i * traits.bytes]);
  }
  return {std::move(type), std::move(data)};
}

std::optional<std::vector<double>> EvaluateOnHost(const Operator& op,
                                                  absl::Span<const HostTensor> operands,
                                                  const TensorType& result) {
  const Element element = ElementOf(op, operands, result);
  if (element == nullptr) return std::nullopt;
  std::vector<double> values(result.count());
  for (int64_t i = 0; i < result.count(); ++i) values[i] = element(Unravel(i, result.shape));
  return ToNumbers(result, FromNumbers(result, values).data);  // Rounded as the type rounds.
}

}  // namespace fuseline::onnx_import
