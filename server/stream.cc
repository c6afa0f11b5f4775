#include "server/stream.h"

#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "proto/status_codec.h"
#include "proto/wire.h"

namespace fuseline {
namespace {

constexpr size_t kMostUnsentBytes = 64 << 20;

}  // namespace

Stream::Stream(Setting setting, Rules rules)
    : engine_(setting.engine),
      access_(setting.access),
      log_(setting.log),
      call_(std::move(setting.call)),
      rules_(rules),
      method_(engine_.metrics().Of(rules.method)),
      id_(RequestIdOf(call_->context)) {
  call_->context.AddInitialMetadata(std::string(kRequestIdKey), id_);
}

void Stream::Record(uint64_t number, absl::Time arrived, const absl::Status& status) {
  method_.Record(arrived, status);
  if (!log_.Takes(status)) return;
  log_.Write(absl::StrCat(id_, "/", number), rules_.method, call_->context, arrived, status);
}

void Stream::Refuse(const absl::Status& verdict) {
  Record(0, absl::Now(), verdict);
  Close(verdict);
}

void Stream::Start() {
  mutex_.lock();
  Advance();
}

void Stream::Close(absl::Status verdict) {
  mutex_.lock();
  if (!verdict_ || verdict_->ok()) verdict_ = std::move(verdict);
  Advance();
}

void Stream::OnRead(bool ok) {
  if (!ok) {
    Close(absl::OkStatus());
    return;
  }
  // A stream may outlast its token.
  if (const absl::Status allowed = access_.Check(call_->context, Right::kCompute); !allowed.ok()) {
    Refuse(allowed);
    return;
  }
  mutex_.lock();
  if (verdict_) {
    mutex_.unlock();
    return;
  }
  grpc::ByteBuffer message;
  message.Swap(&incoming_);
  const int64_t number = received_++;
  ++owed_;
  reading_ = false;
  Advance();
  Receive(message, number);
}

void Stream::Owe(int more) {
  const absl::MutexLock lock(mutex_);
  owed_ += more;
}

void Stream::Send(absl::Cord answer) {
  mutex_.lock();
  --owed_;
  if (!gone_ && !answer.empty()) {
    unsent_bytes_ += answer.size();
    engine_.Hold(std::ssize(answer));
    if (unsent_.empty() || unsent_.back().size() + answer.size() > rules_.joined_bytes) {
      unsent_.emplace_back();
    }
    unsent_.back().Append(std::move(answer));
  }
  Advance();
}

void Stream::OnWritten(int64_t bytes, bool ok) {
  engine_.Hold(-bytes);
  mutex_.lock();
  writing_ = false;
  if (!ok) {
    verdict_ = absl::CancelledError("the client is gone");
    gone_ = true;
    unsent_.clear();
    engine_.Hold(-static_cast<int64_t>(std::exchange(unsent_bytes_, 0)));
  }
  Advance();
}

void Stream::Advance() {
  const bool room =
      owed_ + std::ssize(unsent_) < rules_.most_owed && unsent_bytes_ < kMostUnsentBytes;
  if (!verdict_ && room && !std::exchange(reading_, true)) {
    call_->responder.Read(&incoming_, Then(std::bind_front(&Stream::OnRead, shared_from_this())));
  }
  if (!writing_ && !unsent_.empty()) {
    writing_ = true;
    const absl::Cord message = std::move(unsent_.front());
    unsent_.pop_front();
    unsent_bytes_ -= message.size();
    mutex_.unlock();  // The write may go all the way to the socket, and more answers gather.
    call_->responder.Write(
        ToByteBuffer(message),
        Then(std::bind_front(&Stream::OnWritten, shared_from_this(), std::ssize(message))));
    return;
  }
  if (verdict_ && owed_ == 0 && !writing_ && !std::exchange(finished_, true)) {
    call_->responder.Finish(ToGrpcStatus(*verdict_), Then([self = shared_from_this()](bool) {}));
  }
  mutex_.unlock();
}

}  // namespace fuseline
