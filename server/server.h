// The whole server: an engine, with gRPC on one port and metrics on another.

#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/engine.h"

namespace fuseline {

struct ServerOptions {
  // HOST:PORT or unix:PATH, or several with commas between. Port 0 takes any free one.
  std::string listen = "127.0.0.1:8001";
  std::string metrics = "127.0.0.1:8002";
  bool shared_memory = false;  // For local clients of the Open Inference Protocol.
  EngineOptions engine;
};

// Serves from Start until it is destroyed; the destructor first answers the calls in progress.
class Server {
 public:
  // Returns once every model is ready or has failed. Until then the server is live but not ready.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);
  virtual ~Server() = default;

  // As in the options, with the ports that were bound.
  virtual std::string address() const = 0;
  virtual std::string metrics_address() const = 0;
};

}  // namespace fuseline
