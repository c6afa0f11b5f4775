// Short ways to write the API's tensors, and to read them back.

#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <random>
#include <vector>

#include "fuseline/v1/tensor.pb.h"
#include "graph/tensor.h"

namespace fuseline::test {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

inline constexpr ElementType kF32 = {DType::kF32};
inline constexpr ElementType kF16 = {DType::kF16};
inline constexpr ElementType kS32 = {DType::kS32};
inline constexpr ElementType kS16 = {DType::kS16};
inline constexpr ElementType kS8 = {DType::kS8};
inline constexpr ElementType kU8 = {DType::kU8};

constexpr ElementType QS8(int fraction_bits) { return {DType::kQS8, 0, 0, fraction_bits}; }
constexpr ElementType QS16(int fraction_bits) { return {DType::kQS16, 0, 0, fraction_bits}; }
constexpr ElementType QAsymm8(float scale, int zero_point) {
  return {DType::kQAsymm8, scale, zero_point};
}
constexpr ElementType QAsymm8Signed(float scale, int zero_point) {
  return {DType::kQAsymm8Signed, scale, zero_point};
}

// Here and below, quantized and fixed-point elements are written as their codes.
v1::Tensor FromValues(ElementType element, const Shape& shape, const std::vector<double>& values);
v1::Tensor Filled(ElementType element, const Shape& shape, double value);

// A type and a shape without elements.
v1::Tensor Declared(ElementType element, const Shape& shape);

// `tensor` with the element at a row-major index replaced.
v1::Tensor WithElement(v1::Tensor tensor, int64_t index, double value);

TensorType TypeOf(const v1::Tensor& tensor);
std::vector<double> ValuesOf(const v1::Tensor& tensor);

// Both ends are included.
struct Range {
  double low;
  double high;
};

// A repeatable sequence of uniformly random tensors.
class RandomTensors {
 public:
  explicit RandomTensors(uint64_t seed = 0) : bits_(seed) {}

  // By default, floats are in [-1, 1] and the other types take all their codes.
  v1::Tensor operator()(ElementType element, const Shape& shape, std::optional<Range> range = {});

 private:
  std::mt19937_64 bits_;
};

}  // namespace fuseline::test
