#include "server/execute_stream.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/time/clock.h"
#include "google/protobuf/arena.h"
#include "graph/failure.h"
#include "proto/status_codec.h"
#include "proto/transport.h"
#include "proto/wire.h"

namespace fuseline {

void ExecuteStream::Receive(grpc::ByteBuffer message, int64_t /*number*/) {
  const absl::Time arrived = absl::Now();
  google::protobuf::Arena arena;
  auto* calls = google::protobuf::Arena::Create<v1::ExecuteStreamRequest>(&arena);
  absl::StatusOr<Payloads> payloads = Payloads::Parse(message, calls);
  if (payloads.ok() && calls->calls_size() > kMaxCallsInMessage) {
    payloads = Invalid(Reason::kTooLarge, "a message has ", calls->calls_size(),
                       " calls, but the limit is ", kMaxCallsInMessage);
  }
  if (!payloads.ok()) {
    calls->Clear();
    Refuse(payloads.status());
  }
  Owe(calls->calls_size());
  const auto self = std::static_pointer_cast<ExecuteStream>(shared_from_this());
  Engine::Intake intake(engine());
  for (const v1::ExecuteStreamRequest::Call& each : calls->calls()) {
    Patience own = call().patience();
    if (each.timeout_seconds() > 0) {
      own.deadline = std::min(own.deadline, arrived + absl::Seconds(each.timeout_seconds()));
    }
    // The calls before it may have taken long to validate.
    if (const absl::Status awaited = own.At(absl::Now()); !awaited.ok()) {
      Conclude(each.id(), arrived, awaited);
      continue;
    }
    intake.Execute(each.request(), *payloads, own,
                   [self, id = each.id(), arrived](absl::StatusOr<absl::Cord> reply) {
                     self->Conclude(id, arrived, std::move(reply));
                   });
  }
  Send({});
}

// Serialized messages that are joined have their repeated fields joined.
void ExecuteStream::Conclude(uint64_t id, absl::Time arrived, absl::StatusOr<absl::Cord> reply) {
  using Response = v1::ExecuteStreamResponse;
  Record(id, arrived, reply.status());
  Response::Answer head;
  head.set_id(id);
  if (!reply.ok()) *head.mutable_error() = ToDetails(reply.status());
  absl::Cord answer = head.SerializeAsCord();
  if (reply.ok()) AppendField(Response::Answer::kResponseFieldNumber, *std::move(reply), answer);
  absl::Cord message;
  AppendField(Response::kAnswersFieldNumber, std::move(answer), message);
  Send(std::move(message));
}

}  // namespace fuseline
