// Operators that combine the elements along some axes.

#pragma once

#include <bitset>
#include <cstdint>

#include "graph/limits.h"
#include "graph/ops/operand.h"

namespace fuseline {

using AxisSet = std::bitset<kMaxRank>;

struct Reduce {
  enum class Kind : uint8_t { kSum, kProd, kMean, kMin, kMax, kSumSquare, kArgMin, kArgMax };

  Kind kind = Kind::kSum;
  Shape axes;  // All by default; may count from the last.
  bool keep_dims = false;

  bool finds_position() const { return kind == Kind::kArgMin || kind == Kind::kArgMax; }
  // For a valid operand of this rank.
  AxisSet ReducedAxes(int rank) const;

  static constexpr FusionClass kFusion = FusionClass::kReduction;
  static std::string_view name() { return "reduce"; }
  static Arity arity() { return {1, 1}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  bool KeepsRowsApart(Operands operands, const TensorType&) const {
    return !ReducedAxes(operands[0].rank())[0];
  }
};

struct Softmax {
  int64_t axis = -1;
  float beta = 1;
  bool log = false;

  // For a valid operand of this rank.
  AxisSet ReducedAxes(int rank) const { return AxisSet().set((axis + rank) % rank); }

  static constexpr FusionClass kFusion = FusionClass::kReduction;
  static std::string_view name() { return "softmax"; }
  static Arity arity() { return {1, 1}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  bool KeepsRowsApart(Operands operands, const TensorType&) const {
    return !ReducedAxes(operands[0].rank())[0];
  }
};

// (x - mean) / sqrt(variance + epsilon), over the axes from `first_axis` on.
struct Normalize {
  int first_axis = 0;
  float epsilon = 0;
  bool centered = true;  // Otherwise the mean counts as zero.

  AxisSet ReducedAxes(int rank) const { return {(1U << rank) - (1U << first_axis)}; }

  static constexpr FusionClass kFusion = FusionClass::kReduction;
  static std::string_view name() { return "normalize"; }
  static Arity arity() { return {1, 1}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  bool KeepsRowsApart(Operands, const TensorType&) const { return first_axis != 0; }
};

}  // namespace fuseline
