// From the arguments of `bench` to a driver that is ready to send.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/load/checker.h"
#include "client/load/driver.h"
#include "client/tool/bench.h"

namespace fuseline {

struct Workload {
  std::unique_ptr<Checker> checker;
  std::unique_ptr<Driver> driver;
  // Their types and shapes, in words.
  std::vector<std::string> inputs;
  int64_t input_bytes = 0;
  // For an open loop.
  int max_in_flight = 0;
};

// Fails if a first call on its own does, or gets a wrong answer.
absl::StatusOr<Workload> PrepareWorkload(const std::string& server,
                                         const ClientOptions& client_options,
                                         const RequestArguments& request,
                                         const BenchArguments& arguments);

}  // namespace fuseline
