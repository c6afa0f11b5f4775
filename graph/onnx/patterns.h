// Operators that exporters spell out, recognised at their last node. The nodes before it are then
// dropped unless something else reads them.

#pragma once

#include <optional>

#include "graph/onnx/trace.h"

namespace fuseline::onnx_import {

// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon), over the last axes.
std::optional<Var> MatchNormalization(Var numerator, Var denominator);

// softmax(scale * q @ k + bias) @ v, with some scores perhaps replaced by a constant.
std::optional<Var> MatchAttention(Var weights, Var v);

}  // namespace fuseline::onnx_import
