// The `bench` command, which docs/load-testing.md describes.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/load/study.h"
#include "client/tool/request.h"
#include "fuseline/client.h"

namespace fuseline {

struct BenchArguments {
  int attempts = 1;
  bool open_inference = false;
  bool shared_memory = false;
  v1::Priority priority = v1::NORMAL;

  // What all runs have in common.
  LoadOptions load;
  // There is a run for each rate, or without any, for each concurrency.
  std::vector<double> concurrencies = {16};
  std::vector<double> rates;
  bool search = false;
  // By default, as many as memory allows.
  std::optional<int> max_in_flight;
  LoadLimits limits;

  // Against the first answer, unless there are files.
  bool check = false;
  std::vector<std::string> expected_files;
  std::optional<double> tolerance;

  // Each is empty, a path, or "-" for standard output.
  std::string json_file;
  std::string csv_file;
  std::string html_file;
};

// Fails, after it has written its reports, if a limit was missed.
absl::Status BenchCommand(const std::string& server, const ClientOptions& client_options,
                          const RequestArguments& request, const BenchArguments& arguments);

}  // namespace fuseline
