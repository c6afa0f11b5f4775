#include "server/call.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "graph/failure.h"
#include "graph/limits.h"
#include "proto/tensor_codec.h"
#include "server/decode_operator.h"
#include "server/graph_model.h"

namespace fuseline {
namespace {

using Names = std::vector<std::string_view>;
using Tensors = google::protobuf::RepeatedPtrField<v1::Tensor>;

constexpr std::string_view kResultName = "result";

std::string_view NameOfOperation(const v1::Node& node) {
  return node.name().empty() ? kResultName : node.name();
}

// Declares an input of a tensor's type and rank. Its sizes stay out of the graph's id.
void DeclareLike(const TensorType& type, std::string_view name, v1::Graph& graph) {
  Describe(name, {type.element, Shape(type.rank(), kAnySize)}, graph.add_inputs());
}

Names NamesOf(const Tensors& tensors) {
  Names names;
  for (const v1::Tensor& tensor : tensors) names.push_back(tensor.name());
  return names;
}

// For each of `ports`, the place of the name that stands for it, if any. Names that are all empty
// stand for the ports in order.
absl::StatusOr<std::vector<std::optional<size_t>>> Match(absl::Span<const std::string_view> names,
                                                         absl::Span<const Port> ports,
                                                         std::string_view role, Reason reason) {
  std::vector<std::optional<size_t>> matches(ports.size());
  if (std::ranges::all_of(names, &std::string_view::empty)) {
    if (names.size() > ports.size()) {
      return Invalid(reason, "there are ", ports.size(), " ", role, "s, but the request has ",
                     names.size());
    }
    for (size_t i = 0; i < names.size(); ++i) matches[i] = i;
    return matches;
  }
  absl::flat_hash_map<std::string_view, size_t> places;
  for (size_t i = 0; i < ports.size(); ++i) places.emplace(ports[i].name, i);
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty()) return Invalid(reason, role, "s must be all named or all unnamed");
    const auto place = places.find(names[i]);
    if (place == places.end()) return Invalid(reason, "no ", role, " is named ", Quote(names[i]));
    if (std::exchange(matches[place->second], i)) {
      return Invalid(reason, role, " ", Quote(names[i]), " is given twice");
    }
  }
  return matches;
}

absl::StatusOr<std::vector<DecodedTensor>> DecodeInputs(const Tensors& tensors,
                                                        bool needs_elements) {
  std::vector<DecodedTensor> inputs;
  for (const v1::Tensor& tensor : tensors) {
    ASSIGN_OR_RETURN(inputs.emplace_back(), DecodedTensor::From("input", tensor, needs_elements));
  }
  return inputs;
}

// Gives the call one of `inputs` for each port, in the ports' order.
absl::Status Bind(absl::Span<const std::string_view> names, std::vector<DecodedTensor> inputs,
                  absl::Span<const Port> ports, Call& call) {
  ASSIGN_OR_RETURN(const auto matches, Match(names, ports, "input", Reason::kBadInput));
  for (size_t i = 0; i < ports.size(); ++i) {
    const auto& [name, declared] = ports[i];
    const std::optional<size_t> match = matches[i];
    if (!match) return Invalid(Reason::kBadInput, "input ", Quote(name), " is missing");
    DecodedTensor& tensor = inputs[*match];
    if (!Matches(tensor.type(), declared)) {
      return Invalid(Reason::kBadInput, "input ", Quote(name), " must be ", declared.ToString(),
                     ", but is ", tensor.type().ToString());
    }
    call.inputs.push_back(std::move(tensor));
  }
  return absl::OkStatus();
}

// Decodes the tensors for the first `count` inputs of the call's graph.
absl::Status BindInputs(const Tensors& tensors, size_t count, bool needs_elements, Call& call) {
  ASSIGN_OR_RETURN(std::vector<DecodedTensor> inputs, DecodeInputs(tensors, needs_elements));
  const std::vector<Port> ports = InputPorts(*call.graph);
  return Bind(NamesOf(tensors), std::move(inputs), absl::MakeSpan(ports).first(count), call);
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
  if (declared.empty()) return absl::OkStatus();
  std::vector<Port> ports(call.output_count());
  for (size_t i = 0; i < ports.size(); ++i) {
    ports[i] = {std::string(call.output_name(i)), call.output_type(i)};
  }
  ASSIGN_OR_RETURN(const auto matches,
                   Match(NamesOf(declared), ports, "output", Reason::kOutputMismatch));
  for (size_t i = 0; i < ports.size(); ++i) {
    const auto& [name, type] = ports[i];
    const std::optional<size_t> match = matches[i];
    if (!match) continue;
    ASSIGN_OR_RETURN(const TensorType wanted, DecodeDeclaration("output", declared[*match]));
    if (Matches(type, wanted)) continue;
    const absl::Status status =
        Invalid(Reason::kOutputMismatch, "output ", Quote(name), " is declared as ",
                wanted.ToString(), ", but would be ", type.ToString());
    const Value& value = call.graph->values[call.graph->outputs[i]];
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

template <typename Part>
auto Each(const std::vector<DecodedTensor>& tensors, Part part) {
  std::vector<std::decay_t<std::invoke_result_t<Part, const DecodedTensor&>>> parts;
  parts.reserve(tensors.size());
  std::ranges::transform(tensors, std::back_inserter(parts), part);
  return parts;
}

absl::Status InferAndCheckTypes(Call& call) {
  ASSIGN_OR_RETURN(call.types, InferTypes(*call.graph, Each(call.inputs, &DecodedTensor::type)));
  RETURN_IF_ERROR(CheckMessageSize("inputs", call.graph->inputs, call.types));
  return CheckMessageSize("outputs", call.graph->outputs, call.types);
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
    return Invalid(Reason::kBadGraph,
                   "the request needs an operation, a graph or a graph id, or else a model");
  }
  RETURN_IF_ERROR(InferAndCheckTypes(call));
  return CheckDeclaredOutputs(request.outputs(), call);
}

}  // namespace

void Describe(std::string_view name, const TensorType& type, v1::Tensor* tensor) {
  tensor->set_name(name);
  EncodeType(type, tensor);
}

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

absl::StatusOr<Call> Call::From(const v1::ExecuteRequest& request, std::shared_ptr<Model> model,
                                bool needs_elements) {
  ASSIGN_OR_RETURN(auto inputs, DecodeInputs(request.inputs(), needs_elements));
  ASSIGN_OR_RETURN(Call call, From(std::move(model), NamesOf(request.inputs()), std::move(inputs)));
  RETURN_IF_ERROR(CheckDeclaredOutputs(request.outputs(), call));
  return call;
}

absl::StatusOr<Call> Call::From(std::shared_ptr<Model> model,
                                absl::Span<const std::string_view> names,
                                std::vector<DecodedTensor> inputs) {
  Call call = {.model = std::move(model)};
  RETURN_IF_ERROR(Bind(names, std::move(inputs), call.model->inputs(), call));
  ASSIGN_OR_RETURN(call.specialization,
                   call.model->Specialize(Each(call.inputs, &DecodedTensor::type),
                                          Each(call.inputs, &DecodedTensor::data)));
  call.graph = call.specialization->graph;
  RETURN_IF_ERROR(InferAndCheckTypes(call));
  return call;
}

absl::Status Call::CheckOutcome(const Outcome& outcome) const {
  for (size_t i = output_count(); i < outcome.outputs.size(); ++i) {
    if (outcome.outputs[i].find_first_not_of('\0') != std::string_view::npos) {
      return Invalid(Reason::kBadInput, specialization->checks[i - output_count()]);
    }
  }
  return absl::OkStatus();
}

Job Call::ToJob() const {
  Job job = {.graph = graph,
             .inputs = Each(inputs, &DecodedTensor::type),
             .data = Each(inputs, &DecodedTensor::data),
             .rows_independent = RowsAreIndependent(*graph, types)};
  for (const ValueId id : graph->outputs) job.outputs.push_back(types[id]);
  for (size_t id = 0; id < types.size(); ++id) {
    if (graph->values[id].constant() != nullptr) continue;
    job.largest_value_bytes = std::max(job.largest_value_bytes, types[id].bytes());
  }
  return job;
}

void Call::DescribeOutputs(Tensors* outputs) const {
  for (size_t i = 0; i < output_count(); ++i) {
    Describe(output_name(i), output_type(i), outputs->Add());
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
