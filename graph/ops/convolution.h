// Convolutions, with filters shared by all positions or not.

#pragma once

#include "graph/ops/operand.h"
#include "graph/ops/product.h"
#include "graph/ops/window.h"

namespace fuseline {

struct Conv2d {
  Window window;
  int64_t groups = 1;
  ImageLayout layout = ImageLayout::kNhwc;
  OutputQuantization output;
  bool allow_tf32 = false;  // As in Gemm.

  static constexpr FusionClass kFusion = FusionClass::kAnchor;
  static std::string_view name() { return "conv2d"; }
  static Arity arity() { return {2, 5}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  static bool KeepsRowsApart(Operands operands, const TensorType&) {
    return OnlyFirstIsBatched(operands);
  }
  static int64_t Terms(Operands operands) {
    return Product(absl::MakeSpan(operands[kRight].shape()).subspan(1));
  }
};

struct LocallyConnected {
  Window window;

  static constexpr FusionClass kFusion = FusionClass::kAnchor;
  static std::string_view name() { return "locally_connected"; }
  static Arity arity() { return {2, 3}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  static bool KeepsRowsApart(Operands operands, const TensorType&) {
    return OnlyFirstIsBatched(operands);
  }
  static int64_t Terms(Operands operands) {
    return Product(absl::MakeSpan(operands[kRight].shape()).subspan(2));
  }
};

}  // namespace fuseline
