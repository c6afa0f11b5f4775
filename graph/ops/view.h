// Operators that rearrange elements and compute nothing.

#pragma once

#include "graph/ops/operand.h"

namespace fuseline {

struct Reshape {
  Shape shape;  // -1 takes what is left, and 0 copies the operand's size.

  static constexpr FusionClass kFusion = FusionClass::kView;
  static std::string_view name() { return "reshape"; }
  static Arity arity() { return {1, 1}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  bool KeepsRowsApart(Operands operands, const TensorType& result) const;
};

struct Transpose {
  Shape perm;  // Reversed by default; may count from the last.

  // For each axis of the result, the axis of a valid operand of this rank.
  Shape SourceAxes(int rank) const;

  static constexpr FusionClass kFusion = FusionClass::kView;
  static std::string_view name() { return "transpose"; }
  static Arity arity() { return {1, 1}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  bool KeepsRowsApart(Operands operands, const TensorType&) const {
    return SourceAxes(operands[0].rank())[0] == 0;
  }
};

// `size` elements of one axis, from `start` on by `step`, which may be negative.
struct Slice {
  int axis = 0;
  int64_t start = 0;
  int64_t size = 0;
  int64_t step = 1;

  static constexpr FusionClass kFusion = FusionClass::kView;
  static std::string_view name() { return "slice"; }
  static Arity arity() { return {1, 1}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  bool KeepsRowsApart(Operands, const TensorType&) const { return axis != 0; }
};

// The operand, broadcast with a tensor of this shape.
struct Expand {
  Shape shape;

  static constexpr FusionClass kFusion = FusionClass::kView;
  static std::string_view name() { return "expand"; }
  static Arity arity() { return {1, 1}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  bool KeepsRowsApart(Operands operands, const TensorType& result) const {
    return operands[0].rank() == result.rank() &&
           (shape.size() < result.shape.size() || shape[0] == 1);
  }
};

}  // namespace fuseline
