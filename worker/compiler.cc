#include "worker/compiler.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <optional>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "worker/device.h"

namespace fuseline {
namespace {

// A child takes about as long to start as to compile, but holds memory on the host and the device.
constexpr absl::Duration kMostIdleTime = absl::Seconds(5);

// Repeats `send` or `recv` until all bytes have passed. False if the other process is gone.
template <typename Call, typename Byte>
bool Transfer(Call call, int socket, Byte* data, size_t size) {
  while (size > 0) {
    const ssize_t done = call(socket, data, size, MSG_NOSIGNAL);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return false;
    data += done;
    size -= done;
  }
  return true;
}

bool Send(int socket, const std::string& text) {
  const size_t size = text.size();
  return Transfer(send, socket, reinterpret_cast<const char*>(&size), sizeof size) &&
         Transfer(send, socket, text.data(), size);
}

bool Receive(int socket, std::string& text) {
  size_t size = 0;
  if (!Transfer(recv, socket, reinterpret_cast<char*>(&size), sizeof size)) return false;
  text.resize(size);
  return Transfer(recv, socket, text.data(), size);
}

std::string CompileHere(const Device& device, const std::string& source,
                        const std::string& options) {
  const cl::Program program(device.context, source);
  program.build(options.c_str());
  // PoCL generates machine code only when asked for the binary. NVIDIA's binary is PTX, whose
  // machine code the build has left in the driver's cache, where any process finds it.
  const std::vector<unsigned char> binary = program.getInfo<CL_PROGRAM_BINARIES>().at(0);
  return {binary.begin(), binary.end()};
}

}  // namespace

// A process that runs ServeCompiles, with a socket for its standard input.
class Compiler::Child {
 public:
  // One that cannot start is like one that has died.
  explicit Child(std::vector<std::string> command) {
    std::array<int, 2> ends = {};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
    socket_ = ends[0];
    std::vector<char*> words(command.size() + 1);
    std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
    if (posix_spawn(&id_, words[0], &files, nullptr, words.data(), environ) != 0) id_ = 0;
    posix_spawn_file_actions_destroy(&files);
    close(ends[1]);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  // It has nothing to save, and a driver is slow to shut down.
  ~Child() {
    close(socket_);
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }

  std::optional<std::string> Compile(const std::string& source, const std::string& options) const {
    std::string binary;
    if (Send(socket_, source) && Send(socket_, options) && Receive(socket_, binary)) return binary;
    return std::nullopt;
  }

 private:
  int socket_ = -1;
  pid_t id_ = 0;
};

Compiler::Compiler(const Device& device)
    : device_(device), thread_([this] { EndIdleChildren(); }) {}

Compiler::~Compiler() {
  const absl::MutexLock lock(mutex_);
  closing_ = true;
}

std::string Compiler::Compile(const std::string& source, const std::string& options) {
  if (device_.compiler.empty()) return CompileHere(device_, source, options);
  std::unique_ptr<Child> child;
  {
    const auto has_room = [this] { return busy_ < device_.compilers; };
    const absl::MutexLock lock(mutex_, absl::Condition(&has_room));
    ++busy_;
    if (!idle_.empty()) {
      child = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (child == nullptr) child = std::make_unique<Child>(device_.compiler);
  std::optional<std::string> binary = child->Compile(source, options);
  {
    const absl::MutexLock lock(mutex_);
    --busy_;
    if (binary) idle_.push_back(std::move(child));
  }
  if (binary) return *std::move(binary);
  LOG_EVERY_N_SEC(WARNING, 60) << "a compiler's process failed, so the server compiles by itself";
  return CompileHere(device_, source, options);
}

void Compiler::EndIdleChildren() {
  const auto all_idle = [this] { return closing_ || (busy_ == 0 && !idle_.empty()); };
  const auto needed = [this] { return closing_ || busy_ > 0; };
  while (true) {
    std::vector<std::unique_ptr<Child>> ending;  // Before the lock, so that they end outside it.
    const absl::MutexLock lock(mutex_, absl::Condition(&all_idle));
    if (closing_) return;
    if (!mutex_.AwaitWithTimeout(absl::Condition(&needed), kMostIdleTime)) ending.swap(idle_);
  }
}

absl::Status ServeCompiles(const DeviceOptions& options) {
  ASSIGN_OR_RETURN(const std::vector<std::unique_ptr<Device>> devices, OpenDevices(options));
  return Guarded([&device = *devices[0]] {
    for (std::string source, flags;
         Receive(STDIN_FILENO, source) && Receive(STDIN_FILENO, flags);) {
      Send(STDIN_FILENO, CompileHere(device, source, flags));
    }
    return absl::OkStatus();
  });
}

}  // namespace fuseline
