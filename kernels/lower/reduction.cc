// Each reduction, in each type, as a fold: what goes in, how it combines, and what comes out.

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/substitute.h"
#include "kernels/arithmetic.h"
#include "kernels/lower/fold.h"
#include "kernels/lower/lower.h"

namespace fuseline {
namespace {

using Kind = Reduce::Kind;
using enum CType;

struct Recipe {
  Fold fold;
  Expression result;  // From the loop's result 0.
};

// Sums, means, products and sums of squares, in the type of `x`.
Recipe Accumulate(Kind kind, const Expression& x) {
  return {{kind == Kind::kProd ? Monoid{"1", "a * b"} : Monoid::Sum(),
           kind == Kind::kSumSquare ? Apply(x->type, "$0 * $0", {x}) : x},
          FromLoop(x->type)};
}

Expression Over(const Expression& sum, int64_t length) {
  return Apply(sum->type, "$0 / $a", {sum}, {static_cast<int32_t>(length)});
}

// The narrowest type that holds a sum of `length` terms of at most this size.
CType ExactSum(double largest, int64_t length) {
  return largest * static_cast<double>(length) <= INT32_MAX ? kInt : kLong;
}

// The maximum of keys: above, an integer that sorts as the element does, with NaN highest; below,
// the complement of its position, so that the first of equals wins. 32 bits hold both if they can.
Recipe FindPosition(Kind kind, const Expression& x, const ElementType& type, int64_t length) {
  const bool smallest = kind == Kind::kArgMin;
  const int spare_bits = 31 - 8 * Traits(type.dtype).bytes;
  Expression rank;
  if (x->type == kFloat) {  // Adding to zero makes -0 and 0 equal.
    const Expression number = Apply(kFloat, smallest ? "0 - $0" : "0 + $0", {x});
    const bool half = type.dtype == DType::kF16;
    const Expression bits =
        Apply(kInt, half ? "convert_int$W(as_short$W(narrow$W($0)))" : "as_int$W($0)", {number});
    rank = Apply(
        kInt,
        absl::Substitute("$$0 != $$0 ? $0 : $$1 ^ ($$1 >> 31 & $0)", half ? "SHRT_MAX" : "INT_MAX"),
        {x, bits});
  } else {
    rank = Apply(kInt, smallest ? "~$0" : "$0", {Convert(kInt, x)});
  }
  const bool narrow = spare_bits > 0 && length <= int64_t{1} << spare_bits;
  const CType key = narrow ? kInt : kLong;
  const auto positions = static_cast<uint32_t>((int64_t{1} << (narrow ? spare_bits : 32)) - 1);
  return {{{narrow ? "INT_MIN" : "LONG_MIN", "a > b ? a : b", positions},
           Apply(key, absl::StrCat("$0 * ", int64_t{positions} + 1), {Convert(key, rank)})},
          Convert(kInt, Apply(key, absl::StrCat("~$0 & ", positions), {FromLoop(key)}))};
}

Recipe Extreme(Kind kind, const Expression& x, const ElementType& type, const Target& target) {
  const bool smallest = kind == Kind::kMin;
  Monoid monoid = smallest ? Monoid::FloatMin() : Monoid::FloatMax();
  if (x->type != kFloat) {
    const DTypeTraits& traits = Traits(type.dtype);
    const auto highest = x->type == kLong ? INT64_MAX : static_cast<int64_t>(traits.highest);
    const int64_t identity = smallest ? highest : static_cast<int64_t>(traits.lowest);
    // As the complement of its complement, since C has no literal for the lowest long.
    monoid = {absl::StrCat("(", NameOf(x->type), ")~", ~identity, "L"),
              smallest ? "a < b ? a : b" : "a > b ? a : b"};
  }
  // A GPU compares whole registers, so bytes that stayed bytes would be cut to size at each step.
  const CType compared = !target.is_cpu() && BytesOf(x->type) == 1 ? kInt : x->type;
  return {{monoid, Convert(compared, x)}, Convert(x->type, FromLoop(compared))};
}

// A product of real values can leave float's range and come back, or meet a zero after that. So it
// is a sum of logarithms, in fixed point with the sign in bit 0; LONG_MIN stands for zero.
Recipe QuantizedProduct(const Expression& x, const ElementType& type) {
  constexpr float kOne = 1 << 22;
  const Expression code = Apply(kLong, "$0 - $a", {Convert(kLong, x)}, {type.zero_point});
  const Expression logarithm =
      Apply(kFloat, "$0 == 0 ? 0 : rint(log2(fabs($0)) * $a)", {ToReal(x, type)}, {kOne});
  const Expression key = Apply(kLong, "$0 == 0 ? LONG_MIN : $1 * 2 + ($0 >> 63 & 1)",
                               {code, Convert(kLong, logarithm)});
  const Expression total = FromLoop(kLong);
  const Expression real = Apply(kFloat, "exp2(clamp($0 / $a, -200.0f, 200.0f)) * (1 - 2 * $1)",
                                {Convert(kFloat, Apply(kLong, "$0 >> 1", {total})),
                                 Convert(kFloat, Apply(kLong, "$0 & 1", {total}))},
                                {kOne});
  return {{{"0", "a == LONG_MIN || b == LONG_MIN ? LONG_MIN : a + b - 2 * (a & b & 1)"}, key},
          FromReal(real, type)};
}

// Exact in integers, and in steps of the scale until the end.
Recipe QuantizedSum(Kind kind, const Expression& x, const ElementType& type, int64_t length) {
  const CType sum = ExactSum(kind == Kind::kSumSquare ? 255 * 255 : 255, length);
  const Expression code = Convert(sum, x);
  Recipe recipe = Accumulate(kind, Apply(sum, "$0 - $a", {code}, {type.zero_point}));
  if (kind != Kind::kSumSquare) {  // The zero points come off at the end, all at once.
    recipe.fold.elements = code;
    recipe.result = Apply(sum, "$0 - $a * $b", {recipe.result},
                          {type.zero_point, static_cast<int32_t>(length)});
  }
  Expression steps = Convert(kFloat, recipe.result);
  if (kind == Kind::kMean) steps = Over(steps, length);
  if (kind == Kind::kSumSquare) steps = Apply(kFloat, "$0 * $a", {steps}, {type.scale});
  recipe.result = FromReal(steps, {type.dtype, 1, type.zero_point});
  return recipe;
}

Recipe RecipeFor(const Reduce& op, const Expression& x, const ElementType& type, int64_t length,
                 const Target& target) {
  if (op.finds_position()) return FindPosition(op.kind, x, type, length);
  if (op.kind == Kind::kMin || op.kind == Kind::kMax) return Extreme(op.kind, x, type, target);
  if (type.type_class() == TypeClass::kQuantized) {
    return op.kind == Kind::kProd ? QuantizedProduct(x, type)
                                  : QuantizedSum(op.kind, x, type, length);
  }
  const bool mean = op.kind == Kind::kMean;
  if (type.type_class() == TypeClass::kFloat) {
    Recipe recipe = Accumulate(op.kind, x);
    if (mean) recipe.result = Over(recipe.result, length);
    return recipe;
  }
  // Integers wrap, which only unsigned arithmetic promises. A mean needs the whole sum.
  CType sum = mean ? ExactSum(Traits(type.dtype).highest + 1, length) : kUint;
  if (x->type == kLong) sum = kLong;
  Recipe recipe = Accumulate(op.kind, Convert(sum, x));
  if (mean) recipe.result = Over(recipe.result, std::max<int64_t>(length, 1));
  recipe.result = Convert(x->type, recipe.result);
  return recipe;
}

}  // namespace

void Lower(const Reduce& op, const Site& site, Draft& draft) {
  const TensorType& x = site.types[0];
  const auto [rows, map] = AsRows(x.shape, op.ReducedAxes(x.rank()));
  const Recipe recipe =
      RecipeFor(op, Remap(site.operands[0], map), x.element, rows.length, draft.target);
  LowerFold(recipe.fold, rows, site.epilogue.Given({recipe.result}), draft);
}

}  // namespace fuseline
