#include "server/oip/decode.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "graph/failure.h"
#include "server/oip/tensors.h"

namespace fuseline::oip {
namespace {

using inference::ModelInferRequest;

// Keys that the protocol gives no meaning are the model's, and no model here reads any.
absl::Status CheckParameters(const Parameters& parameters) {
  for (const auto& [key, value] : parameters) {
    if (key == "classification" || key.starts_with("sequence_") ||
        (key.starts_with("triton_") && key != "triton_enable_empty_final_response")) {
      return absl::UnimplementedError(
          absl::StrCat("the parameter ", Quote(key), " is not supported"));
    }
  }
  return absl::OkStatus();
}

// The input whose memory an output may take, if any.
std::optional<size_t> OverwrittenInput(const Graph& graph, size_t output) {
  const Node* node = graph.values[graph.outputs[output]].node();
  const auto* op = node == nullptr ? nullptr : std::get_if<Elementwise>(&node->op);
  if (op == nullptr || !op->in_place) return std::nullopt;
  const auto input = std::ranges::find(graph.inputs, node->operands[*op->in_place]);
  if (input == graph.inputs.end()) return std::nullopt;
  return input - graph.inputs.begin();
}

// Finds ports by name, each at most once.
class Roster {
 public:
  explicit Roster(absl::Span<const Port> ports) {
    for (size_t i = 0; i < ports.size(); ++i) places_.try_emplace(ports[i].name, i, false);
  }

  // Nothing for a name that no port has. `again` tells whether it was asked for before.
  struct Found {
    size_t place;
    bool again;
  };
  std::optional<Found> Find(std::string_view name) {
    const auto found = places_.find(name);
    if (found == places_.end()) return std::nullopt;
    return Found{found->second.place, std::exchange(found->second.again, true)};
  }

 private:
  absl::flat_hash_map<std::string_view, Found> places_;
};

class Decoder {
 public:
  Decoder(const ModelInferRequest& request, const Payloads& payloads, std::shared_ptr<Model> model,
          const RequestLimits& limits, const SharedInputs& shared)
      : request_(request),
        payloads_(payloads),
        model_(std::move(model)),
        limits_(limits),
        shared_(shared) {}

  absl::StatusOr<Call> Decode(Urgency& urgency, std::vector<Wanted>& wanted) {
    RETURN_IF_ERROR(DecodeUrgency(urgency));
    RETURN_IF_ERROR(ChooseOutputs(wanted));
    RETURN_IF_ERROR(CountRawInputs());
    std::vector<std::string_view> names;
    Roster roster(model_->inputs());
    std::vector<DecodedTensor> inputs;
    for (const auto& input : request_.inputs()) {
      const std::optional<Roster::Found> port = roster.Find(input.name());
      if (port && port->again) {  // Before it costs any memory.
        return Invalid(Reason::kBadInput, "input ", Quote(input.name()), " is given twice");
      }
      names.push_back(input.name());
      const auto candidates =
          port ? model_->inputs().subspan(port->place, 1) : absl::Span<const Port>();
      ASSIGN_OR_RETURN(inputs.emplace_back(), Read(input, candidates),
                       _.SetPrepend() << "input " << Quote(input.name()) << ": ");
    }
    ASSIGN_OR_RETURN(Call call, Call::From(model_, names, std::move(inputs), limits_));
    for (Wanted& output : wanted) RETURN_IF_ERROR(Settle(call, output));
    return call;
  }

 private:
  absl::Status DecodeUrgency(Urgency& urgency) const {
    RETURN_IF_ERROR(CheckParameters(request_.parameters()));
    ASSIGN_OR_RETURN(const int64_t level, CountIn(request_.parameters(), "priority"));
    if (level == 1 || level == 3) urgency.priority = level == 1 ? Priority::kHigh : Priority::kLow;
    ASSIGN_OR_RETURN(const int64_t timeout, CountIn(request_.parameters(), "timeout"));
    absl::Time& deadline = urgency.patience.deadline;
    if (timeout > 0) deadline = std::min(deadline, absl::Now() + absl::Microseconds(timeout));
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<Place>> PlaceIn(const Parameters& parameters) const {
    RETURN_IF_ERROR(CheckParameters(parameters));
    if (!NamesSharedMemory(parameters)) return std::nullopt;
    if (shared_.regions == nullptr) return NoSharedMemory();
    return shared_.regions->Find(parameters);
  }

  absl::Status ChooseOutputs(std::vector<Wanted>& wanted) const {
    const absl::Span<const Port> ports = model_->outputs();
    for (size_t i = 0; request_.outputs().empty() && i < ports.size(); ++i) wanted.push_back({i});
    if (request_.outputs().empty()) return absl::OkStatus();
    Roster roster(ports);
    for (const auto& output : request_.outputs()) {
      const std::optional<Roster::Found> port = roster.Find(output.name());
      if (!port) {
        return Invalid(Reason::kOutputMismatch, "no output is named ", Quote(output.name()));
      }
      if (port->again) {
        return Invalid(Reason::kOutputMismatch, "output ", Quote(output.name()), " is given twice");
      }
      ASSIGN_OR_RETURN(wanted.emplace_back(port->place).place, PlaceIn(output.parameters()));
    }
    return absl::OkStatus();
  }

  absl::Status CountRawInputs() const {
    const int raw = request_.raw_input_contents_size();
    const int64_t sent = std::ranges::count_if(request_.inputs(), [](const auto& input) {
      return !NamesSharedMemory(input.parameters());
    });
    if (raw == 0 || raw == sent) return absl::OkStatus();
    return Invalid(Reason::kBadTensor, "the request has ", sent, " inputs, but ", raw,
                   " raw_input_contents");
  }

  absl::StatusOr<DecodedTensor> Read(const ModelInferRequest::InferInputTensor& input,
                                     absl::Span<const Port> ports) {
    ASSIGN_OR_RETURN(const std::optional<Place> place, PlaceIn(input.parameters()));
    ASSIGN_OR_RETURN(TensorType type, DecodeType(input, ports));
    if (!place && request_.raw_input_contents().empty()) {
      ASSIGN_OR_RETURN(std::string packed, Pack(input.contents(), type));
      return DecodedTensor::Of(std::move(type), absl::Cord(std::move(packed)));
    }
    if (input.contents().ByteSizeLong() > 0) {
      return Invalid(Reason::kBadTensor, "has contents, but ",
                     place ? "is in shared memory" : "the request has raw_input_contents");
    }
    if (!place) {
      return DecodedTensor::Of(std::move(type), payloads_.Of(request_.raw_input_contents(raw_++)));
    }
    RETURN_IF_ERROR(CheckByteSize(type, place->bytes));
    shared_bytes_ += place->bytes;
    RETURN_IF_ERROR(limits_.CheckMessage("the inputs take", shared_bytes_));
    shared_inputs_.emplace_back(input.name(), *place);
    ASSIGN_OR_RETURN(absl::Cord data, shared_.fetch(*place, shared_bytes_));
    return DecodedTensor::Of(std::move(type), std::move(data));
  }

  absl::Status Settle(const Call& call, Wanted& output) const {
    if (const auto input = OverwrittenInput(*call.graph, output.index); input && !output.place) {
      for (const auto& [name, place] : shared_inputs_) {
        if (name == model_->inputs()[*input].name) output.place = place;
      }
    }
    const int64_t bytes = call.output_type(output.index).bytes();
    if (!output.place || std::exchange(output.place->bytes, bytes) >= bytes)
      return absl::OkStatus();
    return Invalid(Reason::kOutputMismatch, "output ", Quote(call.output_name(output.index)),
                   " needs ", bytes, " bytes, more than its shared memory has");
  }

  const ModelInferRequest& request_;
  const Payloads& payloads_;
  std::shared_ptr<Model> model_;
  const RequestLimits& limits_;
  const SharedInputs& shared_;
  int raw_ = 0;
  int64_t shared_bytes_ = 0;
  std::vector<std::pair<std::string_view, Place>> shared_inputs_;
};

}  // namespace

absl::StatusOr<Call> Decode(const ModelInferRequest& request, const Payloads& payloads,
                            std::shared_ptr<Model> model, const RequestLimits& limits,
                            const SharedInputs& shared, Urgency& urgency,
                            std::vector<Wanted>& wanted) {
  return Decoder(request, payloads, std::move(model), limits, shared).Decode(urgency, wanted);
}

}  // namespace fuseline::oip
