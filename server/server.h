// The whole server: an engine, with gRPC on one port, and metrics and probes on another.

#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/access.h"
#include "server/engine.h"
#include "server/responder.h"

namespace fuseline {

struct ServerOptions {
  // HOST:PORT or unix:PATH, or several with commas between. Port 0 takes any free one.
  std::string listen = "127.0.0.1:8001";
  std::string metrics = "127.0.0.1:8002";
  bool shared_memory = false;  // For local clients of the Open Inference Protocol.
  int max_connections = 4096;  // For each address.
  int max_calls_per_connection = 16384;
  // Clients then connect anew, and so find new replicas. Their calls go on.
  absl::Duration max_connection_age = absl::Minutes(5);
  AccessOptions access;
  ResponderOptions responder;
  EngineOptions engine;
};

// Thread-safe.
class Server {
 public:
  // It is then live, but not ready until its engine has loaded the models.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);
  // Drains it, and waits for its devices.
  virtual ~Server() = default;

  // As in the options, with the ports that were bound.
  virtual std::string address() const = 0;
  virtual std::string metrics_address() const = 0;

  virtual Engine& engine() = 0;

  // Takes no more calls, and returns once it has answered those that it took.
  virtual void Drain() = 0;
};

}  // namespace fuseline
