// fuseline-server: serves until SIGINT or SIGTERM.

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <iostream>
#include <string_view>

#include "absl/log/initialize.h"
#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "proto/transport.h"
#include "server/flags.h"
#include "server/log.h"
#include "server/server.h"
#include "worker/compiler.h"

namespace fuseline {
namespace {

// The server starts copies of itself to compile.
constexpr std::string_view kCompilerFlag = "--compiler";

// Blocks them before any thread starts, so that all inherit that and only sigwait sees them.
sigset_t BlockStopSignals() {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGINT);
  sigaddset(&stop, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  return stop;
}

// The usual soft limit is below --max-connections.
void AllowManyFiles() {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// If the server cannot start, it gives none and raises SIGINT.
void StartAndLoad(const ServerOptions& options, std::promise<std::unique_ptr<Server>>& promise) {
  absl::StatusOr<std::unique_ptr<Server>> started = Server::Start(options);
  if (!started.ok()) {
    LOG(ERROR) << started.status().message();
    promise.set_value(nullptr);
    kill(getpid(), SIGINT);
    return;
  }
  KeepGrpcUntilExit();
  Server& server = **started;
  promise.set_value(*std::move(started));
  server.engine().LoadModels();
  std::cout << "listening on " << server.address() << ", metrics on " << server.metrics_address()
            << '\n'
            << std::flush;
}

template <typename T>
bool IsReady(const std::future<T>& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

// A thread that is stuck in a driver cannot be joined, so the process then ends without unwinding.
void AwaitOrExit(std::future<void>& done, absl::Time deadline,
                 absl::FunctionRef<void()> last_words) {
  if (done.wait_until(absl::ToChronoTime(deadline)) == std::future_status::ready) return;
  LOG(ERROR) << "stopping now, since --shutdown-timeout has passed";
  last_words();
  std::quick_exit(EXIT_FAILURE);
}

void Stop(std::unique_ptr<Server> server, const std::future<void>& loading,
          absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  std::future<void> drained = std::async(std::launch::async, [&] { server->Drain(); });
  AwaitOrExit(drained, deadline, [&] {
    server->engine().GiveUp(ShuttingDown());
    drained.wait_for(std::chrono::seconds(2));
  });
  if (!server->engine().Liveness().ok()) std::quick_exit(EXIT_FAILURE);
  // Nobody waits for the models any more.
  if (!IsReady(loading)) std::quick_exit(EXIT_SUCCESS);
  std::future<void> freed = std::async(std::launch::async, [&] { server.reset(); });
  AwaitOrExit(freed, deadline + absl::Seconds(2), [] {});
}

int Serve(Settings settings) {
  const sigset_t stop = BlockStopSignals();
  std::signal(SIGPIPE, SIG_IGN);  // From a log that nobody reads any more.
  AllowManyFiles();
  RedirectLog(settings.server.responder.log_format, settings.log_level);
  // This path outlasts a replaced or deleted file.
  settings.server.engine.devices.compiler = {"/proc/self/exe", std::string(kCompilerFlag)};
  // On a thread of its own, since a driver may hang in it.
  std::promise<std::unique_ptr<Server>> promise;
  std::future<std::unique_ptr<Server>> started = promise.get_future();
  const std::future<void> loading =
      std::async(std::launch::async, [&] { StartAndLoad(settings.server, promise); });

  int signal = 0;
  sigwait(&stop, &signal);
  if (!IsReady(started)) std::quick_exit(EXIT_SUCCESS);
  std::unique_ptr<Server> server = started.get();
  if (server == nullptr) return EXIT_FAILURE;
  // The last resort, which no lock can hold up.
  alarm(10 + absl::ToInt64Seconds(settings.shutdown_grace + settings.shutdown_timeout));
  LOG(INFO) << "shutting down";
  server->engine().GoUnready();
  // Balancers send calls until they notice. A person at a terminal need not wait for that.
  const timespec grace = absl::ToTimespec(settings.shutdown_grace);
  if (signal == SIGTERM) TEMP_FAILURE_RETRY(sigtimedwait(&stop, nullptr, &grace));
  Stop(std::move(server), loading, settings.shutdown_timeout);
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace fuseline

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only of a misdeclared flag.
  fuseline::TuneProcess();
  absl::InitializeLog();
  if (argc == 3 && argv[1] == fuseline::kCompilerFlag) {
    return fuseline::ServeCompiles(argv[2]).ok() ? EXIT_SUCCESS : EXIT_FAILURE;
  }
  const std::variant<fuseline::Settings, int> parsed = fuseline::ParseSettings(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  return fuseline::Serve(std::get<fuseline::Settings>(parsed));
}
