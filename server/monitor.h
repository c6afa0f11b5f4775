// The plain HTTP port, for Prometheus and for probes: /metrics, /livez and /readyz.

#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/engine.h"

namespace fuseline {

// Serves on threads of its own until it is destroyed.
class Monitor {
 public:
  static absl::StatusOr<std::unique_ptr<Monitor>> Start(const std::string& address, Engine& engine);
  virtual ~Monitor() = default;

  // With the port that was bound.
  virtual std::string address() const = 0;
};

}  // namespace fuseline
