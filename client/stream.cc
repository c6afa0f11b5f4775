#include "client/stream.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "grpcpp/generic/generic_stub_callback.h"
#include "grpcpp/impl/proto_utils.h"
#include "proto/status_codec.h"
#include "proto/transport.h"
#include "proto/wire.h"

namespace fuseline {
namespace {

constexpr size_t kMostBytes = 1 << 20;

// A stream stays on its connection, even after the server has asked for a new one.
constexpr absl::Duration kLifetime = absl::Seconds(2);

}  // namespace

std::shared_ptr<CallStream> CallStream::Open(const Channel& channel, absl::Duration timeout,
                                             Ending ending) {
  auto stream = std::make_shared<CallStream>(timeout, std::move(ending));
  stream->self_ = stream;
  const absl::MutexLock lock(stream->mutex_);
  stream->context_ = channel.NewContext();
  grpc::GenericStubCallback(channel.grpc())
      .PrepareBidiStreamingCall(stream->context_.get(), "/fuseline.v1.Fuseline/ExecuteStream", {},
                                stream.get());
  stream->AddHold();
  stream->StartRead(&stream->incoming_);
  stream->StartCall();
  stream->retirement_.Set(absl::ToChronoTime(absl::Now() + kLifetime),
                          [weak = stream->weak_from_this()](bool rang) {
                            if (const auto old = weak.lock(); old && rang) old->Retire();
                          });
  return stream;
}

bool CallStream::Send(const Request& request, Callback& done) {
  const absl::Time deadline = absl::Now() + timeout_;
  mutex_.lock();
  if (broken_ || retiring_) {
    mutex_.unlock();
    return false;
  }
  unsent_.push_back({next_id_, deadline, request});
  pending_.try_emplace(next_id_++, deadline, std::move(done));
  if (alarm_ == nullptr) SetAlarm();
  Advance();
  return true;
}

void CallStream::Retire() {
  mutex_.lock();
  retiring_ = true;
  Advance();
}

void CallStream::Cancel() {
  const absl::MutexLock lock(mutex_);
  if (context_ != nullptr) context_->TryCancel();
}

void CallStream::Advance() {
  std::vector<Unsent> calls;
  for (size_t bytes = 0; !writing_ && !broken_ && !unsent_.empty(); unsent_.pop_front()) {
    if (calls.size() == kMaxCallsInMessage || bytes > kMostBytes) break;
    bytes += calls.emplace_back(std::move(unsent_.front())).request->size();
  }
  const bool half_close = retiring_ && !writing_ && !broken_ && calls.empty();
  writing_ = writing_ || !calls.empty() || half_close;
  const bool let_go = broken_ && !writing_ && std::exchange(held_, false);
  mutex_.unlock();
  if (!calls.empty()) Write(calls);
  if (half_close) StartWritesDone();
  if (let_go) RemoveHold();
}

void CallStream::Write(const std::vector<Unsent>& calls) {
  using Message = v1::ExecuteStreamRequest;
  const absl::Time now = absl::Now();
  absl::Cord message;
  Message::Call head;
  for (const auto& [id, deadline, request] : calls) {
    head.set_id(id);
    if (deadline < absl::InfiniteFuture()) {
      head.set_timeout_seconds(std::max(absl::ToDoubleSeconds(deadline - now), 1e-9));
    }
    absl::Cord call = head.SerializeAsCord();
    AppendField(Message::Call::kRequestFieldNumber, absl::Cord(*request), call);
    AppendField(Message::kCallsFieldNumber, std::move(call), message);
  }
  outgoing_ = ToByteBuffer(message);
  StartWrite(&outgoing_);
}

void CallStream::OnWriteDone(bool ok) {
  mutex_.lock();
  writing_ = false;
  broken_ = broken_ || !ok;
  Advance();
}

void CallStream::OnWritesDoneDone(bool /*ok*/) { OnWriteDone(false); }

void CallStream::OnReadDone(bool ok) {
  if (!ok) {
    mutex_.lock();
    broken_ = true;
    Advance();
    return;
  }
  grpc::ByteBuffer message;
  message.Swap(&incoming_);
  StartRead(&incoming_);
  v1::ExecuteStreamResponse answers;
  if (!grpc::SerializationTraits<v1::ExecuteStreamResponse>::Deserialize(&message, &answers).ok()) {
    Cancel();
    return;
  }
  Deliver(answers);
}

void CallStream::Deliver(v1::ExecuteStreamResponse& answers) {
  std::vector<Callback> callbacks(answers.answers_size());
  {
    const absl::MutexLock lock(mutex_);
    for (int i = 0; i < answers.answers_size(); ++i) {
      if (auto call = pending_.extract(answers.answers(i).id())) {
        callbacks[i] = std::move(call.mapped().done);
      }
    }
  }
  for (int i = 0; i < answers.answers_size(); ++i) {
    v1::ExecuteStreamResponse::Answer& answer = *answers.mutable_answers(i);
    if (callbacks[i] == nullptr) continue;  // It has timed out.
    Callback done = std::move(callbacks[i]);
    answer.has_error() ? done(FromDetails(answer.error()))
                       : done(std::move(*answer.mutable_response()));
  }
}

void CallStream::SetAlarm() {
  if (pending_.empty() || pending_.front().second.deadline == absl::InfiniteFuture()) return;
  alarm_ = std::make_unique<grpc::Alarm>();
  alarm_->Set(absl::ToChronoTime(pending_.front().second.deadline),
              [weak = weak_from_this()](bool rang) {
                if (const auto stream = weak.lock(); stream && rang) stream->Expire();
              });
}

void CallStream::Expire() {
  std::vector<Callback> expired;
  {
    const absl::MutexLock lock(mutex_);
    const absl::Time now = absl::Now();
    for (; !pending_.empty() && pending_.front().second.deadline <= now; pending_.pop_front()) {
      expired.push_back(std::move(pending_.front().second.done));
    }
    while (!unsent_.empty() && unsent_.front().deadline <= now) unsent_.pop_front();
    alarm_.reset();
    SetAlarm();
  }
  for (Callback& done : expired) {
    std::exchange(done, nullptr)(absl::DeadlineExceededError("Deadline Exceeded"));
  }
}

void CallStream::OnDone(const grpc::Status& status) {
  const std::shared_ptr<CallStream> self = std::move(self_);
  absl::linked_hash_map<uint64_t, Pending> unanswered;
  {
    const absl::MutexLock lock(mutex_);
    unanswered.swap(pending_);
    context_.reset();
    alarm_.reset();
  }
  const absl::Status error = std::exchange(ending_, nullptr)(status);
  for (auto& [id, call] : unanswered) std::exchange(call.done, nullptr)(error);
}

}  // namespace fuseline
