// Conversions between fuseline.v1.Tensor and the tensor types, for clients and the server alike.

#pragma once

#include <string>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "fuseline/v1/tensor.pb.h"
#include "graph/tensor.h"

namespace fuseline {

// Fails on a type that is unspecified or unknown. Does not check sizes or parameters.
absl::StatusOr<DType> DecodeDType(v1::DataType dtype);
absl::StatusOr<TensorType> DecodeType(const v1::Tensor& tensor);

// Sets the type and shape, and leaves the name and the elements.
void EncodeType(const TensorType& type, v1::Tensor* tensor);

// The type that stands for `dtype` in files and protocols that know no quantized or fixed-point
// types: that of its codes. Any other type is its own.
DType PlainType(DType dtype);

// Appends one element. Fails on a number that an integer type cannot hold.
absl::Status AppendElement(DType dtype, double value, std::string& data);

template <typename Numbers>
absl::StatusOr<std::string> PackNumbers(const Numbers& numbers, DType dtype) {
  std::string data;
  for (const auto number : numbers) {
    RETURN_IF_ERROR(AppendElement(dtype, static_cast<double>(number), data));
  }
  return data;
}

}  // namespace fuseline
