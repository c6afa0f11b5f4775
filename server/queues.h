// gRPC's completion queues, which all calls arrive on. Its callback interface passes each
// call between threads more often, and those threads nap for 100 ms after each idle second.

#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/types/span.h"
#include "grpcpp/completion_queue.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/byte_buffer.h"
#include "proto/calls_in_flight.h"
#include "worker/job.h"

namespace fuseline {

// What follows an operation of gRPC's. It runs once, on a thread of the operation's queue.
using Sequel = absl::AnyInvocable<void(bool ok)>;

inline Sequel* Then(Sequel sequel) { return new Sequel(std::move(sequel)); }

// A call, with the object that it is answered through.
template <typename Responder>
struct Exchange {
  CallsInFlight::Share share;
  grpc::ServerContext context;
  Responder responder{&context};
  grpc::ByteBuffer request;  // Of a unary call.
  std::atomic<bool> cancelled = false;

  Patience patience() const { return {absl::FromChrono(context.deadline()), &cancelled}; }
};

class Queues {
 public:
  explicit Queues(grpc::ServerBuilder& builder);
  // Only once the server has shut down, and its calls have ended.
  ~Queues();

  // Only once the server has started.
  void Start();

  absl::Span<const std::unique_ptr<grpc::ServerCompletionQueue>> all() const { return queues_; }

 private:
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues_;
  std::vector<std::jthread> threads_;
};

}  // namespace fuseline
