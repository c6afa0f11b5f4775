#include "server/call.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "graph/failure.h"
#include "proto/tensor_codec.h"
#include "server/decode_operator.h"
#include "server/graph_model.h"

namespace fuseline {
namespace {

using Names = std::vector<std::string_view>;
using Inputs = std::vector<DecodedTensor>;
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

absl::StatusOr<Inputs> DecodeInputs(const Tensors& tensors, const Decoding& how) {
  Inputs inputs;
  inputs.reserve(tensors.size());
  for (const v1::Tensor& tensor : tensors) {
    ASSIGN_OR_RETURN(inputs.emplace_back(), DecodedTensor::From("input", tensor, how));
  }
  return inputs;
}

// One of `inputs` for each port, in the ports' order.
absl::StatusOr<Inputs> Bind(absl::Span<const std::string_view> names, Inputs inputs,
                            absl::Span<const Port> ports) {
  ASSIGN_OR_RETURN(const auto matches, Match(names, ports, "input", Reason::kBadInput));
  Inputs bound;
  bound.reserve(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    const auto& [name, declared] = ports[i];
    const std::optional<size_t> match = matches[i];
    if (!match) return Invalid(Reason::kBadInput, "input ", Quote(name), " is missing");
    DecodedTensor& tensor = inputs[*match];
    if (!Matches(tensor.type, declared)) {
      return Invalid(Reason::kBadInput, "input ", Quote(name), " must be ", declared.ToString(),
                     ", but is ", tensor.type.ToString());
    }
    bound.push_back(std::move(tensor));
  }
  return bound;
}

// Decodes the tensors for the first `count` inputs of a graph.
absl::StatusOr<Inputs> BindInputs(const Tensors& tensors, const Graph& graph, size_t count,
                                  const Decoding& how) {
  ASSIGN_OR_RETURN(Inputs inputs, DecodeInputs(tensors, how));
  const std::vector<Port> ports = InputPorts(graph);
  return Bind(NamesOf(tensors), std::move(inputs), absl::MakeSpan(ports).first(count));
}

// These two set the call's graph, and return its inputs.
absl::StatusOr<Inputs> DecodeOperation(const v1::ExecuteRequest& request, Registry& registry,
                                       const Decoding& how, Call& call) {
  ASSIGN_OR_RETURN(Inputs inputs, DecodeInputs(request.inputs(), how));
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
    DeclareLike(inputs[i].type, name, graph);
  }
  ASSIGN_OR_RETURN(call.graph, registry.OneOff(graph));
  return inputs;
}

absl::StatusOr<Inputs> DecodeOneOffGraph(const v1::ExecuteRequest& request, Registry& registry,
                                         const Decoding& how, Call& call) {
  const v1::Graph& given = request.graph();
  v1::Graph graph;
  *graph.mutable_inputs() = given.inputs();
  *graph.mutable_nodes() = given.nodes();
  *graph.mutable_outputs() = given.outputs();
  graph.set_format_version(given.format_version());
  Inputs constants;
  for (const v1::Tensor& constant : given.constants()) {
    ASSIGN_OR_RETURN(constants.emplace_back(),
                     DecodedTensor::From("constant", constant, {how.payloads}));
    DeclareLike(constants.back().type, constant.name(), graph);
  }
  ASSIGN_OR_RETURN(call.graph, registry.OneOff(graph));
  ASSIGN_OR_RETURN(Inputs inputs,
                   BindInputs(request.inputs(), *call.graph, given.inputs_size(), how));
  std::ranges::move(constants, std::back_inserter(inputs));
  return inputs;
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

// Gives the call their elements, and returns their types.
std::vector<TensorType> Adopt(Inputs inputs, Call& call) {
  std::vector<TensorType> types;
  types.reserve(inputs.size());
  for (auto& [type, data] : inputs) {
    types.push_back(std::move(type));
    call.inputs.push_back(std::move(data));
  }
  return types;
}

absl::Status InferAndCheckTypes(std::vector<TensorType> inputs, const RequestLimits& limits,
                                Call& call) {
  RETURN_IF_ERROR(limits.Check(*call.graph));
  if (call.signature == nullptr) {
    ASSIGN_OR_RETURN(call.signature, InferSignature(*call.graph, std::move(inputs)));
  }
  return limits.Check(*call.signature);
}

absl::Status Check(const v1::ExecuteRequest& request, Inputs inputs, const RequestLimits& limits,
                   Call& call) {
  RETURN_IF_ERROR(InferAndCheckTypes(Adopt(std::move(inputs), call), limits, call));
  return CheckDeclaredOutputs(request.outputs(), call);
}

absl::Status DecodeOneOff(const v1::ExecuteRequest& request, Registry& registry,
                          const Decoding& how, const RequestLimits& limits, Call& call) {
  if (!request.has_operation() && !request.has_graph()) {
    return Invalid(Reason::kBadGraph,
                   "the request needs an operation, a graph or a graph id, or else a model");
  }
  const auto decode = request.has_operation() ? DecodeOperation : DecodeOneOffGraph;
  ASSIGN_OR_RETURN(Inputs inputs, decode(request, registry, how, call));
  return Check(request, std::move(inputs), limits, call);
}

}  // namespace

void Describe(std::string_view name, const TensorType& type, v1::Tensor* tensor) {
  tensor->set_name(name);
  EncodeType(type, tensor);
}

absl::StatusOr<Call> Call::From(const v1::ExecuteRequest& request, Registry& registry,
                                const Decoding& how, const RequestLimits& limits) {
  if (request.has_graph_id()) {
    ASSIGN_OR_RETURN(std::shared_ptr<const Graph> graph, registry.Find(request.graph_id()));
    return From(request, std::move(graph), how, limits);
  }
  Call call;
  absl::Status status = DecodeOneOff(request, registry, how, limits, call);
  if (status.ok()) return call;
  // Whatever is wrong with a lone operation is that operation's fault.
  const std::optional<Failure> failure = GetFailure(status);
  if (!request.has_operation() || !failure || !failure->node.empty()) return status;
  return AtNode(status, OperatorName(request.operation()), NameOfOperation(request.operation()));
}

absl::StatusOr<Call> Call::From(const v1::ExecuteRequest& request,
                                std::shared_ptr<const Graph> graph, const Decoding& how,
                                const RequestLimits& limits) {
  ASSIGN_OR_RETURN(Inputs inputs, BindInputs(request.inputs(), *graph, graph->inputs.size(), how));
  Call call = {.graph = std::move(graph)};
  RETURN_IF_ERROR(Check(request, std::move(inputs), limits, call));
  return call;
}

absl::StatusOr<Call> Call::From(const v1::ExecuteRequest& request, std::shared_ptr<Model> model,
                                const Decoding& how, const RequestLimits& limits) {
  ASSIGN_OR_RETURN(auto inputs, DecodeInputs(request.inputs(), how));
  ASSIGN_OR_RETURN(Call call,
                   From(std::move(model), NamesOf(request.inputs()), std::move(inputs), limits));
  RETURN_IF_ERROR(CheckDeclaredOutputs(request.outputs(), call));
  return call;
}

absl::StatusOr<Call> Call::From(std::shared_ptr<Model> model,
                                absl::Span<const std::string_view> names,
                                std::vector<DecodedTensor> inputs, const RequestLimits& limits) {
  Call call = {.model = std::move(model)};
  ASSIGN_OR_RETURN(inputs, Bind(names, std::move(inputs), call.model->inputs()));
  std::vector<TensorType> types = Adopt(std::move(inputs), call);
  ASSIGN_OR_RETURN(call.specialization, call.model->Specialize(types, call.inputs));
  call.graph = call.specialization->graph;
  call.signature = call.specialization->signature;
  RETURN_IF_ERROR(InferAndCheckTypes(std::move(types), limits, call));
  return call;
}

std::optional<Call> Call::Like(const v1::ExecuteRequest& earlier, const Job& job,
                               const v1::ExecuteRequest& request, const Decoding& how) {
  if (request.target_case() != earlier.target_case() || !request.outputs().empty() ||
      request.inputs_size() != earlier.inputs_size()) {
    return std::nullopt;
  }
  const bool same_target =
      request.has_operation()
          ? request.operation().SerializeAsString() == earlier.operation().SerializeAsString()
          : request.has_graph_id() && request.graph_id() == earlier.graph_id();
  if (!same_target) return std::nullopt;
  Call call = {job.graph, job.signature};
  for (int i = 0; i < request.inputs_size(); ++i) {
    const v1::Tensor& tensor = request.inputs(i);
    // A graph takes named inputs in any order.
    if (tensor.name() != earlier.inputs(i).name() ||
        (!tensor.name().empty() && tensor.name() != job.graph->values[job.graph->inputs[i]].name)) {
      return std::nullopt;
    }
    absl::StatusOr<DecodedTensor> input = DecodedTensor::From("input", tensor, how);
    if (!input.ok() || input->type != job.signature->inputs[i]) return std::nullopt;
    call.inputs.push_back(std::move(input->data));
  }
  return call;
}

absl::StatusOr<Plan> Call::PlanFor(const Target& target, const PlanOptions& options) const {
  ASSIGN_OR_RETURN(const ValueTypes types, InferTypes(*graph, signature->inputs));
  return MakePlan(*graph, types, target, options);
}

absl::Status Call::CheckOutcome(const Outcome& outcome) const {
  for (size_t i = output_count(); i < outcome.outputs.size(); ++i) {
    for (const std::string_view chunk : outcome.outputs[i].Chunks()) {
      if (chunk.find_first_not_of('\0') == std::string_view::npos) continue;
      return Invalid(Reason::kBadInput, specialization->checks[i - output_count()]);
    }
  }
  return absl::OkStatus();
}

Job Call::TakeJob() {
  return {.graph = graph,
          .signature = signature,
          .inputs = std::move(inputs),
          .owner = model ? OwnerOf(*model) : absl::HashOf(graph->id)};
}

void Call::DescribeOutputs(Tensors* outputs) const {
  for (size_t i = 0; i < output_count(); ++i) {
    Describe(output_name(i), output_type(i), outputs->Add());
  }
}

absl::Cord Call::Reply(const Outcome& outcome, absl::Time queued) const {
  absl::Cord response;
  for (size_t i = 0; i < output_count(); ++i) {
    v1::Tensor head;
    Describe(output_name(i), output_type(i), &head);
    absl::Cord tensor = head.SerializeAsCord();
    AppendField(v1::Tensor::kDataFieldNumber, outcome.outputs[i], tensor);
    AppendField(v1::ExecuteResponse::kOutputsFieldNumber, std::move(tensor), response);
  }
  v1::ExecutionStats stats;
  stats.set_device(outcome.device);
  stats.set_batch_size(outcome.batch_size);
  stats.set_kernels(outcome.kernels);
  stats.set_queue_seconds(absl::ToDoubleSeconds(outcome.started - queued));
  stats.set_device_seconds(absl::ToDoubleSeconds(outcome.device_time));
  AppendField(v1::ExecuteResponse::kStatsFieldNumber, stats.SerializeAsCord(), response);
  return response;
}

}  // namespace fuseline
