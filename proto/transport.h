// The gRPC settings that the server and its clients share.

#pragma once

#include "grpcpp/server_builder.h"
#include "grpcpp/support/channel_arguments.h"

namespace fuseline {

// On an ExecuteStream. The server decodes a message on one thread.
inline constexpr int kMaxCallsInMessage = 256;

// The header of each unary answer that is OK. A call that has it and still fails was cut off on its
// way, and gRPC will not repeat it.
inline constexpr const char* kAnswerHeader = "fuseline-ok";

// For a program that does little but make or serve calls. It sets environment variables that are
// not set already, so call it first in main.
void TuneProcess();

// A tuned process must call this too, once threads may start. Its poller leaves a thread behind
// that crashes if gRPC shuts down, as gRPC otherwise does with its last server or channel.
void KeepGrpcUntilExit();

// For a channel with a connection of its own.
grpc::ChannelArguments ClientArguments();

void Configure(grpc::ServerBuilder& builder);

}  // namespace fuseline
