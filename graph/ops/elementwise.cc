#include "graph/ops/elementwise.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/status/status_macros.h"

namespace fuseline {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

using enum ElementwiseRow::Form;

#define HOST(value) \
  [](double a, [[maybe_unused]] double b, [[maybe_unused]] double c) -> double { return value; }

// Bounds are applied by comparison because fmax, fmin and clamp would drop a NaN. An integer
// divided by zero is zero, and no lane may divide by -1, which can trap.
// clang-format off
constexpr auto kRows = std::to_array<ElementwiseRow>({
    {"add", 2, kNumbers, "$0 + $1", HOST(a + b)},
    {"sub", 2, kNumbers, "$0 - $1", HOST(a - b)},
    {"mul", 2, kNumbers, "$0 * $1", HOST(a * b)},
    {"div", 2, kNumbers, "$0 / $1", HOST(a / b),
     "$1 == 0 || $1 == -1 ? $0 * $1 : $0 / ($1 == 0 || $1 == -1 ? ($T)1 : $1)"},
    {"fmod", 2, kFloats, "fmod($0, $1)"},
    {"pow", 2, kFloats, "pow($0, $1)", HOST(std::pow(a, b))},
    {"min", 2, kOrdered, "$0 < $1 || $0 != $0 ? $0 : $1", HOST(std::min(a, b))},
    {"max", 2, kOrdered, "$0 > $1 || $0 != $0 ? $0 : $1", HOST(std::max(a, b))},
    {"equal", 2, kComparison, "$0 == $1 ? ($T)1 : ($T)0", HOST(a == b ? 1 : 0)},
    {"less", 2, kComparison, "$0 < $1 ? ($T)1 : ($T)0", HOST(a < b ? 1 : 0)},
    {"less_equal", 2, kComparison, "$0 <= $1 ? ($T)1 : ($T)0", HOST(a <= b ? 1 : 0)},
    {"where", 3, kChoice, "$0 != 0 ? $1 : $2", HOST(a != 0 ? b : c)},
    {"clamp", 1, kNumbers, "$0 < $a ? $a : $0 > $b ? $b : $0", nullptr, {},
     {{{"min", -kInfinity}, {"max", kInfinity}}}, true},
    {"relu", 1, kNumbers, "$0 < 0 ? 0 : $0", HOST(std::max(a, 0.0))},
    {"neg", 1, kNumbers, "-$0", HOST(-a)},
    {"abs", 1, kNumbers, "fabs($0)", HOST(std::abs(a)), "$0 < 0 ? -$0 : $0"},
    {"sign", 1, kNumbers, "$0 > 0 ? ($T)1 : $0 < 0 ? ($T)-1 : $0", HOST(a > 0 ? 1 : a < 0 ? -1 : a)},
    {"floor", 1, kFloats, "floor($0)", HOST(std::floor(a))},
    {"ceil", 1, kFloats, "ceil($0)", HOST(std::ceil(a))},
    {"round", 1, kFloats, "rint($0)", HOST(std::nearbyint(a))},
    {"sqrt", 1, kFloats, "sqrt($0)", HOST(std::sqrt(a))},
    {"exp", 1, kFloats, "math_exp$W($0)"},
    {"expm1", 1, kFloats, "expm1($0)"},
    {"log", 1, kFloats, "log($0)"},
    {"sin", 1, kFloats, "sin($0)"},
    {"cos", 1, kFloats, "cos($0)"},
    {"erf", 1, kFloats, "math_erf$W($0)"},
    {"sigmoid", 1, kFloats, "math_sigmoid$W($0)"},
    {"softplus", 1, kFloats, "($0 > 0 ? $0 : 0) + log1p(math_exp$W(-fabs($0)))"},
    {"tanh", 1, kFloats, "math_tanh$W($0)"},
});
// clang-format on

absl::Status CheckClass(const ElementwiseRow& row, const Operand& x) {
  using enum TypeClass;
  if (row.form == kFloats) return ExpectClass("input", x, {kFloat, kQuantized});
  if (row.form == kNumbers) return ExpectClass("input", x, {kFloat, kInteger, kQuantized});
  return ExpectClass("input", x, {kFloat, kInteger, kQuantized, kBool});
}

absl::Status CheckAttributes(const Elementwise& op, const Operand& x) {
  for (size_t i = 0; i < op.attributes.size(); ++i) {
    const std::string_view name = op.row->attributes[i].name;
    const double value = op.attributes[i];
    if (std::isnan(value)) return Invalid(Reason::kBadAttribute, name, " must not be NaN");
    if (x.element().type_class() == TypeClass::kInteger && value != std::trunc(value)) {
      return Invalid(Reason::kBadAttribute, name, " must be whole for ", x, ", but is ", value);
    }
  }
  if (op.row->attributes_are_a_range && op.attributes[0] > op.attributes[1]) {
    return Invalid(Reason::kBadAttribute, op.row->attributes[0].name, " ", op.attributes[0],
                   " is above ", op.row->attributes[1].name, " ", op.attributes[1]);
  }
  return absl::OkStatus();
}

}  // namespace

const ElementwiseRow* FindElementwise(std::string_view name) {
  const auto* row = std::ranges::find(kRows, name, &ElementwiseRow::name);
  return row == kRows.end() ? nullptr : row;
}

absl::StatusOr<TensorType> Elementwise::Infer(Operands operands) const {
  const Operand& first = operands[row->first_value()];
  RETURN_IF_ERROR(CheckClass(*row, first));
  RETURN_IF_ERROR(CheckAttributes(*this, first));
  if (row->form == kChoice) {
    RETURN_IF_ERROR(ExpectElement("the condition", operands[0], {DType::kBool}));
  }
  TensorType result = *first.type;
  if (row->form == kComparison) result.element = {DType::kBool};
  for (const Operand& other : operands) {
    if (&other > &first && other.element().dtype != first.element().dtype) {
      return Invalid(Reason::kTypeMismatch, "operands must have one type, but are ", first, " and ",
                     other);
    }
    const std::optional<Shape> shape = Broadcast(result.shape, other.shape());
    if (!shape) {
      return Invalid(Reason::kShapeMismatch, "operands must broadcast, but are ", first, " and ",
                     other);
    }
    result.shape = *shape;
  }
  if (in_place) {
    RETURN_IF_ERROR(ExpectShape("the in-place operand", operands[*in_place], result.shape));
  }
  return result;
}

bool Elementwise::KeepsRowsApart(Operands operands, const TensorType& result) const {
  // One row of a constant has the shape of a one-row result, but not that of a merged one.
  if (in_place && !operands[*in_place].batched) return false;
  return std::ranges::all_of(
      operands, [&](const Operand& x) { return BroadcastKeepsRowsApart(x, result.rank()); });
}

absl::StatusOr<TensorType> Cast::Infer(Operands operands) const {
  RETURN_IF_ERROR(CheckElementType(to));
  return TensorType{to, operands[0].shape()};
}

}  // namespace fuseline
