// The type rules that GEMM and the convolutions share. Their operands are, in order: two factors,
// an optional addend and, if quantized, optional scales and zero points for each output channel.

#pragma once

#include <cstdint>
#include <optional>

#include "graph/ops/operand.h"

namespace fuseline {

enum ProductOperand : uint8_t { kLeft, kRight, kAddend, kChannelScales, kChannelZeroPoints };

// The quantization of a product's result. What is absent is taken from the left factor.
struct OutputQuantization {
  std::optional<float> scale;
  std::optional<int32_t> zero_point;
};

// What an operator calls its operands in messages.
struct ProductRoles {
  std::string_view right;
  std::string_view addend;
};

// Checks the operands' types against the left factor's, and gives the result's.
absl::StatusOr<ElementType> InferProductElement(Operands operands, const ProductRoles& roles,
                                                const OutputQuantization& output, int64_t channels);

}  // namespace fuseline
