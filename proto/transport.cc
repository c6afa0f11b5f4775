#include "proto/transport.h"

#include <climits>
#include <cstdlib>

#include "grpc/grpc.h"

namespace fuseline {

void TuneProcess() {
  // gRPC's EventEngine passes each call between threads more often than the poller before it.
  setenv("GRPC_EXPERIMENTS",  // NOLINT(concurrency-mt-unsafe): no other thread exists yet.
         "-event_engine_client,-event_engine_listener,-event_engine_callback_cq", /*replace=*/0);
}

void KeepGrpcUntilExit() { grpc_init(); }

grpc::ChannelArguments ClientArguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // Channels to one target share a single socket unless each has a pool of its own.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's own back-off grows to two minutes, during which a restarted server goes unnoticed.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);  // Likewise a new replica.
  return arguments;
}

void Configure(grpc::ServerBuilder& builder) {
  // Otherwise a second server on this port would start, and silently take half of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(INT_MAX);
}

}  // namespace fuseline
