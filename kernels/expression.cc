#include "kernels/expression.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"

namespace fuseline {
namespace {

constexpr auto kCTypes = std::to_array<std::pair<std::string_view, int>>({{"ushort", 2},
                                                                          {"float", 4},
                                                                          {"char", 1},
                                                                          {"uchar", 1},
                                                                          {"short", 2},
                                                                          {"int", 4},
                                                                          {"uint", 4},
                                                                          {"long", 8}});

constexpr std::string_view kNarrowing = "RESIZE$W($T, /* exactly */ $0)";

std::string Conversion(CType to, CType from) {
  if (to != CType::kFloat && from != CType::kFloat) return "RESIZE$W($T, $0)";
  return absl::StrCat("convert_", NameOf(to), "$W($0)");
}

// Calls `visit` on each distinct term, after its operands.
void Walk(absl::Span<const Expression> roots, absl::FunctionRef<void(const Expression&)> visit) {
  absl::flat_hash_set<const Term*> seen;
  std::vector<std::pair<const Expression*, bool>> stack;  // With: are its operands done?
  for (size_t i = roots.size(); i-- > 0;) stack.emplace_back(&roots[i], false);
  while (!stack.empty()) {
    const auto [term, ready] = stack.back();
    stack.pop_back();
    if (ready) visit(*term);
    if (ready || !seen.insert(term->get()).second) continue;
    stack.emplace_back(term, true);
    if (const auto* formula = std::get_if<Formula>(&(*term)->source)) {
      for (size_t i = formula->operands.size(); i-- > 0;) {
        stack.emplace_back(&formula->operands[i], false);
      }
    }
  }
}

// Copies the roots, with each term replaced by what `substitute` returns for it, unless null.
std::vector<Expression> Copy(absl::Span<const Expression> roots,
                             absl::FunctionRef<Expression(const Expression&)> substitute) {
  absl::flat_hash_map<const Term*, Expression> copies;
  const auto copies_of = [&](absl::Span<const Expression> terms) {
    std::vector<Expression> result;
    for (const Expression& term : terms) result.push_back(copies.at(term.get()));
    return result;
  };
  Walk(roots, [&](const Expression& term) {
    Expression copy = substitute(term);
    if (const auto* formula = std::get_if<Formula>(&term->source); formula && copy == nullptr) {
      if (auto operands = copies_of(formula->operands); operands != formula->operands) {
        copy = Apply(term->type, formula->code, std::move(operands), formula->scalars);
      }
    }
    copies.emplace(term.get(), copy == nullptr ? term : copy);
  });
  return copies_of(roots);
}

std::vector<Expression> RemapAll(absl::Span<const Expression> roots, const IndexMap& map) {
  return Rewrite(roots, [&](const Expression& leaf) {
    const Access* load = leaf->access();
    return load == nullptr ? leaf : Load(load->buffer, load->storage, map.Then(load->map));
  });
}

}  // namespace

std::string_view NameOf(CType type) { return kCTypes[static_cast<size_t>(type)].first; }

int BytesOf(CType type) { return kCTypes[static_cast<size_t>(type)].second; }

CType StorageOf(DType dtype) {
  switch (Traits(dtype).storage) {
    case DType::kF32:
      return CType::kFloat;
    case DType::kF16:
      return CType::kHalf;
    case DType::kS64:
      return CType::kLong;
    case DType::kS32:
      return CType::kInt;
    case DType::kS16:
      return CType::kShort;
    case DType::kS8:
      return CType::kChar;
    default:
      return CType::kUchar;
  }
}

Expression Load(BufferId buffer, CType storage, IndexMap map) {
  return std::make_shared<Term>(
      Term{InRegisters(storage), Access{buffer, storage, std::move(map)}});
}

Expression FromLoop(CType type, int index) {
  return std::make_shared<Term>(Term{type, LoopResult{index}});
}

Expression Apply(CType type, std::string_view code, std::vector<Expression> operands,
                 std::vector<Scalar> scalars) {
  // Here and not in Convert, since it may be a substitution that brings the two together.
  const auto* before = operands.empty() ? nullptr : std::get_if<Formula>(&operands[0]->source);
  if (before != nullptr && before->code == kNarrowing &&
      code == Conversion(type, operands[0]->type)) {
    const Expression& wide = before->operands[0];
    if (wide->type == type) return wide;
    return std::make_shared<Term>(Term{type, Formula{Conversion(type, wide->type), {wide}}});
  }
  return std::make_shared<Term>(
      Term{type, Formula{std::string(code), std::move(operands), std::move(scalars)}});
}

Expression Convert(CType type, const Expression& value) {
  return value->type == type ? value : Apply(type, Conversion(type, value->type), {value});
}

Expression Narrow(CType type, const Expression& value) { return Apply(type, kNarrowing, {value}); }

Expression Saturate(CType type, const Expression& value) {
  return Apply(type, absl::StrCat("convert_", NameOf(type), "$W_sat($0)"), {value});
}

std::vector<const Term*> TermsOf(absl::Span<const Expression> roots) {
  std::vector<const Term*> terms;
  Walk(roots, [&](const Expression& term) { terms.push_back(term.get()); });
  return terms;
}

std::vector<Access> LoadsOf(absl::Span<const Expression> roots) {
  std::vector<Access> loads;
  Walk(roots, [&](const Expression& term) {
    const Access* load = term->access();
    if (load != nullptr && std::ranges::count(loads, *load) == 0) loads.push_back(*load);
  });
  return loads;
}

std::vector<Expression> Rewrite(absl::Span<const Expression> roots,
                                absl::FunctionRef<Expression(const Expression&)> leaf) {
  return Copy(roots, [&](const Expression& term) {
    return std::holds_alternative<Formula>(term->source) ? nullptr : leaf(term);
  });
}

std::vector<Expression> Replace(absl::Span<const Expression> roots, const Expression& term,
                                const Expression& by) {
  return Copy(roots, [&](const Expression& each) { return each == term ? by : nullptr; });
}

Expression Remap(const Expression& value, const IndexMap& map) {
  return map.is_identity() ? value : RemapAll({value}, map)[0];
}

Epilogue Epilogue::Remapped(const IndexMap& map) const {
  Epilogue remapped = {stores, RemapAll(values, map)};
  for (Access& store : remapped.stores) store.map = map.Then(store.map);
  return remapped;
}

Epilogue Epilogue::Given(absl::Span<const Expression> results) const {
  return {stores, Rewrite(values, [&](const Expression& leaf) {
            const auto* result = std::get_if<LoopResult>(&leaf->source);
            return result == nullptr ? leaf : results[result->index];
          })};
}

}  // namespace fuseline
