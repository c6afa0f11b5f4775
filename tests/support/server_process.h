// The real fuseline-server as a child process, and the other files that tests need to find.

#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "fuseline/client.h"
#include "kernels/target.h"

namespace fuseline::test {

// The repository: $FUSELINE_SOURCE_DIR, or else where it was at build time.
std::filesystem::path SourceDir();

// The folder of the running program, and of the others that were built with it.
std::filesystem::path ProgramDir();

// A server on free loopback ports. It is killed when the thread that started it ends, so a test
// that crashes leaves nothing behind.
class ServerProcess {
 public:
  // Returns when the server is ready. Fails if it exits instead. A variable is NAME=VALUE.
  static absl::StatusOr<std::unique_ptr<ServerProcess>> Start(
      const std::vector<std::string>& flags = {}, const std::vector<std::string>& variables = {});

  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  ~ServerProcess() { Stop(); }

  // Sends SIGTERM and waits. Returns the exit status, or 128 plus the signal that ended the server.
  int Stop();

  // The sum of the samples whose name and labels start with "fuseline_" and then `prefix`.
  double Metric(std::string_view prefix) const;
  std::string Scrape() const;

  Client& client() { return *client_; }
  const std::string& address() const { return address_; }
  const std::string& metrics_address() const { return metrics_address_; }
  pid_t pid() const { return pid_; }

 private:
  explicit ServerProcess(pid_t pid) : pid_(pid) {}

  pid_t pid_;
  int exit_status_ = -1;
  std::string address_;
  std::string metrics_address_;
  std::unique_ptr<Client> client_;
};

// Empty for the device's best.
using ForcedLoop = std::optional<MainLoop>;

// A server that all tests share. The first call starts it and belongs on the main thread.
ServerProcess& SharedServer(ForcedLoop loop = {});

}  // namespace fuseline::test
