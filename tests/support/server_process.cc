#include "tests/support/server_process.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <map>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace fuseline::test {
namespace {

// Starts a program that writes to `output`, and returns its process id or -1.
pid_t Spawn(std::vector<std::string> words, int output) {
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child != 0) return child;
  // Only system calls from here on: other threads may have held locks at the fork.
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
      dup2(output, STDOUT_FILENO) >= 0) {
    execv(argv[0], argv.data());
  }
  _exit(127);
}

std::string ReadLine(int input) {
  std::string line;
  for (char c = 0; TEMP_FAILURE_RETRY(read(input, &c, 1)) == 1 && c != '\n';) line += c;
  return line;
}

std::unique_ptr<ServerProcess> StartOrDie(const std::vector<std::string>& flags) {
  absl::StatusOr<std::unique_ptr<ServerProcess>> server = ServerProcess::Start(flags);
  CHECK_OK(server.status());
  return *std::move(server);
}

}  // namespace

std::filesystem::path SourceDir() {
  const char* folder = secure_getenv("FUSELINE_SOURCE_DIR");
  return folder != nullptr ? folder : FUSELINE_SOURCE_DIR;
}

std::filesystem::path ProgramDir() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path();
}

absl::StatusOr<std::unique_ptr<ServerProcess>> ServerProcess::Start(
    const std::vector<std::string>& flags, const std::vector<std::string>& variables) {
  std::vector<std::string> words = {ProgramDir() / "fuseline-server",
                                    "--listen",
                                    "127.0.0.1:0",
                                    "--metrics",
                                    "127.0.0.1:0",
                                    "--shutdown-grace=0"};
  words.insert(words.end(), flags.begin(), flags.end());
  words.insert(words.begin(), variables.begin(), variables.end());
  words.insert(words.begin(), "/usr/bin/env");
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "pipe");
  const pid_t pid = Spawn(words, ends[1]);
  close(ends[1]);
  const std::string line = ReadLine(ends[0]);
  close(ends[0]);
  if (pid < 0) return absl::ResourceExhaustedError("cannot start a process");

  std::unique_ptr<ServerProcess> server(new ServerProcess(pid));
  // listening on ADDRESS[,ADDRESS...], metrics on ADDRESS
  const std::vector<std::string> said =
      absl::StrSplit(line, absl::ByAnyChar(" ,"), absl::SkipEmpty());
  if (said.size() < 6 || said[0] != "listening") {
    return absl::UnavailableError(
        absl::StrCat("the server printed \"", line, "\" and exited with ", server->Stop()));
  }
  server->address_ = said[2];
  server->metrics_address_ = said.back();
  server->client_ = std::make_unique<Client>(server->address_);
  return server;
}

int ServerProcess::Stop() {
  if (exit_status_ >= 0) return exit_status_;
  kill(pid_, SIGTERM);
  int status = 0;
  CHECK_EQ(TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0)), pid_);
  exit_status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return exit_status_;
}

std::string ServerProcess::Scrape() const {
  const std::string& address = metrics_address_;
  const sockaddr_in loopback = {.sin_family = AF_INET,
                                .sin_port = htons(std::stoi(address.substr(address.find(':') + 1))),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const int connection = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  CHECK_EQ(connect(connection, reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback), 0);
  constexpr std::string_view kRequest = "GET /metrics HTTP/1.0\r\n\r\n";
  CHECK_GT(write(connection, kRequest.data(), kRequest.size()), 0);
  std::string page;
  std::array<char, 4096> part{};
  for (ssize_t n = 0; (n = read(connection, part.data(), part.size())) > 0;)
    page.append(part.data(), n);
  close(connection);
  return page;
}

double ServerProcess::Metric(std::string_view prefix) const {
  double sum = 0;
  const std::string page = Scrape();
  for (const std::string_view line : absl::StrSplit(page, '\n')) {
    if (!line.starts_with(absl::StrCat("fuseline_", prefix))) continue;
    sum += std::stod(std::string(line.substr(line.rfind(' '))));
  }
  return sum;
}

ServerProcess& SharedServer(ForcedLoop loop) {
  static std::map<ForcedLoop, std::unique_ptr<ServerProcess>> servers;
  std::unique_ptr<ServerProcess>& server = servers[loop];
  if (server == nullptr) {
    // The tests' shards keep every core compiling already.
    std::vector<std::string> flags = {"--compilers=0"};
    if (loop) flags.push_back(absl::StrCat("--main-loop=", NameOf(*loop)));
    server = StartOrDie(flags);
  }
  return *server;
}

}  // namespace fuseline::test
