#include "client/tool/description.h"

#include <cmath>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "graph/failure.h"
#include "graph/limits.h"
#include "proto/tensor_codec.h"

namespace fuseline {
namespace {

bool IsPlain(v1::DataType dtype) {
  const absl::StatusOr<DType> decoded = DecodeDType(dtype);
  return decoded.ok() && PlainType(*decoded) == *decoded;
}

}  // namespace

bool IsDescription(std::string_view argument) {
  return absl::StrContains(argument, ':') && argument.find_first_of("./") == std::string_view::npos;
}

absl::StatusOr<v1::Tensor> ParseDescription(std::string_view description) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(description, absl::MaxSplits(':', 1));
  const auto [type, sizes] = parts;
  v1::DataType dtype{};
  if (!v1::DataType_Parse(absl::AsciiStrToUpper(type), &dtype) || !IsPlain(dtype)) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(description), ": the type must be f32, f16, s64, s32, s16, s8, u8 or bool"));
  }
  v1::Tensor tensor;
  tensor.set_dtype(dtype);
  if (sizes.empty()) return tensor;
  for (const std::string_view word : absl::StrSplit(sizes, 'x')) {
    int64_t size = 0;
    if (!absl::SimpleAtoi(word, &size) || size < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat(Quote(description), ": the shape must be sizes joined by x, as in 32x64"));
    }
    tensor.add_shape(size);
  }
  return tensor;
}

absl::Status FillRandomly(std::mt19937& random, bool is_index, v1::Tensor& tensor) {
  ASSIGN_OR_RETURN(const TensorType type, DecodeType(tensor));
  if (type.bytes() > kMaxMessageBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat(type.ToString(), " is too large for a request, which ends at 2 GiB"));
  }
  const DTypeTraits& traits = Traits(type.element.dtype);
  const bool real = traits.type_class == TypeClass::kFloat;
  std::uniform_real_distribution<double> uniform(real ? -1 : traits.lowest,
                                                 real ? 1 : traits.highest);
  if (is_index) uniform = std::uniform_real_distribution<double>(0, 1);
  std::string& data = *tensor.mutable_data();
  // Drawing takes far longer than copying, so a large tensor repeats, with a prime period.
  data.resize(std::min<int64_t>(type.count(), 1'000'003) * traits.bytes);
  for (size_t at = 0; at < data.size(); at += traits.bytes) {
    const double value = uniform(random);
    StoreElement(type.element.dtype, real ? value : std::round(value), &data[at]);
  }
  data.reserve(type.bytes());
  while (std::ssize(data) < type.bytes()) data.append(data, 0, type.bytes() - data.size());
  return absl::OkStatus();
}

}  // namespace fuseline
