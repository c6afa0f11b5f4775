// The whole server: an engine, with gRPC on one port and metrics on another.

#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/engine.h"

namespace fuseline {

struct ServerOptions {
  std::string listen = "127.0.0.1:8001";  // HOST:PORT. Port 0 takes any free one.
  std::string metrics = "127.0.0.1:8002";
  EngineOptions engine;
};

// Serves from Start until it is destroyed; the destructor first answers the calls in progress.
class Server {
 public:
  // Returns once every model is ready or has failed. Until then the server is live but not ready.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);
  virtual ~Server() = default;

  // HOST:PORT, with the port that was bound.
  virtual std::string address() const = 0;
  virtual std::string metrics_address() const = 0;
};

}  // namespace fuseline
