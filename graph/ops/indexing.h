// Operators that pick elements from their operands.

#pragma once

#include "graph/limits.h"
#include "graph/ops/operand.h"

namespace fuseline {

// Joins tensors of one rank along an axis. Along axis 0, if that is another, an operand of one row
// repeats: so a model can put a constant before each row of a batch.
struct Concat {
  int axis = 0;

  static constexpr FusionClass kFusion = FusionClass::kReduction;
  static std::string_view name() { return "concat"; }
  static Arity arity() { return {1, kMaxValues}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  bool KeepsRowsApart(Operands operands, const TensorType& result) const;
};

// Looks integer indices up along an axis of the data. Negative ones count from the end, and those
// that are still out of range are clamped: whoever must refuse them checks that separately.
struct Gather {
  int axis = 0;
  // If set, the indices have the data's shape but for the axis, and each picks one element. If not,
  // they have any shape, which replaces the axis, and each picks a whole slice.
  bool by_element = false;

  static constexpr FusionClass kFusion = FusionClass::kReduction;
  static std::string_view name() { return "gather"; }
  static Arity arity() { return {2, 2}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  bool KeepsRowsApart(Operands operands, const TensorType& result) const;
};

}  // namespace fuseline
