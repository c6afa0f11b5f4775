#include "server/oip/infer.h"

#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "server/oip/decode.h"
#include "server/oip/tensors.h"

namespace fuseline::oip {
namespace {

using inference::ModelInferRequest;
using inference::ModelInferResponse;

absl::StatusOr<absl::Cord> Reply(ModelInferResponse& head, absl::Span<const Wanted> wanted,
                                 const Call& call, const Outcome& outcome) {
  for (const auto& [index, place] : wanted) {
    auto* output = head.add_outputs();
    Describe(call.output_name(index), call.output_type(index), output);
    if (!place) continue;
    RETURN_IF_ERROR(place->Write(outcome.outputs[index]));
    place->Describe(*output->mutable_parameters());
  }
  absl::Cord reply = head.SerializeAsCord();
  for (const auto& [index, place] : wanted) {
    AppendField(ModelInferResponse::kRawOutputContentsFieldNumber,
                place ? absl::Cord() : outcome.outputs[index], reply);
  }
  return reply;
}

}  // namespace

void Infer(Engine& engine, const ModelInferRequest& request, const Payloads& payloads,
           Patience patience, const Regions* regions, Answer answer) {
  absl::StatusOr<std::shared_ptr<ServedModel>> served =
      engine.models().Find(request.model_name(), request.model_version());
  if (!served.ok()) {
    answer(served.status());
    return;
  }
  ModelInferResponse head;
  head.set_id(request.id());
  head.set_model_name(request.model_name());
  head.set_model_version((*served)->version);

  Urgency urgency = {.patience = patience};
  std::vector<Wanted> wanted;
  const std::shared_ptr<Model>& model = (*served)->model;
  const auto fetch = [&](const Place& place, int64_t total_bytes) -> absl::StatusOr<absl::Cord> {
    RETURN_IF_ERROR(engine.CheckRoom(*model, urgency, total_bytes));
    return engine.Stage(place.bytes, [&](char* to) { return place.Read(to); });
  };
  absl::StatusOr<Call> call =
      Decode(request, payloads, model, engine.limits(), {regions, fetch}, urgency, wanted);
  const bool impatient = urgency.patience.deadline < patience.deadline;
  Engine::Intake(engine).Run(
      *std::move(served), std::move(call), urgency,
      [head = std::move(head), wanted = std::move(wanted)](
          const Call& answered, const Outcome& outcome, absl::Time /*queued*/) mutable {
        return Reply(head, wanted, answered, outcome);
      },
      [impatient, answer = std::move(answer)](absl::StatusOr<absl::Cord> reply) mutable {
        const absl::Status& status = reply.status();
        if (IsOverloaded(status) || (impatient && absl::IsDeadlineExceeded(status))) {
          reply = absl::UnavailableError(status.message());
        }
        answer(std::move(reply));
      });
}

}  // namespace fuseline::oip
