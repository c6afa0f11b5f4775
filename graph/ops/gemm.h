// Matrix products.

#pragma once

#include "graph/ops/operand.h"
#include "graph/ops/product.h"

namespace fuseline {

// alpha * a @ b + beta * c. An operand of rank 1 is a vector, as in NumPy.
struct Gemm {
  bool is_matmul = false;  // The same operator under its other name, without c.
  float alpha = 1;
  float beta = 1;
  bool transpose_a = false;
  bool transpose_b = false;
  OutputQuantization output;
  bool allow_tf32 = false;  // F32 operands may lose all but 10 bits of their fractions.

  // The operands' sizes as [batch..., m, k] and [batch..., k, n], whatever their stored order.
  Shape LeftMatrices(const Shape& a) const;
  Shape RightMatrices(const Shape& b) const;

  static constexpr FusionClass kFusion = FusionClass::kAnchor;
  std::string_view name() const { return is_matmul ? "matmul" : "gemm"; }
  Arity arity() const { return {2, is_matmul ? 2 : 5}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  bool KeepsRowsApart(Operands operands, const TensorType& result) const;
  int64_t Terms(Operands operands) const { return LeftMatrices(operands[kLeft].shape()).back(); }
};

}  // namespace fuseline
