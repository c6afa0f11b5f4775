#include "server/oip/stream.h"

#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "graph/failure.h"

namespace fuseline::oip {
namespace {

using inference::ModelStreamInferResponse;

bool WantsGrpcErrors(const grpc::ServerContext& context) {
  const auto header = context.client_metadata().find("triton_grpc_error");
  return header != context.client_metadata().end() && header->second == "true";
}

// A message that appears twice is merged, so the reply completes `head`.
absl::Cord Wrap(ModelStreamInferResponse head, absl::StatusOr<absl::Cord> reply) {
  if (!reply.ok()) {
    // The Python client hands its callback the message alone.
    const std::string& id = head.infer_response().id();
    head.set_error_message(
        absl::StrCat(id.empty() ? "" : "request " + Quote(id) + ": ", reply.status().message()));
  }
  absl::Cord message = head.SerializeAsCord();
  if (reply.ok()) {
    AppendField(ModelStreamInferResponse::kInferResponseFieldNumber, *std::move(reply), message);
  }
  return message;
}

}  // namespace

InferStream::InferStream(Setting setting, const Regions* regions)
    : Stream(std::move(setting), {.method = "ModelStreamInfer", .most_owed = 256}),
      regions_(regions),
      errors_end_stream_(WantsGrpcErrors(call().context)) {}

void InferStream::Receive(grpc::ByteBuffer message, int64_t number) {
  const absl::Time arrived = absl::Now();
  inference::ModelInferRequest request;
  const absl::StatusOr<Payloads> payloads = Payloads::Parse(message, &request);
  ModelStreamInferResponse head;
  inference::ModelInferResponse& about = *head.mutable_infer_response();
  about.set_id(request.id());
  about.set_model_name(request.model_name());
  (*about.mutable_parameters())["triton_final_response"].set_bool_param(true);
  Answer answer = [self = std::static_pointer_cast<InferStream>(shared_from_this()), number,
                   arrived, head = std::move(head)](absl::StatusOr<absl::Cord> reply) mutable {
    const absl::Status status = reply.status();
    self->Record(number, arrived, status);
    self->SendInTurn(number, {status, Wrap(std::move(head), std::move(reply))});
  };
  if (!payloads.ok()) {
    answer(payloads.status());
    return;
  }
  Infer(engine(), request, *payloads, call().patience(), regions_, std::move(answer));
}

void InferStream::SendInTurn(int64_t number, Ended ended) {
  const absl::MutexLock lock(order_mutex_);
  early_.emplace(number, std::move(ended));
  for (; !early_.empty() && early_.begin()->first == next_; ++next_) {
    Ended due = std::move(early_.extract(next_).mapped());
    if (errors_end_stream_ && !due.status.ok()) {
      Close(due.status);
      muted_ = true;
    }
    Send(muted_ ? absl::Cord() : std::move(due.message));
  }
}

}  // namespace fuseline::oip
