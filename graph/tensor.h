// Element types, shapes and host tensors: the vocabulary that every other folder shares.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace fuseline {

// The numbers are those of fuseline.v1.DataType.
enum class DType : uint8_t {
  kF32 = 1,
  kF16,
  kS32,
  kS16,
  kS8,
  kU8,
  kQS8,
  kQS16,
  kQAsymm8,
  kQAsymm8Signed,
  kS64,
  kBool,
};

// What a type's bits mean.
enum class TypeClass : uint8_t { kFloat, kInteger, kFixedPoint, kQuantized, kBool };

struct DTypeTraits {
  std::string_view name;
  TypeClass type_class;
  int bytes;
  DType storage;  // The plain type with the same bits.
  double lowest;  // Of the stored numbers.
  double highest;
};

const DTypeTraits& Traits(DType dtype);

// A type with the parameters that give its codes a value. Those that do not apply are zero.
struct ElementType {
  DType dtype = DType::kF32;
  float scale = 0;
  int32_t zero_point = 0;
  int32_t fraction_bits = 0;

  TypeClass type_class() const { return Traits(dtype).type_class; }
  int bytes() const { return Traits(dtype).bytes; }
  std::string ToString() const;

  friend bool operator==(const ElementType&, const ElementType&) = default;
  template <typename H>
  friend H AbslHashValue(H h, const ElementType& e) {
    return H::combine(std::move(h), e.dtype, e.scale, e.zero_point, e.fraction_bits);
  }
};

// Sizes, outermost first.
using Shape = absl::InlinedVector<int64_t, 6>;

// In a declared shape, stands for any size.
inline constexpr int64_t kAnySize = -1;

// The product of non-negative sizes. Saturates at INT64_MAX, so a hostile shape cannot wrap.
int64_t Product(absl::Span<const int64_t> sizes);

// "[1,13,27,2]".
std::string ShapeToString(absl::Span<const int64_t> shape);

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

struct TensorType {
  ElementType element;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t count() const { return Product(shape); }
  int64_t bytes() const { return Product({count(), element.bytes()}); }
  // "F32[1,13,27,2]".
  std::string ToString() const { return element.ToString() + ShapeToString(shape); }

  friend bool operator==(const TensorType&, const TensorType&) = default;
  template <typename H>
  friend H AbslHashValue(H h, const TensorType& t) {
    return H::combine(std::move(h), t.element, t.shape);
  }
};

// Dense and row-major, in host memory.
struct Tensor {
  TensorType type;
  std::string data;
};

// Reads and writes one element as a number; quantized and fixed-point elements as their codes.
// An integer type takes only numbers that it can hold.
double LoadElement(DType dtype, const char* element);
void StoreElement(DType dtype, double value, char* element);

}  // namespace fuseline
