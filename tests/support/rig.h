// The server's own parts in the test's process, for what a caller cannot see or arrange.

#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "fuseline/v1/service.pb.h"
#include "graph/graph.h"
#include "tests/support/server_process.h"

namespace fuseline::test {

// All methods treat a graph's constants as registered. Thread-safe.
class Rig {
 public:
  virtual ~Rig() = default;

  // Runs in an arena that starts as NaN, with unused bytes after each tensor, and fails if a kernel
  // changed any of those.
  virtual absl::StatusOr<v1::ExecuteResponse> RunGuarded(const v1::ExecuteRequest& request) = 0;

  // The same for operators that no request can name. The graph has one output, which is returned.
  struct Run {
    Tensor output;
    std::vector<std::string> kernels;
  };
  virtual absl::StatusOr<Run> RunGuarded(const Graph& graph, absl::Span<const Tensor> inputs) = 0;

  // Queues every request before the worker may take any, so those that can share a batch do.
  virtual std::vector<absl::StatusOr<v1::ExecuteResponse>> RunTogether(
      absl::Span<const v1::ExecuteRequest> requests) = 0;
};

// On the default device. Thread-safe.
Rig& SharedRig(ForcedLoop loop = {});

// The default device's best main loop, and each other that it can run as a GPU would.
std::vector<ForcedLoop> LoopsToTest();

}  // namespace fuseline::test
