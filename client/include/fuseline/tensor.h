// From arrays in memory to the API's tensors, and back.

#pragma once

#include <cstdint>
#include <ranges>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "fuseline/v1/tensor.pb.h"

namespace fuseline {

// F16, quantized and fixed-point tensors have no C++ type: set their `dtype` afterwards.
template <typename T>
inline constexpr v1::DataType kDataType = v1::DATA_TYPE_UNSPECIFIED;
template <>
inline constexpr v1::DataType kDataType<float> = v1::F32;
template <>
inline constexpr v1::DataType kDataType<int64_t> = v1::S64;
template <>
inline constexpr v1::DataType kDataType<int32_t> = v1::S32;
template <>
inline constexpr v1::DataType kDataType<int16_t> = v1::S16;
template <>
inline constexpr v1::DataType kDataType<int8_t> = v1::S8;
template <>
inline constexpr v1::DataType kDataType<uint8_t> = v1::U8;

// Copies the elements, which are in row-major order. The server checks that they fill the shape.
template <std::ranges::contiguous_range Elements>
v1::Tensor MakeTensor(absl::Span<const int64_t> shape, const Elements& elements) {
  using T = std::ranges::range_value_t<Elements>;
  static_assert(kDataType<T> != v1::DATA_TYPE_UNSPECIFIED, "the API has no such type");
  v1::Tensor tensor;
  tensor.set_dtype(kDataType<T>);
  tensor.mutable_shape()->Assign(shape.begin(), shape.end());
  tensor.set_data(reinterpret_cast<const char*>(std::data(elements)),
                  std::size(elements) * sizeof(T));
  return tensor;
}

// A copy of an output's elements. Fails if they are of another type.
template <typename T>
absl::StatusOr<std::vector<T>> ElementsOf(const v1::Tensor& tensor) {
  if (tensor.dtype() != kDataType<T>) {
    return absl::InvalidArgumentError(
        absl::StrCat("the tensor's elements are ", v1::DataType_Name(tensor.dtype())));
  }
  std::vector<T> elements(tensor.data().size() / sizeof(T));
  tensor.data().copy(reinterpret_cast<char*>(elements.data()), elements.size() * sizeof(T));
  return elements;
}

}  // namespace fuseline
