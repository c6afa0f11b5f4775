#include "server/oip/tensors.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/status/status_macros.h"
#include "graph/failure.h"
#include "proto/tensor_codec.h"

namespace fuseline::oip {
namespace {

struct WireType {
  DType dtype;
  std::string_view name;
  inference::DataType in_config;
};

constexpr auto kTypes = std::to_array<WireType>({
    {DType::kF32, "FP32", inference::TYPE_FP32},
    {DType::kF16, "FP16", inference::TYPE_FP16},
    {DType::kS64, "INT64", inference::TYPE_INT64},
    {DType::kS32, "INT32", inference::TYPE_INT32},
    {DType::kS16, "INT16", inference::TYPE_INT16},
    {DType::kS8, "INT8", inference::TYPE_INT8},
    {DType::kU8, "UINT8", inference::TYPE_UINT8},
    {DType::kBool, "BOOL", inference::TYPE_BOOL},
});

const WireType& WireTypeOf(DType dtype) {
  return *std::ranges::find(kTypes, PlainType(dtype), &WireType::dtype);
}

template <typename Number>
absl::StatusOr<std::string> PackField(const google::protobuf::RepeatedField<Number>& numbers,
                                      std::string_view field, const TensorType& type) {
  if (numbers.size() != type.count()) {
    return Invalid(Reason::kBadTensor, type.ToString(), " needs ", type.count(), " values in ",
                   field, ", but has ", numbers.size());
  }
  if (type.element.bytes() != sizeof(Number)) return PackNumbers(numbers, type.element.dtype);
  return std::string(reinterpret_cast<const char*>(numbers.data()), type.bytes());
}

}  // namespace

absl::StatusOr<std::string> Pack(const inference::InferTensorContents& from,
                                 const TensorType& type) {
  switch (PlainType(type.element.dtype)) {
    case DType::kF32:
      return PackField(from.fp32_contents(), "fp32_contents", type);
    case DType::kF16:
      return Invalid(Reason::kBadTensor, "FP16 has no typed contents; use raw_input_contents");
    case DType::kS64:
      return PackField(from.int64_contents(), "int64_contents", type);
    case DType::kU8:
      return PackField(from.uint_contents(), "uint_contents", type);
    case DType::kBool:
      return PackField(from.bool_contents(), "bool_contents", type);
    default:
      return PackField(from.int_contents(), "int_contents", type);
  }
}

inference::DataType ConfigType(DType dtype) { return WireTypeOf(dtype).in_config; }

std::string_view TypeName(DType dtype) { return WireTypeOf(dtype).name; }

absl::StatusOr<TensorType> DecodeType(const inference::ModelInferRequest::InferInputTensor& input,
                                      absl::Span<const Port> ports) {
  const auto* port = std::ranges::find(ports, input.name(), &Port::name);
  if (port == ports.end()) return Invalid(Reason::kBadInput, "the model has no such input");
  if (const std::string_view wanted = TypeName(port->type.element.dtype);
      input.datatype() != wanted) {
    return Invalid(Reason::kBadInput, "must be ", wanted, ", but is ", Quote(input.datatype()));
  }
  TensorType type = {port->type.element, {input.shape().begin(), input.shape().end()}};
  RETURN_IF_ERROR(CheckConcreteType(type));
  return type;
}

}  // namespace fuseline::oip
