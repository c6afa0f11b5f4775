#include "client/client.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <iterator>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "client/connection.h"
#include "proto/status_codec.h"

namespace fuseline {
namespace {

constexpr std::string_view kRegisterGraph = "RegisterGraph";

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
  Impl(const std::string& target, ClientOptions options) : timeout_(options.timeout) {
    std::generate_n(std::back_inserter(connections_), std::max(options.connections, 1),
                    [&] { return Connection(target); });
  }

  ~Impl() {
    const absl::MutexLock lock(mutex_);
    mutex_.Await(absl::Condition(this, &Impl::Idle));
  }

  // `graph_id` names the graph that the request needs, if any.
  template <typename Response>
  void Start(std::string_view method, absl::StatusOr<grpc::ByteBuffer> request,
             const std::string& graph_id, ResponseCallback<Response> done) {
    CountCalls(+1);
    ResponseCallback<Response> finish = [this, done = std::move(done)](auto result) mutable {
      std::exchange(done, nullptr)(std::move(result));
      CountCalls(-1);
    };
    if (!request.ok()) return finish(request.status());

    const Connection& connection = connections_[turn_++ % connections_.size()];
    const Rpc call{method, *std::move(request), absl::Now() + timeout_};
    connection.Start<Response>(
        call, [this, &connection, call, graph_id, finish = std::move(finish)](auto result) mutable {
          const std::optional<grpc::ByteBuffer> registration =
              absl::IsNotFound(result.status()) ? Recall(graph_id) : std::nullopt;
          if (!registration) return finish(std::move(result));
          RegisterAndRepeat(connection, *registration, call, std::move(finish));
        });
  }

  template <typename Response>
  absl::StatusOr<Response> Await(std::string_view method, absl::StatusOr<grpc::ByteBuffer> request,
                                 const std::string& graph_id = "") {
    std::promise<absl::StatusOr<Response>> promise;
    auto future = promise.get_future();
    Start<Response>(method, std::move(request), graph_id,
                    [promise = std::move(promise)](auto result) mutable {
                      promise.set_value(std::move(result));
                    });
    return future.get();
  }

  void Remember(const std::string& graph_id, const grpc::ByteBuffer& registration) {
    const absl::MutexLock lock(mutex_);
    registrations_.try_emplace(graph_id, registration);
  }

 private:
  // Both calls stay on the connection that failed: behind a balancer, it leads to the replica that
  // lacks the graph.
  template <typename Response>
  static void RegisterAndRepeat(const Connection& connection, const grpc::ByteBuffer& registration,
                                const Rpc& call, ResponseCallback<Response> done) {
    connection.Start<v1::RegisterGraphResponse>(
        {kRegisterGraph, registration, call.deadline},
        [&connection, call, done = std::move(done)](const auto& registered) mutable {
          if (!registered.ok()) return done(registered.status());
          connection.Start<Response>(call, std::move(done));
        });
  }

  std::optional<grpc::ByteBuffer> Recall(const std::string& graph_id) {
    const absl::MutexLock lock(mutex_);
    const auto found = registrations_.find(graph_id);
    if (found == registrations_.end()) return std::nullopt;
    return found->second;
  }

  bool Idle() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return calls_ == 0; }

  void CountCalls(int change) {
    const absl::MutexLock lock(mutex_);
    calls_ += change;
  }

  const absl::Duration timeout_;
  std::vector<Connection> connections_;
  std::atomic<size_t> turn_ = 0;

  absl::Mutex mutex_;
  int calls_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_map<std::string, grpc::ByteBuffer> registrations_ ABSL_GUARDED_BY(mutex_);
};

Client::Client(const std::string& target, ClientOptions options)
    : impl_(std::make_unique<Impl>(target, options)) {}

Client::~Client() = default;

absl::StatusOr<v1::ExecuteResponse> Client::Execute(const v1::ExecuteRequest& request) {
  return impl_->Await<v1::ExecuteResponse>("Execute", Serialize(request), request.graph_id());
}

void Client::ExecuteAsync(const v1::ExecuteRequest& request, ExecuteCallback done) {
  impl_->Start("Execute", Serialize(request), request.graph_id(), std::move(done));
}

absl::StatusOr<v1::ValidateResponse> Client::Validate(const v1::ExecuteRequest& request) {
  return impl_->Await<v1::ValidateResponse>("Validate", Serialize(request), request.graph_id());
}

absl::StatusOr<v1::ExplainResponse> Client::Explain(const v1::ExecuteRequest& request) {
  return impl_->Await<v1::ExplainResponse>("Explain", Serialize(request), request.graph_id());
}

absl::StatusOr<std::string> Client::RegisterGraph(const v1::Graph& graph) {
  v1::RegisterGraphRequest request;
  *request.mutable_graph() = graph;
  ASSIGN_OR_RETURN(const grpc::ByteBuffer registration, Serialize(request));
  ASSIGN_OR_RETURN(const v1::RegisterGraphResponse response,
                   impl_->Await<v1::RegisterGraphResponse>(kRegisterGraph, registration));
  impl_->Remember(response.graph_id(), registration);
  return response.graph_id();
}

absl::StatusOr<v1::ListDevicesResponse> Client::ListDevices() {
  return impl_->Await<v1::ListDevicesResponse>("ListDevices", Serialize(v1::ListDevicesRequest()));
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels() {
  return impl_->Await<v1::ListModelsResponse>("ListModels", Serialize(v1::ListModelsRequest()));
}

}  // namespace fuseline
