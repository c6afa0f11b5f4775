#include "client/load/raw_tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "graph/failure.h"
#include "proto/tensor_codec.h"

namespace fuseline {
namespace {

template <typename T>
T Read(const char* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <typename T>
void Write(T value, std::string& data) {
  data.append(std::bit_cast<std::array<char, sizeof value>>(value).data(), sizeof value);
}

template <typename T>
double Load(const char* element) {
  return static_cast<double>(Read<T>(element));
}

template <typename T>
void AppendUnsigned(double value, std::string& data) {
  constexpr T kHighest = std::numeric_limits<T>::max();
  if (value >= static_cast<double>(kHighest)) return Write(kHighest, data);
  Write(static_cast<T>(value > 0 ? value : 0), data);
}

double LoadF16(const char* element) { return LoadElement(DType::kF16, element); }

double LoadBf16(const char* element) {
  return std::bit_cast<float>(uint32_t{Read<uint16_t>(element)} << 16);
}

void AppendBf16(double value, std::string& data) {
  Write<uint16_t>(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16, data);
}

void AppendDecimal(double value, std::string& data) {
  const std::string text = absl::StrCat(value);
  Write<uint32_t>(text.size(), data);
  data += text;
}

// Fuseline's own come first.
constexpr auto kDatatypes = std::to_array<Datatype>({
    {"FP32", DType::kF32, 4, true, Load<float>},
    {"FP16", DType::kF16, 2, true, LoadF16},
    {"INT64", DType::kS64, 8, false, Load<int64_t>},
    {"INT32", DType::kS32, 4, false, Load<int32_t>},
    {"INT16", DType::kS16, 2, false, Load<int16_t>},
    {"INT8", DType::kS8, 1, false, Load<int8_t>},
    {"UINT8", DType::kU8, 1, false, Load<uint8_t>},
    {"BOOL", DType::kBool, 1, false, Load<uint8_t>},
    {"FP64", DType::kF32, 8, true, Load<double>, Write<double>},
    {"BF16", DType::kF32, 2, true, LoadBf16, AppendBf16},
    {"UINT64", DType::kS64, 8, false, Load<uint64_t>, AppendUnsigned<uint64_t>},
    {"UINT32", DType::kS64, 4, false, Load<uint32_t>, AppendUnsigned<uint32_t>},
    {"UINT16", DType::kS32, 2, false, Load<uint16_t>, AppendUnsigned<uint16_t>},
    {"BYTES", DType::kU8, 0, false, nullptr, AppendDecimal},
});

}  // namespace

absl::StatusOr<const Datatype*> FindDatatype(std::string_view name) {
  const auto* found = std::ranges::find(kDatatypes, name, &Datatype::name);
  if (found != kDatatypes.end()) return found;
  return absl::UnimplementedError(absl::StrCat("the server names an unknown type, ", Quote(name)));
}

absl::StatusOr<RawTensor> ViewRaw(const v1::Tensor& tensor) {
  ASSIGN_OR_RETURN(const TensorType type, DecodeType(tensor));
  const DType plain = PlainType(type.element.dtype);
  const auto* datatype = std::ranges::find(kDatatypes, plain, &Datatype::nearest);
  return RawTensor{tensor.name(), datatype, type.shape, tensor.data()};
}

std::string ConvertElements(const RawTensor& tensor, const Datatype& to) {
  std::string data;
  for (size_t at = 0; at < tensor.data.size(); at += tensor.datatype->bytes) {
    to.append(tensor.datatype->load(&tensor.data[at]), data);
  }
  return data;
}

}  // namespace fuseline
