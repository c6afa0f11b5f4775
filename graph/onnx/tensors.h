// ONNX's element types and tensors. All of these throw Refusal.

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "graph/tensor.h"

namespace onnx {
class TensorProto;
}

namespace fuseline::onnx_import {

DType FromOnnxType(int64_t type);
int ToOnnxType(DType dtype);

// The files beside a model. None may lie outside its folder.
class ExternalData {
 public:
  explicit ExternalData(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::string Read(const onnx::TensorProto& proto, int64_t bytes);

 private:
  std::filesystem::path folder_;
  std::map<std::filesystem::path, int64_t> bytes_read_;
};

// Without `external`, the message must hold the elements.
Tensor ReadTensor(const onnx::TensorProto& proto, ExternalData* external = nullptr);

}  // namespace fuseline::onnx_import
