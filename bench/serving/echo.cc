// fuseline-echo: the least that a gRPC server can do, with fuseline-server's settings and
// allocator. It answers every call, unread, with one ExecuteResponse, until it is killed.

#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "fuseline/v1/service.grpc.pb.h"
#include "grpcpp/server.h"
#include "proto/transport.h"
#include "proto/wire.h"

namespace fuseline {
namespace {

using Api = v1::Fuseline;
using Queued = Api::WithRawMethod_Execute<Api::Service>;

class WithCallbacks final : public Api::WithRawCallbackMethod_Execute<Api::Service> {
 public:
  explicit WithCallbacks(const grpc::ByteBuffer& reply) : reply_(reply) {}

  grpc::ServerUnaryReactor* Execute(grpc::CallbackServerContext* context,
                                    const grpc::ByteBuffer* /*request*/,
                                    grpc::ByteBuffer* response) override {
    *response = reply_;
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

 private:
  grpc::ByteBuffer reply_;
};

void Poll(Queued& service, grpc::ServerCompletionQueue& queue, const grpc::ByteBuffer& reply) {
  struct Call {
    grpc::ServerContext context;
    grpc::ByteBuffer request;
    grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> writer{&context};
    bool answered = false;
  };
  const auto await_call = [&] {
    auto* call = new Call;
    service.RequestExecute(&call->context, &call->request, &call->writer, &queue, &queue, call);
  };
  for (int i = 0; i < 256; ++i) await_call();
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
    auto* call = static_cast<Call*>(tag);
    if (ok && !std::exchange(call->answered, true)) {
      call->writer.Finish(reply, grpc::Status::OK, call);
      await_call();
    } else {
      delete call;
    }
  }
}

grpc::ByteBuffer ReplyOf(int64_t bytes) {
  v1::ExecuteResponse response;
  v1::Tensor& output = *response.add_outputs();
  output.set_dtype(v1::U8);
  output.add_shape(bytes);
  output.mutable_data()->resize(bytes);
  return ToByteBuffer(absl::Cord(response.SerializeAsString()));
}

}  // namespace
}  // namespace fuseline

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): CLI11_PARSE catches.
  fuseline::TuneProcess();
  fuseline::KeepGrpcUntilExit();
  int64_t bytes = 64;
  int queue_count = 0;
  CLI::App app("Answers Execute calls on loopback, as fast as gRPC can.");
  app.add_option("--reply-bytes", bytes, "The size of the output");
  app.add_option("--queues", queue_count,
                 "Completion queues, each with a thread; none for callbacks");
  CLI11_PARSE(app, argc, argv);

  const grpc::ByteBuffer reply = fuseline::ReplyOf(bytes);
  fuseline::Queued queued;
  fuseline::WithCallbacks with_callbacks(reply);
  grpc::ServerBuilder builder;
  fuseline::Configure(builder);
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(queue_count > 0 ? static_cast<grpc::Service*>(&queued) : &with_callbacks);
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues(queue_count);
  for (auto& queue : queues) queue = builder.AddCompletionQueue();
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  std::vector<std::jthread> threads;
  threads.reserve(queues.size());
  for (auto& queue : queues) threads.emplace_back([&] { fuseline::Poll(queued, *queue, reply); });
  std::cout << "listening on 127.0.0.1:" << port << '\n' << std::flush;
  server->Wait();
}
