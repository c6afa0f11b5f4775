#include "server/oip/infer.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "graph/failure.h"
#include "server/oip/tensors.h"

namespace fuseline::oip {
namespace {

using inference::ModelInferRequest;
using inference::ModelInferResponse;
using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;

// Keys that the protocol gives no meaning are the model's, and no model here reads any.
absl::Status CheckParameters(const Parameters& parameters) {
  for (const auto& [key, value] : parameters) {
    if (key == "classification" || key.starts_with("sequence_") ||
        key.starts_with("shared_memory_") ||
        (key.starts_with("triton_") && key != "triton_enable_empty_final_response")) {
      return absl::UnimplementedError(
          absl::StrCat("the parameter ", Quote(key), " is not supported"));
    }
    if ((key == "priority" || key == "timeout") && !value.has_uint64_param() &&
        (!value.has_int64_param() || value.int64_param() < 0)) {
      return Invalid(Reason::kBadInput, "the parameter ", key, " must be an integer from 0 up");
    }
  }
  return absl::OkStatus();
}

absl::Duration QueueTimeout(const Parameters& parameters) {
  const auto found = parameters.find("timeout");
  if (found == parameters.end()) return absl::InfiniteDuration();
  const double microseconds = static_cast<double>(found->second.uint64_param()) +
                              static_cast<double>(found->second.int64_param());
  return microseconds > 0 ? absl::Microseconds(microseconds) : absl::InfiniteDuration();
}

// Sets `chosen` to the places, among the model's outputs, of those to return.
absl::Status ChooseOutputs(const ModelInferRequest& request, absl::Span<const Port> ports,
                           std::vector<size_t>& chosen) {
  if (request.outputs().empty()) {
    chosen.resize(ports.size());
    std::iota(chosen.begin(), chosen.end(), 0);
  }
  for (const auto& output : request.outputs()) {
    RETURN_IF_ERROR(CheckParameters(output.parameters()));
    const size_t place = std::ranges::find(ports, output.name(), &Port::name) - ports.begin();
    if (place == ports.size()) {
      return Invalid(Reason::kOutputMismatch, "no output is named ", Quote(output.name()));
    }
    if (std::ranges::count(chosen, place) > 0) {
      return Invalid(Reason::kOutputMismatch, "output ", Quote(output.name()), " is given twice");
    }
    chosen.push_back(place);
  }
  return absl::OkStatus();
}

absl::StatusOr<Call> Decode(const ModelInferRequest& request, const std::shared_ptr<Model>& model,
                            std::vector<size_t>& chosen) {
  RETURN_IF_ERROR(CheckParameters(request.parameters()));
  for (const auto& input : request.inputs()) RETURN_IF_ERROR(CheckParameters(input.parameters()));
  RETURN_IF_ERROR(ChooseOutputs(request, model->outputs(), chosen));
  const auto& raw = request.raw_input_contents();
  if (!raw.empty() && raw.size() != request.inputs_size()) {
    return Invalid(Reason::kBadTensor, "the request has ", request.inputs_size(), " inputs, but ",
                   raw.size(), " raw_input_contents");
  }
  std::vector<std::string_view> names;
  std::vector<DecodedTensor> inputs;
  for (int i = 0; i < request.inputs_size(); ++i) {
    const auto& input = request.inputs(i);
    names.push_back(input.name());
    ASSIGN_OR_RETURN(inputs.emplace_back(),
                     DecodeInput(input, raw.empty() ? nullptr : &raw[i], model->inputs()),
                     _.SetPrepend() << "input " << Quote(input.name()) << ": ");
  }
  return Call::From(model, names, std::move(inputs));
}

}  // namespace

void Infer(Engine& engine, const ModelInferRequest& request, absl::Time deadline,
           ModelInferResponse* response, Done done) {
  response->set_id(request.id());
  response->set_model_name(request.model_name());
  absl::StatusOr<std::shared_ptr<ServedModel>> served =
      engine.models().Find(request.model_name(), request.model_version());
  if (!served.ok()) {
    done(served.status());
    return;
  }
  response->set_model_version((*served)->version);

  const absl::Time patience = absl::Now() + QueueTimeout(request.parameters());
  std::vector<size_t> chosen;
  absl::StatusOr<Call> call = Decode(request, (*served)->model, chosen);
  engine.Run(
      *std::move(served), std::move(call), std::min(deadline, patience),
      [response, chosen = std::move(chosen)](const Call& answered, const Outcome& outcome,
                                             absl::Time /*queued*/) {
        for (const size_t i : chosen) {
          Describe(answered.output_name(i), answered.output_type(i), response->add_outputs());
          response->add_raw_output_contents(outcome.outputs[i]);
        }
      },
      [impatient = patience < deadline, done = std::move(done)](absl::Status status) mutable {
        if (IsQueueFull(status) || (impatient && absl::IsDeadlineExceeded(status))) {
          status = absl::UnavailableError(status.message());
        }
        done(std::move(status));
      });
}

}  // namespace fuseline::oip
