#include "server/call.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "graph/failure.h"
#include "graph/limits.h"
#include "proto/tensor_codec.h"
#include "server/decode_operator.h"

namespace fuseline {
namespace {

using Tensors = google::protobuf::RepeatedPtrField<v1::Tensor>;

constexpr std::string_view kResultName = "result";

std::string_view NameOfOperation(const v1::Node& node) {
  return node.name().empty() ? kResultName : node.name();
}

// Declares an input of a tensor's type and rank. Its sizes stay out of the graph's id.
void DeclareLike(const TensorType& type, std::string_view name, v1::Graph& graph) {
  v1::Tensor* input = graph.add_inputs();
  input->set_name(name);
  EncodeType({type.element, Shape(type.rank(), kAnySize)}, input);
}

// For each of `values`, the tensor that stands for it, if any: by name, or else by position.
absl::StatusOr<std::vector<const v1::Tensor*>> Match(const Tensors& tensors, const Graph& graph,
                                                     absl::Span<const ValueId> values,
                                                     std::string_view role, Reason reason) {
  std::vector<const v1::Tensor*> matches(values.size());
  if (std::ranges::all_of(tensors, [](const v1::Tensor& t) { return t.name().empty(); })) {
    if (std::cmp_greater(tensors.size(), values.size())) {
      return Invalid(reason, "there are ", values.size(), " ", role, "s, but the request has ",
                     tensors.size());
    }
    std::ranges::transform(tensors, matches.begin(), [](const v1::Tensor& t) { return &t; });
    return matches;
  }
  absl::flat_hash_map<std::string_view, size_t> places;
  for (size_t i = 0; i < values.size(); ++i) places.emplace(graph.values[values[i]].name, i);
  for (const v1::Tensor& tensor : tensors) {
    if (tensor.name().empty()) return Invalid(reason, role, "s must be all named or all unnamed");
    const auto place = places.find(tensor.name());
    if (place == places.end())
      return Invalid(reason, "no ", role, " is named ", Quote(tensor.name()));
    if (std::exchange(matches[place->second], &tensor) != nullptr) {
      return Invalid(reason, role, " ", Quote(tensor.name()), " is given twice");
    }
  }
  return matches;
}

// Decodes the tensors for the first `count` inputs of the call's graph.
absl::Status BindInputs(const Tensors& tensors, size_t count, bool needs_elements, Call& call) {
  const Graph& graph = *call.graph;
  const auto inputs = absl::MakeSpan(graph.inputs).first(count);
  ASSIGN_OR_RETURN(const auto matches, Match(tensors, graph, inputs, "input", Reason::kBadInput));
  for (size_t i = 0; i < count; ++i) {
    const Value& value = graph.values[inputs[i]];
    if (matches[i] == nullptr) {
      return Invalid(Reason::kBadInput, "input ", Quote(value.name), " is missing");
    }
    ASSIGN_OR_RETURN(DecodedTensor tensor,
                     DecodedTensor::From("input", *matches[i], needs_elements));
    const TensorType& declared = std::get<Input>(value.source).declared;
    if (!Matches(tensor.type(), declared)) {
      return Invalid(Reason::kBadInput, "input ", Quote(value.name), " must be ",
                     declared.ToString(), ", but is ", tensor.type().ToString());
    }
    call.inputs.push_back(std::move(tensor));
  }
  return absl::OkStatus();
}

absl::Status DecodeOperation(const v1::ExecuteRequest& request, bool needs_elements, Call& call) {
  v1::Graph graph;
  v1::Node& node = *graph.add_nodes() = request.operation();
  node.set_name(NameOfOperation(request.operation()));
  graph.add_outputs(node.name());
  const bool in_order = node.inputs().empty();
  for (int i = 0; i < request.inputs_size(); ++i) {
    std::string name = request.inputs(i).name();
    // Earlier results all have one name, which matters little where the order binds them.
    if (name.empty() || (in_order && name == node.name())) {
      name = i < node.inputs_size() ? node.inputs(i) : absl::StrCat("input", i);
    }
    if (in_order) node.add_inputs(name);
    ASSIGN_OR_RETURN(call.inputs.emplace_back(),
                     DecodedTensor::From("input", request.inputs(i), needs_elements));
    DeclareLike(call.inputs.back().type(), name, graph);
  }
  ASSIGN_OR_RETURN(call.graph, DecodeGraph(graph, GraphId(graph)));
  return absl::OkStatus();
}

absl::Status DecodeOneOffGraph(const v1::ExecuteRequest& request, bool needs_elements, Call& call) {
  const v1::Graph& given = request.graph();
  v1::Graph graph;
  *graph.mutable_inputs() = given.inputs();
  *graph.mutable_nodes() = given.nodes();
  *graph.mutable_outputs() = given.outputs();
  graph.set_format_version(given.format_version());
  std::vector<DecodedTensor> constants;
  for (const v1::Tensor& constant : given.constants()) {
    ASSIGN_OR_RETURN(constants.emplace_back(), DecodedTensor::From("constant", constant));
    DeclareLike(constants.back().type(), constant.name(), graph);
  }
  ASSIGN_OR_RETURN(call.graph, DecodeGraph(graph, GraphId(graph)));
  RETURN_IF_ERROR(BindInputs(request.inputs(), given.inputs_size(), needs_elements, call));
  std::ranges::move(constants, std::back_inserter(call.inputs));
  return absl::OkStatus();
}

absl::Status CheckDeclaredOutputs(const Tensors& declared, const Call& call) {
  const Graph& graph = *call.graph;
  ASSIGN_OR_RETURN(const auto matches,
                   Match(declared, graph, graph.outputs, "output", Reason::kOutputMismatch));
  for (size_t i = 0; i < matches.size(); ++i) {
    if (matches[i] == nullptr) continue;
    ASSIGN_OR_RETURN(const TensorType wanted, DecodeDeclaration("output", *matches[i]));
    const Value& value = graph.values[graph.outputs[i]];
    const TensorType& type = call.types[graph.outputs[i]];
    if (Matches(type, wanted)) continue;
    const absl::Status status =
        Invalid(Reason::kOutputMismatch, "output ", Quote(value.name), " is declared as ",
                wanted.ToString(), ", but would be ", type.ToString());
    return value.node() == nullptr ? status : AtNode(status, NameOf(value.node()->op), value.name);
  }
  return absl::OkStatus();
}

absl::Status CheckMessageSize(std::string_view role, absl::Span<const ValueId> values,
                              const ValueTypes& types) {
  int64_t bytes = 0;
  for (const ValueId id : values) bytes += types[id].bytes();
  if (bytes <= kMaxMessageBytes) return absl::OkStatus();
  return Invalid(Reason::kTooLarge, "the ", role, " take ", bytes, " bytes, but the limit is ",
                 kMaxMessageBytes);
}

absl::Status Decode(const v1::ExecuteRequest& request, Registry& registry, bool needs_elements,
                    Call& call) {
  if (request.has_operation()) {
    RETURN_IF_ERROR(DecodeOperation(request, needs_elements, call));
  } else if (request.has_graph()) {
    RETURN_IF_ERROR(DecodeOneOffGraph(request, needs_elements, call));
  } else if (request.has_graph_id()) {
    ASSIGN_OR_RETURN(call.graph, registry.Find(request.graph_id()));
    RETURN_IF_ERROR(BindInputs(request.inputs(), call.graph->inputs.size(), needs_elements, call));
  } else {
    return Invalid(Reason::kBadGraph, "the request needs an operation, a graph or a graph id");
  }
  std::vector<TensorType> inputs;
  inputs.reserve(call.inputs.size());
  for (const DecodedTensor& input : call.inputs) inputs.push_back(input.type());
  ASSIGN_OR_RETURN(call.types, InferTypes(*call.graph, inputs));
  RETURN_IF_ERROR(CheckMessageSize("inputs", call.graph->inputs, call.types));
  RETURN_IF_ERROR(CheckMessageSize("outputs", call.graph->outputs, call.types));
  return CheckDeclaredOutputs(request.outputs(), call);
}

}  // namespace

absl::StatusOr<Call> Call::From(const v1::ExecuteRequest& request, Registry& registry,
                                bool needs_elements) {
  Call call;
  absl::Status status = Decode(request, registry, needs_elements, call);
  if (status.ok()) return call;
  // Whatever is wrong with a lone operation is that operation's fault.
  const std::optional<Failure> failure = GetFailure(status);
  if (!request.has_operation() || !failure || !failure->node.empty()) return status;
  return AtNode(status, OperatorName(request.operation()), NameOfOperation(request.operation()));
}

Job Call::ToJob() const {
  Job job = {.graph = graph, .rows_independent = RowsAreIndependent(*graph, types)};
  for (const DecodedTensor& input : inputs) {
    job.inputs.push_back(input.type());
    job.data.push_back(input.data());
  }
  for (const ValueId id : graph->outputs) job.outputs.push_back(types[id]);
  for (size_t id = 0; id < types.size(); ++id) {
    if (graph->values[id].constant() != nullptr) continue;
    job.largest_value_bytes = std::max(job.largest_value_bytes, types[id].bytes());
  }
  return job;
}

void Call::DescribeOutputs(Tensors* outputs) const {
  for (const ValueId id : graph->outputs) {
    v1::Tensor* output = outputs->Add();
    output->set_name(graph->values[id].name);
    EncodeType(types[id], output);
  }
}

void Call::Reply(const Outcome& outcome, absl::Time queued, v1::ExecuteResponse* response) const {
  DescribeOutputs(response->mutable_outputs());
  for (int i = 0; i < response->outputs_size(); ++i) {
    response->mutable_outputs(i)->set_data(outcome.outputs[i]);
  }
  v1::ExecutionStats* stats = response->mutable_stats();
  stats->set_device(outcome.device);
  stats->set_batch_size(outcome.batch_size);
  stats->set_kernels(outcome.kernels);
  stats->set_queue_seconds(absl::ToDoubleSeconds(outcome.started - queued));
  stats->set_device_seconds(absl::ToDoubleSeconds(outcome.device_time));
}

}  // namespace fuseline
