// What both protocols' streams share: reading ahead, writing in turn, and ending once all is said.

#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/access.h"
#include "server/engine.h"
#include "server/request_log.h"
#include "server/route.h"

namespace fuseline {

// Each message that arrives is owed one Send, unless Owe says otherwise. Thread-safe.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  struct Setting {
    Engine& engine;
    AccessControl& access;
    RequestLog& log;
    std::shared_ptr<StreamCall> call;
  };

  virtual ~Stream() = default;

  // From here on, its reads, writes and calls keep it alive.
  void Start();

  // Takes no more requests, answers those that it has, and ends with the first failure given.
  void Close(absl::Status verdict);
  // Likewise, and counts as a call that failed.
  void Refuse(const absl::Status& verdict);

 protected:
  struct Rules {
    std::string_view method;  // What its requests count as; a literal.
    // With this many answers unwritten it stops reading, and flow control slows the client down.
    int most_owed;
    // Answers that wait are joined into one message, up to this size.
    size_t joined_bytes = 0;
  };

  Stream(Setting setting, Rules rules);

  // Counts a request that ends now. Its id is the stream's, with this number.
  void Record(uint64_t number, absl::Time arrived, const absl::Status& status);
  void Owe(int more);
  // An empty answer settles the debt and is not written.
  void Send(absl::Cord answer);

  Engine& engine() const { return engine_; }
  const StreamCall& call() const { return *call_; }

 private:
  // `number` counts from zero. The next message may be received meanwhile, on another thread.
  virtual void Receive(grpc::ByteBuffer message, int64_t number) = 0;

  void OnRead(bool ok);
  void OnWritten(int64_t bytes, bool ok);
  // Starts whichever of a write, a read and the end is due.
  void Advance() ABSL_UNLOCK_FUNCTION(mutex_);

  Engine& engine_;
  AccessControl& access_;
  RequestLog& log_;
  const std::shared_ptr<StreamCall> call_;
  const Rules rules_;
  Metrics::Method& method_;
  const std::string id_;
  grpc::ByteBuffer incoming_;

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
