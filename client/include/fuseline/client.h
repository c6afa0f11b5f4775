// The C++ client of a Fuseline server.

#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "fuseline/credentials.h"
#include "fuseline/v1/service.pb.h"

namespace fuseline {

struct ClientOptions {
  // How long a call may take before it fails with DEADLINE_EXCEEDED.
  absl::Duration timeout = absl::InfiniteDuration();
  // Calls are spread over this many connections, because one saturates long before a server does.
  int connections = 4;
  // Whether small requests share streams. Behind a proxy that balances calls, and not connections,
  // turn this off: a stream stays with one replica for seconds at a time.
  bool stream = true;
  // How often a call is made, from 1 to 5, while no server answers it or it is UNAVAILABLE. Each
  // attempt goes to the next replica.
  int attempts = 5;
  Credentials credentials;
};

// Why a call failed with INVALID_ARGUMENT, or nothing for any other status.
std::optional<v1::ValidationFailure> ValidationFailureOf(const absl::Status& status);

// Calls a server, or its replicas in turn. service.proto describes each call and its errors.
// Messages may be as large as protobuf allows, 2 GiB.
//
// Thread-safe.
class Client {
 public:
  using ExecuteCallback = absl::AnyInvocable<void(absl::StatusOr<v1::ExecuteResponse>)>;

  // `target` is HOST:PORT, where each address of the host is a replica, or any other gRPC name,
  // such as ipv4:10.0.0.1:8001,10.0.0.2:8001 or unix:PATH. Connects at the first call.
  explicit Client(const std::string& target, const ClientOptions& options = {});

  // Waits until every callback has returned, so it must not run inside one.
  ~Client();

  absl::StatusOr<v1::ExecuteResponse> Execute(const v1::ExecuteRequest& request);

  // Returns at once and keeps no reference to `request`. `done` runs once, usually on one of gRPC's
  // threads; it may start further asynchronous calls, but should not block.
  void ExecuteAsync(const v1::ExecuteRequest& request, ExecuteCallback done);

  absl::StatusOr<v1::ValidateResponse> Validate(const v1::ExecuteRequest& request);
  absl::StatusOr<v1::ExplainResponse> Explain(const v1::ExecuteRequest& request);

  // Returns the graph's id. The client keeps a copy of the graph for as long as it lives: when a
  // server does not know the id, having restarted or dropped the graph, the client repeats the call
  // with the graph.
  absl::StatusOr<std::string> RegisterGraph(const v1::Graph& graph);

  absl::StatusOr<v1::ListDevicesResponse> ListDevices();
  absl::StatusOr<v1::ListModelsResponse> ListModels();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace fuseline
