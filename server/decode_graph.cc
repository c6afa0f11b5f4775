#include "server/decode_graph.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "graph/builder.h"
#include "graph/failure.h"
#include "graph/infer.h"
#include "proto/tensor_codec.h"
#include "server/decode_operator.h"
#include "worker/sha256.h"

namespace fuseline {
namespace {

absl::Status AtTensor(const absl::Status& status, std::string_view role, const v1::Tensor& tensor) {
  const std::string name = tensor.name().empty() ? "" : " " + Quote(tensor.name());
  return absl::StatusBuilder(status).SetPrepend() << role << name << ": ";
}

absl::StatusOr<DecodedTensor> DecodeTensor(const v1::Tensor& tensor, const Decoding& how) {
  ASSIGN_OR_RETURN(TensorType type, DecodeType(tensor));
  if (!tensor.file().empty()) {
    return Invalid(Reason::kBadTensor, "names a file, but only a client reads files");
  }
  if (tensor.values().empty()) {
    absl::Cord data =
        how.payloads != nullptr ? how.payloads->Of(tensor.data()) : absl::Cord(tensor.data());
    return DecodedTensor::Of(std::move(type), std::move(data), how.needs_elements);
  }
  if (!tensor.data().empty()) return Invalid(Reason::kBadTensor, "has both data and values");
  RETURN_IF_ERROR(CheckConcreteType(type));
  if (tensor.values_size() != type.count()) {
    return Invalid(Reason::kBadTensor, type.ToString(), " needs ", type.count(),
                   " values, but has ", tensor.values_size());
  }
  ASSIGN_OR_RETURN(std::string packed, PackNumbers(tensor.values(), type.element.dtype));
  return DecodedTensor::Of(std::move(type), absl::Cord(std::move(packed)));
}

}  // namespace

absl::Status CheckConcreteType(const TensorType& type) {
  RETURN_IF_ERROR(CheckTensorType(type));
  if (std::ranges::count(type.shape, kAnySize) == 0) return absl::OkStatus();
  return Invalid(Reason::kBadTensor, "shape ", ShapeToString(type.shape), " has a negative size");
}

absl::StatusOr<TensorType> DecodeDeclaration(std::string_view role, const v1::Tensor& tensor) {
  absl::StatusOr<TensorType> type = DecodeType(tensor);
  const absl::Status status = type.ok() ? CheckTensorType(*type) : type.status();
  if (!status.ok()) return AtTensor(status, role, tensor);
  return type;
}

absl::StatusOr<DecodedTensor> DecodedTensor::From(std::string_view role, const v1::Tensor& tensor,
                                                  const Decoding& how) {
  absl::StatusOr<DecodedTensor> decoded = DecodeTensor(tensor, how);
  if (!decoded.ok()) return AtTensor(decoded.status(), role, tensor);
  return decoded;
}

absl::Status CheckByteSize(const TensorType& type, int64_t bytes) {
  if (bytes == type.bytes()) return absl::OkStatus();
  return Invalid(Reason::kBadTensor, type.ToString(), " needs ", type.bytes(), " bytes, but has ",
                 bytes);
}

absl::StatusOr<DecodedTensor> DecodedTensor::Of(TensorType type, absl::Cord data,
                                                bool needs_elements) {
  RETURN_IF_ERROR(CheckConcreteType(type));
  if (needs_elements || !data.empty()) {
    RETURN_IF_ERROR(CheckByteSize(type, std::ssize(data)));
  }
  const auto past_one = [](std::string_view chunk) {
    return std::ranges::any_of(chunk, [](uint8_t byte) { return byte > 1; });
  };
  if (type.element.dtype == DType::kBool &&
      std::any_of(data.chunk_begin(), data.chunk_end(), past_one)) {
    return Invalid(Reason::kBadTensor, "each byte of a BOOL must be 0 or 1");
  }
  return DecodedTensor{std::move(type), std::move(data)};
}

std::string GraphId(const v1::Graph& graph) {
  std::string bytes;
  bytes.reserve(graph.ByteSizeLong());
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream output(&stream);
    output.SetSerializationDeterministic(true);
    graph.SerializeWithCachedSizes(&output);
  }
  return Sha256(bytes);
}

absl::StatusOr<std::shared_ptr<const Graph>> DecodeGraph(const v1::Graph& graph, std::string id) {
  if (graph.format_version() > 1) {
    return Invalid(Reason::kBadGraph, "the graph has format version ", graph.format_version(),
                   ", but this server knows only version 1");
  }
  GraphBuilder builder;
  for (const v1::Tensor& input : graph.inputs()) {
    ASSIGN_OR_RETURN(TensorType type, DecodeDeclaration("input", input));
    builder.AddInput(input.name(), std::move(type));
  }
  for (const v1::Tensor& constant : graph.constants()) {
    ASSIGN_OR_RETURN(const DecodedTensor tensor, DecodedTensor::From("constant", constant));
    builder.AddConstant(constant.name(), {tensor.type, std::string(tensor.data)});
  }
  for (const v1::Node& node : graph.nodes()) {
    absl::StatusOr<Operator> op = DecodeOperator(node);
    if (!op.ok()) return AtNode(op.status(), OperatorName(node), node.name());
    builder.AddNode(node.name(), *std::move(op), {node.inputs().begin(), node.inputs().end()});
  }
  for (const std::string& output : graph.outputs()) builder.AddOutput(output);
  ASSIGN_OR_RETURN(Graph built, std::move(builder).Build(std::move(id)));
  return std::make_shared<const Graph>(std::move(built));
}

}  // namespace fuseline
