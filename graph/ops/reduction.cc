#include "graph/ops/reduction.h"

#include <cmath>

#include "absl/status/status_macros.h"

namespace fuseline {

AxisSet Reduce::ReducedAxes(int rank) const {
  if (axes.empty()) return {(1U << rank) - 1};
  AxisSet reduced;
  for (const int64_t axis : axes) reduced.set((axis + rank) % rank);
  return reduced;
}

absl::StatusOr<TensorType> Reduce::Infer(Operands operands) const {
  using enum TypeClass;
  const Operand& x = operands[0];
  RETURN_IF_ERROR(ExpectClass("input", x, {kFloat, kInteger, kQuantized}));
  if (finds_position() && x.element().dtype == DType::kS64) {
    return Invalid(Reason::kUnsupportedType, "cannot find a position in ", x);
  }
  AxisSet seen;
  for (const int64_t given : axes) {
    ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, x));
    if (seen[axis]) return Invalid(Reason::kBadAttribute, "axis ", axis, " is named twice");
    seen.set(axis);
  }
  const AxisSet reduced = ReducedAxes(x.rank());
  TensorType result = {finds_position() ? ElementType{DType::kS32} : x.element(), {}};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (reduced[axis] && x.shape()[axis] == 0 && finds_position()) {
      return Invalid(Reason::kShapeMismatch, "axis ", axis, " of ", x, " has no position to find");
    }
    if (!reduced[axis] || keep_dims) result.shape.push_back(reduced[axis] ? 1 : x.shape()[axis]);
  }
  return result;
}

absl::StatusOr<TensorType> Softmax::Infer(Operands operands) const {
  RETURN_IF_ERROR(ExpectClass("input", operands[0], {TypeClass::kFloat}));
  RETURN_IF_ERROR(ResolveAxis(axis, operands[0]).status());
  if (!std::isfinite(beta)) {
    return Invalid(Reason::kBadAttribute, "beta must be finite, but is ", beta);
  }
  return *operands[0].type;
}

absl::StatusOr<TensorType> Normalize::Infer(Operands operands) const {
  RETURN_IF_ERROR(ExpectClass("input", operands[0], {TypeClass::kFloat}));
  RETURN_IF_ERROR(ResolveAxis(first_axis, operands[0]).status());
  return *operands[0].type;
}

}  // namespace fuseline
