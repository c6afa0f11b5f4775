// fuseline-server: serves until SIGINT or SIGTERM.

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>
#include <string>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "server/server.h"

namespace fuseline {
namespace {

void AddFlags(CLI::App& app, ServerOptions& options) {
  DeviceOptions& devices = options.engine.devices;
  app.set_version_flag("--version", FUSELINE_VERSION);
  app.option_defaults()->always_capture_default()->take_last();
  app.add_option("--listen", options.listen, "Where to serve gRPC")->type_name("HOST:PORT");
  app.add_option("--metrics", options.metrics, "Where to serve /metrics")->type_name("HOST:PORT");
  app.add_option("--devices", devices.devices, "auto is every GPU, or else the CPU")
      ->type_name("auto|gpu|cpu|0,1,...");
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
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  fuseline::ServerOptions options;
  CLI::App app("Runs tensor operations and graphs on OpenCL devices, over gRPC.");
  fuseline::AddFlags(app, options);
  CLI11_PARSE(app, argc, argv);
  return fuseline::Serve(options);
}
