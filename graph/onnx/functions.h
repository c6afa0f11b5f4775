// A model's own functions.

#pragma once

#include "onnx/onnx_pb.h"

namespace fuseline::onnx_import {

// Replaces each call with the function's nodes. A few functions that each call the next twice stand
// for billions of nodes, so this first works out the result's size, and throws a Refusal if it is
// too large.
void InlineFunctions(onnx::ModelProto& model);

}  // namespace fuseline::onnx_import
