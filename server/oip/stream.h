// One ModelStreamInfer call.

#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/synchronization/mutex.h"
#include "server/oip/infer.h"
#include "server/stream.h"

namespace fuseline::oip {

// Requests run concurrently, so they batch, and are answered in the order of their arrival. One
// that fails is answered with an error message and leaves the stream open, unless the client sent
// the header `triton_grpc_error: true`.
class InferStream final : public Stream {
 public:
  InferStream(Setting setting, const Regions* regions);

 private:
  struct Ended {
    absl::Status status;
    absl::Cord message;
  };

  void Receive(grpc::ByteBuffer message, int64_t number) override;
  void SendInTurn(int64_t number, Ended ended);

  const Regions* const regions_;
  const bool errors_end_stream_;

  absl::Mutex order_mutex_;
  std::map<int64_t, Ended> early_ ABSL_GUARDED_BY(order_mutex_);
  int64_t next_ ABSL_GUARDED_BY(order_mutex_) = 0;
  bool muted_ ABSL_GUARDED_BY(order_mutex_) = false;  // Remaining answers are dropped.
};

}  // namespace fuseline::oip
