// Conversions between fuseline.v1.Tensor and the tensor types, for clients and the server alike.

#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "fuseline/v1/tensor.pb.h"
#include "graph/tensor.h"

namespace fuseline {

// Fails on a type that is unspecified or unknown. Does not check sizes or parameters.
absl::StatusOr<DType> DecodeDType(v1::DataType dtype);
absl::StatusOr<TensorType> DecodeType(const v1::Tensor& tensor);

// Sets the type and shape, and leaves the name and the elements.
void EncodeType(const TensorType& type, v1::Tensor* tensor);

// The bytes that `tensor.values` spell. Fails on a number that an integer type cannot hold.
absl::StatusOr<std::string> PackValues(const v1::Tensor& tensor, DType dtype);

}  // namespace fuseline
