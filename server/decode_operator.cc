#include "server/decode_operator.h"

#include <algorithm>
#include <array>

#include "absl/status/status_macros.h"
#include "graph/failure.h"
#include "proto/tensor_codec.h"

namespace fuseline {
namespace {

namespace pb = google::protobuf;
using Numbers = pb::RepeatedField<int64_t>;

const pb::FieldDescriptor* OperatorField(const v1::Node& node) {
  return v1::Node::descriptor()->FindFieldByNumber(node.op_case());
}

// A newer client may send an attribute or an enum value that this server would have to ignore.
absl::Status CheckKnown(const pb::Message& attributes) {
  const pb::Reflection& reflection = *attributes.GetReflection();
  if (const pb::UnknownFieldSet& unknown = reflection.GetUnknownFields(attributes);
      !unknown.empty()) {
    return Invalid(Reason::kBadAttribute, "has no attribute number ", unknown.field(0).number());
  }
  const pb::Descriptor& type = *attributes.GetDescriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    const pb::FieldDescriptor* field = type.field(i);
    if (field->enum_type() == nullptr) continue;
    const int value = reflection.GetEnumValue(attributes, field);
    if (field->enum_type()->FindValueByNumber(value) == nullptr) {
      return Invalid(Reason::kBadAttribute, field->name(), " has no value number ", value);
    }
  }
  return absl::OkStatus();
}

// Leaves `to` at its default if no numbers are given.
template <size_t N>
absl::Status Read(std::string_view name, const Numbers& from, std::array<int64_t, N>& to) {
  if (!from.empty() && from.size() != N) {
    return Invalid(Reason::kBadAttribute, name, " takes ", N, " numbers, but has ", from.size());
  }
  std::ranges::copy(from, to.begin());
  return absl::OkStatus();
}

template <typename Message>
absl::StatusOr<Window> DecodeWindow(const Message& from) {
  Window window;
  RETURN_IF_ERROR(Read("stride", from.stride(), window.stride));
  RETURN_IF_ERROR(Read("pad", from.pad(), window.pad));
  if constexpr (requires { from.dilation(); }) {
    RETURN_IF_ERROR(Read("dilation", from.dilation(), window.dilation));
  }
  return window;
}

template <typename Message>
OutputQuantization DecodeOutput(const Message& from) {
  OutputQuantization output;
  if (from.has_output_scale()) output.scale = from.output_scale();
  if (from.has_output_zero_point()) output.zero_point = from.output_zero_point();
  return output;
}

Shape ToShape(const Numbers& numbers) { return {numbers.begin(), numbers.end()}; }

// The table row names the attributes, so a new elementwise operator needs nothing here.
Elementwise DecodeElementwise(const ElementwiseRow& row, const pb::Message& from) {
  Elementwise op = {&row};
  const pb::Reflection& reflection = *from.GetReflection();
  for (size_t i = 0; i < row.attributes.size(); ++i) {
    const auto* field = from.GetDescriptor()->FindFieldByName(row.attributes[i].name);
    const bool given = field != nullptr && reflection.HasField(from, field);
    op.attributes[i] = given ? reflection.GetDouble(from, field) : row.attributes[i].fallback;
  }
  const auto* binary = pb::DynamicCastMessage<v1::Binary>(&from);
  if (binary != nullptr && binary->in_place() != v1::Binary::NONE) {
    op.in_place = binary->in_place() - v1::Binary::LHS;
  }
  return op;
}

absl::StatusOr<Operator> Decode(const v1::Cast& from) {
  if (from.to() == v1::DATA_TYPE_UNSPECIFIED) return Invalid(Reason::kBadAttribute, "needs `to`");
  ASSIGN_OR_RETURN(const DType dtype, DecodeDType(from.to()));
  return Cast{{dtype, from.scale(), from.zero_point(), from.fraction_bits()}};
}

Operator Decode(const v1::Gemm& from) {
  return Gemm{.alpha = from.has_alpha() ? from.alpha() : 1,
              .beta = from.has_beta() ? from.beta() : 1,
              .transpose_a = from.transpose_a(),
              .transpose_b = from.transpose_b(),
              .output = DecodeOutput(from)};
}

Operator Decode(const v1::MatMul& from) {
  return Gemm{.is_matmul = true,
              .transpose_a = from.transpose_a(),
              .transpose_b = from.transpose_b(),
              .output = DecodeOutput(from)};
}

absl::StatusOr<Operator> Decode(const v1::Conv2d& from) {
  ASSIGN_OR_RETURN(const Window window, DecodeWindow(from));
  return Conv2d{window, from.has_groups() ? from.groups() : 1,
                static_cast<ImageLayout>(from.layout()), DecodeOutput(from)};
}

absl::StatusOr<Operator> Decode(const v1::LocallyConnected& from) {
  ASSIGN_OR_RETURN(const Window window, DecodeWindow(from));
  return LocallyConnected{window};
}

Operator Decode(const v1::Reduce& from) {
  return Reduce{static_cast<Reduce::Kind>(from.op()), ToShape(from.axes()), from.keep_dims()};
}

absl::StatusOr<Operator> Decode(const v1::Pool2d& from) {
  Pool2d op = {.kind = static_cast<Pool2d::Kind>(from.op()),
               .count_padding = from.count_padding(),
               .layout = static_cast<ImageLayout>(from.layout())};
  ASSIGN_OR_RETURN(op.window, DecodeWindow(from));
  if (from.size().empty()) return op;
  RETURN_IF_ERROR(Read("size", from.size(), op.size.emplace()));
  return op;
}

absl::StatusOr<Operator> Decode(const v1::Resize& from) {
  Resize op = {.mode = static_cast<Resize::Mode>(from.mode()),
               .coordinates = static_cast<Resize::Coordinates>(from.coordinates()),
               .layout = static_cast<ImageLayout>(from.layout())};
  RETURN_IF_ERROR(Read("size", from.size(), op.size));
  return op;
}

Operator Decode(const v1::Softmax& from) {
  return Softmax{from.has_axis() ? from.axis() : -1, from.has_beta() ? from.beta() : 1, from.log()};
}

}  // namespace

std::string_view OperatorName(const v1::Node& node) {
  const pb::FieldDescriptor* field = OperatorField(node);
  return field == nullptr ? "unknown" : field->name();
}

absl::StatusOr<Operator> DecodeOperator(const v1::Node& node) {
  const pb::FieldDescriptor* field = OperatorField(node);
  if (field == nullptr) {
    return Invalid(Reason::kUnknownOperator, "names no operator that this server knows");
  }
  const pb::Message& attributes = v1::Node::GetReflection()->GetMessage(node, field);
  RETURN_IF_ERROR(CheckKnown(attributes));
  if (const ElementwiseRow* row = FindElementwise(field->name())) {
    return DecodeElementwise(*row, attributes);
  }
  switch (node.op_case()) {
    case v1::Node::kCast:
      return Decode(node.cast());
    case v1::Node::kGemm:
      return Decode(node.gemm());
    case v1::Node::kMatmul:
      return Decode(node.matmul());
    case v1::Node::kConv2D:
      return Decode(node.conv2d());
    case v1::Node::kLocallyConnected:
      return Decode(node.locally_connected());
    case v1::Node::kReduce:
      return Decode(node.reduce());
    case v1::Node::kPool2D:
      return Decode(node.pool2d());
    case v1::Node::kResize:
      return Decode(node.resize());
    case v1::Node::kSoftmax:
      return Decode(node.softmax());
    case v1::Node::kReshape:
      return Reshape{ToShape(node.reshape().shape())};
    case v1::Node::kTranspose:
      return Transpose{ToShape(node.transpose().perm())};
    default:
      return absl::InternalError(absl::StrCat(field->name(), " is in the API but has no decoder"));
  }
}

}  // namespace fuseline
