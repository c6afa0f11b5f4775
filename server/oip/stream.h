// One ModelStreamInfer call.

#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/server_callback.h"
#include "inference/inference.pb.h"
#include "server/engine.h"

namespace fuseline::oip {

// Requests run concurrently, so they batch, and are answered in the order of their arrival. One
// that fails is answered with an error message and leaves the stream open, unless the client sent
// the header `triton_grpc_error: true`. Thread-safe.
class Stream final : public grpc::ServerBidiReactor<inference::ModelInferRequest,
                                                    inference::ModelStreamInferResponse> {
 public:
  // The stream keeps itself alive until gRPC is done with it.
  static std::shared_ptr<Stream> Start(Engine& engine, const grpc::CallbackServerContext& context);

  // Takes no more requests, answers those that it has, and ends with `verdict`.
  void Close(absl::Status verdict);

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnDone() override;

  Stream(Engine& engine, const grpc::CallbackServerContext& context);  // For Start.

 private:
  struct Exchange {
    inference::ModelInferRequest request;
    inference::ModelStreamInferResponse response;
    std::optional<absl::Status> status;  // Once it is answered.
  };

  void Answer(Exchange& exchange, absl::Status status);
  // Starts whichever of a write, a read and the end is due.
  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Engine& engine_;
  const absl::Time deadline_;
  const bool errors_end_stream_;
  std::shared_ptr<Stream> self_;
  inference::ModelInferRequest incoming_;

  absl::Mutex mutex_;
  std::deque<Exchange> exchanges_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> verdict_ ABSL_GUARDED_BY(mutex_);  // Once it is closing.
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool muted_ ABSL_GUARDED_BY(mutex_) = false;  // Remaining answers are dropped.
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace fuseline::oip
