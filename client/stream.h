// One ExecuteStream call, which carries small requests for a Connection.

#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/linked_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "client/channel.h"
#include "fuseline/v1/service.pb.h"
#include "grpcpp/alarm.h"
#include "grpcpp/client_context.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/client_callback.h"

namespace fuseline {

// A request is written at once, or else with all others that come before the last write is done.
// Thread-safe.
// NOLINTNEXTLINE(misc-multiple-inheritance)
class CallStream final : public grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>,
                         public std::enable_shared_from_this<CallStream> {
 public:
  using Request = std::shared_ptr<const std::string>;  // A serialized ExecuteRequest.
  using Callback = absl::AnyInvocable<void(absl::StatusOr<v1::ExecuteResponse>)>;
  // Gives the error for the calls that were unanswered. The stream has let go of its channel.
  using Ending = absl::AnyInvocable<absl::Status(const grpc::Status&)>;

  // Every call has the same timeout. The stream keeps itself alive until it has ended.
  static std::shared_ptr<CallStream> Open(const Channel& channel, absl::Duration timeout,
                                          Ending ending);

  // Takes the callback, unless the stream has broken or is too old. An old one answers the calls
  // that it has, and ends.
  bool Send(const Request& request, Callback& done);

  void Cancel();

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnWritesDoneDone(bool ok) override;
  void OnDone(const grpc::Status& status) override;

  CallStream(absl::Duration timeout, Ending ending)  // For Open.
      : timeout_(timeout), ending_(std::move(ending)) {}

 private:
  struct Pending {
    absl::Time deadline;
    Callback done;
  };
  struct Unsent {
    uint64_t id;
    absl::Time deadline;
    Request request;
  };

  // Starts whichever of a write and the end is due.
  void Advance() ABSL_UNLOCK_FUNCTION(mutex_);
  void Write(const std::vector<Unsent>& calls);
  void SetAlarm() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Expire();
  void Retire();
  void Deliver(v1::ExecuteStreamResponse& answers);

  const absl::Duration timeout_;
  grpc::Alarm retirement_;
  Ending ending_;
  std::shared_ptr<CallStream> self_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;

  absl::Mutex mutex_;
  std::unique_ptr<grpc::ClientContext> context_ ABSL_GUARDED_BY(mutex_);
  uint64_t next_id_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::linked_hash_map<uint64_t, Pending> pending_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
  std::deque<Unsent> unsent_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<grpc::Alarm> alarm_ ABSL_GUARDED_BY(mutex_);  // For the oldest, or before it.
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool retiring_ ABSL_GUARDED_BY(mutex_) = false;
  bool broken_ ABSL_GUARDED_BY(mutex_) = false;
  bool held_ ABSL_GUARDED_BY(mutex_) = true;  // gRPC may not end the call while this may write.
};

}  // namespace fuseline
