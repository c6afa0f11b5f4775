// Scaled dot-product attention.

#pragma once

#include "graph/ops/operand.h"

namespace fuseline {

// softmax(scale * q @ transpose(k) + bias) @ v, for q[..., S, D], k[..., T, D], v[..., T, E] and an
// optional bias that broadcasts to [..., S, T]. The scores never exist as a tensor.
struct Attention {
  // A query and its result stay in registers, which bounds D and E.
  static constexpr int kMaxDepth = 256;

  float scale = 1;
  bool zero_if_all_masked = false;  // Otherwise a row of scores that are all -inf gives NaN.

  static constexpr FusionClass kFusion = FusionClass::kReduction;
  static std::string_view name() { return "attention"; }
  static Arity arity() { return {3, 4}; }
  static absl::StatusOr<TensorType> Infer(Operands operands);
  static bool KeepsRowsApart(Operands operands, const TensorType& result);
};

}  // namespace fuseline
