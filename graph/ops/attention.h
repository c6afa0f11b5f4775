// Scaled dot-product attention.

#pragma once

#include "graph/ops/operand.h"

namespace fuseline {

// softmax(where(keep, scale * q @ transpose(k) + bias, fill)) @ v, for q[..., S, D], k[..., T, D]
// and v[..., T, E]. The bias and then the BOOL `keep` are optional, and broadcast to [..., S, T].
// The scores never exist as a tensor.
struct Attention {
  // A query and its result stay in registers, which bounds D and E.
  static constexpr int kMaxDepth = 256;

  float scale = 1;
  float fill = 0;
  bool zero_for_nan = false;  // Where the softmax is NaN, as when every score is -inf.
  // Where that is faster, F32 factors may be rounded to F16, or lose all but 10 bits of fraction.
  bool allow_f16 = false;
  bool allow_tf32 = false;

  static constexpr FusionClass kFusion = FusionClass::kReduction;
  static std::string_view name() { return "attention"; }
  static Arity arity() { return {3, 5}; }
  static absl::StatusOr<TensorType> Infer(Operands operands);
  static bool KeepsRowsApart(Operands operands, const TensorType& result);
  static int64_t Terms(Operands operands);
};

}  // namespace fuseline
