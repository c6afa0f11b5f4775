// fuseline-server: serves until SIGINT or SIGTERM.

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_cat.h"
#include "proto/transport.h"
#include "server/server.h"
#include "worker/compiler.h"

namespace fuseline {
namespace {

// Each choice is PRECISION or NAME=PRECISION.
void SetPrecisions(const std::vector<std::string>& choices, ModelOptions& models) {
  const std::map<std::string, Precision> precisions = {
      {"own", Precision::kOwn}, {"f16", Precision::kF16}, {"tf32", Precision::kTf32}};
  for (const std::string& choice : choices) {
    const size_t equals = choice.rfind('=');
    const bool named = equals != std::string::npos;
    const std::string word = named ? choice.substr(equals + 1) : choice;
    if (!precisions.contains(word)) {
      throw CLI::ValidationError("--precision", "the precisions are own, f16 and tf32");
    }
    (named ? models.precision_by_name[choice.substr(0, equals)] : models.precision) =
        precisions.at(word);
  }
}

void AddFlags(CLI::App& app, ServerOptions& options) {
  DeviceOptions& devices = options.engine.devices;
  ModelOptions& models = options.engine.models;
  app.set_version_flag("--version", FUSELINE_VERSION);
  app.option_defaults()->always_capture_default()->take_last();
  app.add_option("--listen", options.listen, "Where to serve gRPC")
      ->type_name("HOST:PORT|unix:PATH,...");
  app.add_option("--metrics", options.metrics, "Where to serve /metrics")->type_name("HOST:PORT");
  CLI::Option* folder =
      app.add_option("--models", models.folder, "The folder of models to serve")->type_name("DIR");
  app.add_option_function<std::vector<std::string>>(
         "--precision", [&](const auto& choices) { SetPrecisions(choices, models); },
         "What ONNX models compute in: all, or the one that is named; repeatable")
      ->type_name("[NAME=]own|f16|tf32")
      ->take_all()
      ->needs(folder);
  app.add_option("--devices", devices.devices, "auto is every GPU, or else the CPU")
      ->type_name("auto|gpu|cpu|0,1,...");
  app.add_flag("--shared-memory", options.shared_memory,
               "Let local clients pass tensors in system shared memory");
  SchedulerOptions& scheduler = options.engine.scheduler;
  app.add_option("--max-batch", scheduler.max_batch_jobs,
                 "The most requests in a batch; 1 turns batching off")
      ->check(CLI::Range(1, 4096).description(""));
  app.add_option_function<double>(
         "--max-batch-time",
         [&](double seconds) { scheduler.max_batch_time = absl::Seconds(seconds); },
         "How long a batch of several requests should take at most")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.0, 1e6).description(""))
      ->default_str(absl::StrCat(absl::ToDoubleSeconds(scheduler.max_batch_time)));
  app.add_option("--compilers", devices.compilers,
                 "The most processes that compile for each device; with 0 the server itself does")
      ->check(CLI::Range(0, 256).description(""));
  app.add_option("--kernel-cache", devices.kernel_cache, "Where compiled kernels are kept")
      ->type_name("DIR");
  app.add_option_function<std::string>(
         "--main-loop", [&](const std::string& name) { devices.main_loop = MainLoopNamed(name); },
         "Kernels to run instead of each device's best")
      ->check(CLI::IsMember(kMainLoopNames));
}

int Serve(const ServerOptions& options) {
  // Blocked before any thread starts, so that all inherit it and only sigwait sees these.
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGINT);
  sigaddset(&stop, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);

  const absl::StatusOr<std::unique_ptr<Server>> server = Server::Start(options);
  if (!server.ok()) {
    std::cerr << "fuseline-server: " << server.status().message() << '\n';
    return 1;
  }
  std::cout << "listening on " << (*server)->address() << ", metrics on "
            << (*server)->metrics_address() << '\n'
            << std::flush;
  int signal = 0;
  return sigwait(&stop, &signal);
}

}  // namespace
}  // namespace fuseline

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): CLI11_PARSE catches.
  fuseline::TuneProcess();
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  fuseline::ServerOptions options;
  CLI::App app("Runs models, graphs and tensor operations on OpenCL devices, over gRPC.");
  fuseline::AddFlags(app, options);
  // The server starts copies of itself to compile. This path outlasts a replaced or deleted file.
  options.engine.devices.compiler = {"/proc/self/exe", "--compiler"};
  const CLI::Option* compiler = app.add_flag("--compiler")->group("");
  CLI11_PARSE(app, argc, argv);
  if (*compiler) return fuseline::ServeCompiles(options.engine.devices).ok() ? 0 : 1;
  return fuseline::Serve(options);
}
