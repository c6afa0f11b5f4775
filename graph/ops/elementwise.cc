#include "graph/ops/elementwise.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/status/status_macros.h"

namespace fuseline {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Bounds are applied by comparison because fmax, fmin and clamp would drop a NaN.
constexpr auto kRows = std::to_array<ElementwiseRow>({
    {"add", 2, "$0 + $1", true},
    {"sub", 2, "$0 - $1", true},
    {"mul", 2, "$0 * $1", true},
    {"clamp",
     1,
     "$0 < $a ? $a : $0 > $b ? $b : $0",
     true,
     {{{"min", -kInfinity}, {"max", kInfinity}}},
     true},
    {"relu", 1, "$0 < 0 ? 0 : $0", true},
    {"sigmoid", 1, "1 / (1 + exp(-$0))"},
    {"tanh", 1, "tanh($0)"},
});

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
  using enum TypeClass;
  const Operand& first = operands[0];
  RETURN_IF_ERROR(row->takes_integers ? ExpectClass("input", first, {kFloat, kInteger, kQuantized})
                                      : ExpectClass("input", first, {kFloat, kQuantized}));
  RETURN_IF_ERROR(CheckAttributes(*this, first));
  TensorType result = *first.type;
  for (const Operand& other : operands.subspan(1)) {
    if (other.element().dtype != first.element().dtype) {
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
