#include "graph/tensor.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace fuseline {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr auto kTraits = std::to_array<DTypeTraits>({
    {"F32", TypeClass::kFloat, 4, DType::kF32, -kInfinity, kInfinity},
    {"F16", TypeClass::kFloat, 2, DType::kF16, -kInfinity, kInfinity},
    {"S32", TypeClass::kInteger, 4, DType::kS32, INT32_MIN, INT32_MAX},
    {"S16", TypeClass::kInteger, 2, DType::kS16, INT16_MIN, INT16_MAX},
    {"S8", TypeClass::kInteger, 1, DType::kS8, INT8_MIN, INT8_MAX},
    {"U8", TypeClass::kInteger, 1, DType::kU8, 0, UINT8_MAX},
    {"QS8", TypeClass::kFixedPoint, 1, DType::kS8, INT8_MIN, INT8_MAX},
    {"QS16", TypeClass::kFixedPoint, 2, DType::kS16, INT16_MIN, INT16_MAX},
    {"QASYMM8", TypeClass::kQuantized, 1, DType::kU8, 0, UINT8_MAX},
    {"QASYMM8_SIGNED", TypeClass::kQuantized, 1, DType::kS8, INT8_MIN, INT8_MAX},
    // The highest is the last double below 2^63.
    {"S64", TypeClass::kInteger, 8, DType::kS64, -0x1p63, 0x1p63 - 1024},
    {"BOOL", TypeClass::kBool, 1, DType::kU8, 0, 1},
});

// Calls `use` with a zero of the C++ type that stores `dtype`.
template <typename Use>
auto WithStorage(DType dtype, Use use) {
  switch (Traits(dtype).storage) {
    case DType::kF32:
      return use(float{});
    case DType::kF16:
      return use(_Float16{});
    case DType::kS64:
      return use(int64_t{});
    case DType::kS32:
      return use(int32_t{});
    case DType::kS16:
      return use(int16_t{});
    case DType::kS8:
      return use(int8_t{});
    default:
      return use(uint8_t{});
  }
}

}  // namespace

const DTypeTraits& Traits(DType dtype) { return kTraits[static_cast<size_t>(dtype) - 1]; }

std::string ElementType::ToString() const {
  const std::string_view name = Traits(dtype).name;
  switch (type_class()) {
    case TypeClass::kQuantized:
      return absl::StrCat(name, "(", scale, ",", zero_point, ")");
    case TypeClass::kFixedPoint:
      return absl::StrCat(name, "(", fraction_bits, ")");
    default:
      return std::string(name);
  }
}

int64_t Product(absl::Span<const int64_t> sizes) {
  if (std::ranges::find(sizes, 0) != sizes.end()) return 0;
  int64_t product = 1;
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(product, size, &product)) return INT64_MAX;
  }
  return product;
}

std::string ShapeToString(absl::Span<const int64_t> shape) {
  constexpr size_t kMostShown = 32;
  return absl::StrCat("[", absl::StrJoin(shape.subspan(0, kMostShown), ","),
                      shape.size() > kMostShown ? ",...]" : "]");
}

double LoadElement(DType dtype, const char* element) {
  return WithStorage(dtype, [&](auto stored) {
    std::memcpy(&stored, element, sizeof stored);
    return static_cast<double>(stored);
  });
}

void StoreElement(DType dtype, double value, char* element) {
  WithStorage(dtype, [&](auto stored) {
    stored = static_cast<decltype(stored)>(value);
    std::memcpy(element, &stored, sizeof stored);
  });
}

}  // namespace fuseline
