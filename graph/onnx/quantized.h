// What ONNX's integer products share. Their operands are widened to S32, and sum exactly.

#pragma once

#include <algorithm>

#include "graph/onnx/node.h"

namespace fuseline::onnx_import {

// An input less its optional zero point, which is one number or lies along `axis`.
inline Var Centered(const OnnxNode& n, int input, int zero_point, int axis) {
  const Var x = CastTo(DType::kS32, n[input]);
  if (!n.Has(zero_point)) return x;
  const Var zero = CastTo(DType::kS32, n[zero_point]);
  return x - (zero.rank() == 1
                  ? AlongAxis(zero, std::max(axis < 0 ? axis + x.rank() : axis, 0), x.rank())
                  : zero);
}

// The result of a QLinear operator, whose factors' scales lie along these axes of the sum.
inline Var Requantized(const OnnxNode& n, Var sum, int left_axis, int right_axis) {
  const auto real = [&](int input, int axis) {
    const Var value = CastTo(DType::kF32, n[input]);
    return value.rank() == 1 ? AlongAxis(value, std::max(axis, 0), sum.rank()) : value;
  };
  const Var ratio = real(1, left_axis) * real(4, right_axis) / real(6, 0);
  return CastTo(n[7].dtype(), Map("round", {CastTo(DType::kF32, sum) * ratio}) + real(7, 0));
}

}  // namespace fuseline::onnx_import
