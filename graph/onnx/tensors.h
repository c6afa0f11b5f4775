// ONNX's element types and tensors. All of these throw Refusal.

#pragma once

#include <cstdint>
#include <filesystem>

#include "graph/tensor.h"

namespace onnx {
class TensorProto;
}

namespace fuseline::onnx_import {

DType FromOnnxType(int64_t type);
int ToOnnxType(DType dtype);

// External data is looked for in `folder`, and may not lie outside it.
Tensor ReadTensor(const onnx::TensorProto& proto, const std::filesystem::path& folder = {});

}  // namespace fuseline::onnx_import
