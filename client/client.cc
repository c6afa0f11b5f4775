#include "fuseline/client.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "client/connection.h"
#include "client/kept_graphs.h"
#include "grpcpp/impl/proto_utils.h"
#include "proto/calls_in_flight.h"
#include "proto/status_codec.h"

namespace fuseline {
namespace {

constexpr std::string_view kExecute = "Execute";

// A larger request gains little from a stream, and would hold up the others there.
constexpr size_t kMostStreamedBytes = 32 << 10;

// A thread's requests take one stream for a while, so that they can share a message, and different
// threads mostly take different ones.
size_t Train() {
  constexpr size_t kLength = 256;
  thread_local size_t sent = absl::HashOf(std::this_thread::get_id());
  return sent++ / kLength;
}

template <typename Response, typename Start>
absl::StatusOr<Response> Blocking(Start start) {
  std::promise<absl::StatusOr<Response>> promise;
  auto future = promise.get_future();
  start([promise = std::move(promise)](absl::StatusOr<Response> result) mutable {
    promise.set_value(std::move(result));
  });
  return future.get();
}

template <typename Request>
absl::StatusOr<grpc::ByteBuffer> Serialize(const Request& request) {
  grpc::ByteBuffer bytes;
  bool owned = false;
  RETURN_IF_ERROR(
      FromGrpcStatus(grpc::SerializationTraits<Request>::Serialize(request, &bytes, &owned)))
          .SetPrepend()
      << "cannot send a request of " << request.ByteSizeLong() << " bytes (the limit is 2 GiB): ";
  return bytes;
}

}  // namespace

class Client::Impl {
 public:
  Impl(const std::string& target, const ClientOptions& options) : options_(options) {
    for (int i = 0; i < std::max(options.connections, 1); ++i) {
      connections_.emplace_back(Channel(target, options), options.timeout);
    }
  }

  ~Impl() { calls_.Await(); }

  void Execute(const v1::ExecuteRequest& request, ExecuteCallback done) {
    if (!options_.stream || request.ByteSizeLong() > kMostStreamedBytes) {
      Start(kExecute, Serialize(request), request.graph_id(), std::move(done));
      return;
    }
    const auto bytes = std::make_shared<const std::string>(request.SerializeAsString());
    Connection& connection = connections_[Train() % connections_.size()];
    connection.Stream(bytes, [this, &connection, bytes, id = request.graph_id(),
                              deadline = Deadline(), done = Counted(std::move(done))](
                                 absl::StatusOr<v1::ExecuteResponse> result) mutable {
      const bool again = absl::IsUnavailable(result.status()) && options_.attempts > 1;
      if (!again && !absl::IsNotFound(result.status())) {
        done(std::move(result));
        return;
      }
      const grpc::Slice slice(*bytes);
      const Rpc call = {kExecute, {&slice, 1}, deadline};
      if (again) {  // gRPC repeats only calls of their own.
        Send(connection, call, id, std::move(done));
      } else {
        SendWithGraph(connection, call, id, result.status(), std::move(done));
      }
    });
  }

  // `graph_id` names the graph that the request needs, if any.
  template <typename Response>
  void Start(std::string_view method, absl::StatusOr<grpc::ByteBuffer> request,
             const std::string& graph_id, ResponseCallback<Response> done) {
    done = Counted(std::move(done));
    if (!request.ok()) {
      done(request.status());
      return;
    }
    Send(connections_[turn_++ % connections_.size()],
         {method, graphs_.Before(graph_id, *request).value_or(*request), Deadline()}, graph_id,
         std::move(done));
  }

  template <typename Response>
  absl::StatusOr<Response> Await(std::string_view method, absl::StatusOr<grpc::ByteBuffer> request,
                                 const std::string& graph_id = "") {
    return Blocking<Response>([&](ResponseCallback<Response> done) {
      Start(method, std::move(request), graph_id, std::move(done));
    });
  }

  KeptGraphs& graphs() { return graphs_; }

 private:
  absl::Time Deadline() const { return absl::Now() + options_.timeout; }

  template <typename Response>
  ResponseCallback<Response> Counted(ResponseCallback<Response> done) {
    return [open = calls_.Join(), done = std::move(done)](absl::StatusOr<Response> result) mutable {
      std::exchange(done, nullptr)(std::move(result));
      open.reset();
    };
  }

  template <typename Response>
  void Send(const Connection& connection, const Rpc& call, const std::string& graph_id,
            ResponseCallback<Response> done) {
    connection.Start(call, [this, &connection, kept = graph_id.empty() ? Rpc() : call, graph_id,
                            done = std::move(done)](const auto& reply) mutable {
      absl::IsNotFound(reply.status())
          ? this->SendWithGraph(connection, kept, graph_id, reply.status(), std::move(done))
          : done(Parse<Response>(reply));
    });
  }

  // Repeats a call whose graph a server did not find, if the client has it.
  template <typename Response>
  void SendWithGraph(const Connection& connection, const Rpc& call, const std::string& graph_id,
                     const absl::Status& not_found, ResponseCallback<Response> done) {
    const std::optional<grpc::ByteBuffer> request = graphs_.AfterMiss(graph_id, call.request);
    if (!request) {
      done(not_found);
      return;
    }
    connection.Start(
        {call.method, *request, call.deadline},
        [done = std::move(done)](const auto& reply) mutable { done(Parse<Response>(reply)); });
  }

  const ClientOptions options_;
  std::deque<Connection> connections_;
  std::atomic<size_t> turn_ = 0;

  CallsInFlight calls_;
  KeptGraphs graphs_;
};

std::optional<v1::ValidationFailure> ValidationFailureOf(const absl::Status& status) {
  const v1::StatusDetails details = ToDetails(status);
  v1::ValidationFailure failure;
  if (details.details().empty() || !details.details(0).UnpackTo(&failure)) return std::nullopt;
  return failure;
}

Client::Client(const std::string& target, const ClientOptions& options)
    : impl_(std::make_unique<Impl>(target, options)) {}

Client::~Client() = default;

absl::StatusOr<v1::ExecuteResponse> Client::Execute(const v1::ExecuteRequest& request) {
  return Blocking<v1::ExecuteResponse>(
      [&](ExecuteCallback done) { impl_->Execute(request, std::move(done)); });
}

void Client::ExecuteAsync(const v1::ExecuteRequest& request, ExecuteCallback done) {
  impl_->Execute(request, std::move(done));
}

absl::StatusOr<v1::ValidateResponse> Client::Validate(const v1::ExecuteRequest& request) {
  return impl_->Await<v1::ValidateResponse>("Validate", Serialize(request), request.graph_id());
}

absl::StatusOr<v1::ExplainResponse> Client::Explain(const v1::ExecuteRequest& request) {
  return impl_->Await<v1::ExplainResponse>("Explain", Serialize(request), request.graph_id());
}

absl::StatusOr<std::string> Client::RegisterGraph(const v1::Graph& graph) {
  const absl::Cord bytes = graph.SerializeAsCord();
  if (bytes.empty() && graph.ByteSizeLong() > 0) return Serialize(graph).status();
  absl::Cord registration;
  AppendField(v1::RegisterGraphRequest::kGraphFieldNumber, bytes, registration);
  ASSIGN_OR_RETURN(
      const v1::RegisterGraphResponse response,
      impl_->Await<v1::RegisterGraphResponse>("RegisterGraph", ToByteBuffer(registration)));
  impl_->graphs().Add(response.graph_id(), bytes);
  return response.graph_id();
}

absl::StatusOr<v1::ListDevicesResponse> Client::ListDevices() {
  return impl_->Await<v1::ListDevicesResponse>("ListDevices", Serialize(v1::ListDevicesRequest()));
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels() {
  return impl_->Await<v1::ListModelsResponse>("ListModels", Serialize(v1::ListModelsRequest()));
}

}  // namespace fuseline
