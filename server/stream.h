// What both protocols' streams share: reading ahead, writing in turn, and ending once all is said.

#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/server_callback.h"
#include "server/engine.h"

namespace fuseline {

// Each message that arrives is owed one Send, unless Owe says otherwise. Thread-safe.
class Stream : public grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>,
               public std::enable_shared_from_this<Stream> {
 public:
  // From here on it keeps itself alive until gRPC is done with it.
  void Start();

  // Takes no more requests, answers those that it has, and ends with the first failure given.
  void Close(absl::Status verdict);

  void OnReadDone(bool ok) final;
  void OnWriteDone(bool ok) final;
  void OnCancel() final { engine_.Cancel(cancelled_); }
  void OnDone() final { self_.reset(); }

 protected:
  struct Rules {
    // With this many answers unwritten it stops reading, and flow control slows the client down.
    int most_owed;
    // Answers that wait are joined into one message, up to this size.
    size_t joined_bytes = 0;
  };

  Stream(Engine& engine, const grpc::CallbackServerContext& context, Rules rules)
      : engine_(engine), deadline_(absl::FromChrono(context.deadline())), rules_(rules) {}

  // `number` counts from zero. The next message may be received meanwhile, on another thread.
  virtual void Receive(grpc::ByteBuffer message, int64_t number) = 0;

  void Owe(int more);
  // An empty answer settles the debt and is not written.
  void Send(absl::Cord answer);

  Engine& engine() const { return engine_; }
  Patience patience() const { return {deadline_, &cancelled_}; }

 private:
  // Starts whichever of a write, a read and the end is due.
  void Advance() ABSL_UNLOCK_FUNCTION(mutex_);

  Engine& engine_;
  const absl::Time deadline_;
  const Rules rules_;
  std::atomic<bool> cancelled_ = false;
  std::shared_ptr<Stream> self_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;

  absl::Mutex mutex_;
  int64_t received_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t owed_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<absl::Cord> unsent_ ABSL_GUARDED_BY(mutex_);
  size_t unsent_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<absl::Status> verdict_ ABSL_GUARDED_BY(mutex_);  // Once it is closing.
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool gone_ ABSL_GUARDED_BY(mutex_) = false;  // The client; remaining answers are dropped.
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace fuseline
