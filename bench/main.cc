// fuseline-bench: times the product's own plans on the default device. compare.py drives it.
//
// Each line of input is a trial (see trial.h), and each line of output is the JSON result of one.

#include <future>
#include <iostream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <CLI/CLI.hpp>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "bench/subject.h"
#include "bench/trial.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/util/json_util.h"

namespace fuseline::bench {
namespace {

using Fields = google::protobuf::Map<std::string, google::protobuf::Value>;
using Prepared = absl::StatusOr<std::unique_ptr<Subject>>;

struct Options {
  DeviceOptions devices;
  bool check = true;
  bool time = true;
  bool profile = false;
};

Prepared Prepare(const std::string& line, bool check, Device& device, PlanLoader& loader) {
  ASSIGN_OR_RETURN(const auto trial, Trial::From(line));
  ASSIGN_OR_RETURN(auto subject, Subject::Load(trial->call(), device, loader));
  v1::ExecuteResponse response = subject->RunOnce(trial->call());
  RETURN_IF_ERROR(trial->Write(response));
  RETURN_IF_ERROR(check ? trial->Check(std::move(response)) : absl::OkStatus());
  return subject;
}

void Profile(Subject& subject, google::protobuf::ListValue& launches) {
  for (size_t i = 0; const double seconds : subject.SecondsPerLaunch()) {
    Fields& fields = *launches.add_values()->mutable_struct_value()->mutable_fields();
    fields["kernel"].set_string_value(subject.plan().launches[i].kernel);
    fields["detail"].set_string_value(subject.plan().launches[i].detail);
    fields["nodes"].set_string_value(subject.nodes(i++));
    fields["seconds"].set_number_value(seconds);
  }
}

absl::Status Measure(Prepared prepared, const Options& options, Fields& fields) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Subject> subject, std::move(prepared));
  fields["copies"].set_number_value(static_cast<double>(subject->copies()));
  fields["kernels"].set_string_value(
      absl::StrJoin(subject->plan().launches, " + ", [](std::string* out, const Launch& launch) {
        absl::StrAppend(out, launch.kernel, " (", launch.detail, ")");
      }));
  if (options.time) fields["seconds"].set_number_value(subject->SecondsPerRun());
  if (options.profile) Profile(*subject, *fields["launches"].mutable_list_value());
  return absl::OkStatus();
}

absl::Status Run(const Options& options) {
  ASSIGN_OR_RETURN(const auto devices, OpenDevices(options.devices));
  Device& device = *devices[0];
  PlanLoader loader(device);

  // Preparing takes far longer than running, so it goes side by side, and ends before any timing.
  std::vector<std::future<Prepared>> prepared;
  for (std::string line; std::getline(std::cin, line);) {
    prepared.push_back(std::async(std::launch::async, [&, line] {
      return Guarded([&] { return Prepare(line, options.check, device, loader); });
    }));
  }
  for (const auto& future : prepared) future.wait();

  for (auto& future : prepared) {
    google::protobuf::Struct result;
    Fields& fields = *result.mutable_fields();
    fields["device"].set_string_value(device.info.name);
    fields["driver"].set_string_value(device.info.driver);
    fields["gpu"].set_bool_value(device.info.is_gpu);
    const absl::Status status = Guarded([&] { return Measure(future.get(), options, fields); });
    if (!status.ok()) fields["error"].set_string_value(status.message());
    std::string json;
    RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(result, &json));
    std::cout << json << '\n' << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace fuseline::bench

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): CLI11_PARSE catches.
  fuseline::bench::Options options;
  CLI::App app("Times plans on the default device. bench/trial.h describes the input.");
  app.add_option_function<std::string>(
         "--main-loop",
         [&](const std::string& name) {
           options.devices.main_loop = fuseline::MainLoopNamed(name);
         },
         "Kernels to run instead of the device's best")
      ->check(CLI::IsMember(fuseline::kMainLoopNames));
  app.add_flag("!--no-check", options.check, "Do not hold graphs to the reference");
  app.add_flag("!--no-time", options.time, "Only compile, run once and check");
  app.add_flag("--profile", options.profile, "Also give each launch's time on the device");
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = fuseline::bench::Run(options);
  if (!status.ok()) std::cerr << "fuseline-bench: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
