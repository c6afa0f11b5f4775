// Tensors as the Open Inference Protocol spells them.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "graph/model.h"
#include "inference/inference.pb.h"
#include "server/decode_graph.h"

namespace fuseline::oip {

// The protocol has no quantized or fixed-point types, so those travel as their integer codes.
inference::DataType ConfigType(DType dtype);
std::string_view TypeName(DType dtype);  // "FP32".

// Sets the name, type and shape of a model's or a response's tensor.
template <typename Message>
void Describe(std::string_view name, const TensorType& type, Message* message) {
  message->set_name(name);
  message->set_datatype(TypeName(type.element.dtype));
  message->mutable_shape()->Assign(type.shape.begin(), type.shape.end());
}

// Integer codes take their meaning from the port of the input's name.
absl::StatusOr<TensorType> DecodeType(const inference::ModelInferRequest::InferInputTensor& input,
                                      absl::Span<const Port> ports);

// Typed contents as raw ones.
absl::StatusOr<std::string> Pack(const inference::InferTensorContents& from,
                                 const TensorType& type);

}  // namespace fuseline::oip
