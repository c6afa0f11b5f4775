#include "worker/compiler.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "worker/device.h"
#include "worker/scratch.h"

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

absl::StatusOr<std::string> CompileHere(const Device& device, const std::string& source,
                                        const std::string& options) {
  return Guarded([&]() -> absl::StatusOr<std::string> {
    const cl::Program program(device.context, source);
    if (clBuildProgram(program(), 0, nullptr, options.c_str(), nullptr, nullptr) != CL_SUCCESS) {
      return absl::InternalError(program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device.handle));
    }
    // PoCL generates machine code only when asked for the binary. NVIDIA's binary is PTX, whose
    // machine code the build has left in the driver's cache, where any process finds it.
    const std::vector<unsigned char> binary = program.getInfo<CL_PROGRAM_BINARIES>().at(0);
    return std::string(binary.begin(), binary.end());
  });
}

}  // namespace

// A process that runs ServeCompiles, with a socket for its standard input. It sends an empty text
// once it has its device, and then for each source and options a binary, or an empty one and a log.
class Compiler::Child {
 public:
  explicit Child(const Device& device) {
    std::array<int, 2> ends = {};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
    socket_ = ends[0];
    const timeval timeout = absl::ToTimeval(device.options.compile_timeout);
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    std::vector<std::string> command = device.options.compiler;
    command.push_back(std::to_string(device.info.index));
    std::vector<char*> words(command.size() + 1);
    std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
    // PoCL leaves files behind, so each child has a folder of its own. The first setting counts.
    std::string setting;
    std::vector<char*> environment;
    const char* shared = secure_getenv("POCL_CACHE_DIR");
    if (shared != nullptr && *shared != '\0' && !scratch_.emplace(shared).path().empty()) {
      setting = "POCL_CACHE_DIR=" + scratch_->path();
      environment.push_back(setting.data());
    }
    for (char* const* each = environ; *each != nullptr; ++each) environment.push_back(*each);
    environment.push_back(nullptr);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
    if (posix_spawn(&id_, words[0], &files, nullptr, words.data(), environment.data()) != 0)
      id_ = 0;
    posix_spawn_file_actions_destroy(&files);
    close(ends[1]);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  // It has nothing to save, and a driver is slow to shut down.
  ~Child() {
    if (id_ != 0) {
      kill(id_, SIGKILL);
      waitpid(id_, nullptr, 0);
    }
    close(socket_);
  }

  bool AwaitStart() {
    std::string greeting;
    return started_ = started_ || Receive(socket_, greeting);
  }

  // Any thread may call it.
  void HangUp() const { shutdown(socket_, SHUT_RDWR); }

  absl::StatusOr<std::string> Compile(const std::string& source, const std::string& options) const {
    std::string text;
    if (Send(socket_, source) && Send(socket_, options) && Receive(socket_, text)) {
      if (!text.empty()) return text;
      if (Receive(socket_, text)) return absl::InternalError(text);
    }
    return absl::InternalError("the compiler died, or passed --compile-timeout");
  }

 private:
  int socket_ = -1;
  std::optional<Scratch> scratch_;
  pid_t id_ = 0;
  bool started_ = false;
};

Compiler::Compiler(const Device& device)
    : device_(device), thread_([this] { EndIdleChildren(); }) {}

Compiler::~Compiler() {
  const absl::MutexLock lock(mutex_);
  closing_ = true;
}

bool Compiler::has_children() const {
  return !device_.options.compiler.empty() && device_.options.compilers > 0;
}

// Null once it has stopped.
std::unique_ptr<Compiler::Child> Compiler::Hire() {
  const auto has_room = [this] { return std::ssize(busy_) < device_.options.compilers; };
  const absl::MutexLock lock(mutex_, absl::Condition(&has_room));
  if (stopped_) return nullptr;
  if (idle_.empty()) idle_.push_back(std::make_unique<Child>(device_));
  std::unique_ptr<Child> child = std::move(idle_.back());
  idle_.pop_back();
  busy_.push_back(child.get());
  return child;
}

void Compiler::Dismiss(std::unique_ptr<Child> child, bool fit) {
  const absl::MutexLock lock(mutex_);
  std::erase(busy_, child.get());
  if (fit) idle_.push_back(std::move(child));
}

void Compiler::Stop() {
  const absl::MutexLock lock(mutex_);
  stopped_ = true;
  for (const Child* child : busy_) child->HangUp();
}

absl::StatusOr<std::string> Compiler::Compile(const std::string& source,
                                              const std::string& options) {
  if (!has_children()) return CompileHere(device_, source, options);
  // A child may have been killed while it was idle, or have run out of memory.
  absl::StatusOr<std::string> binary = absl::CancelledError();
  for (int attempt = 0; attempt < 2 && !binary.ok(); ++attempt) {
    std::unique_ptr<Child> child = Hire();
    if (child == nullptr) break;
    const bool started = child->AwaitStart();
    if (started) binary = child->Compile(source, options);
    Dismiss(std::move(child), binary.ok());
    if (!started && attempt == 0 && !stopped_) {  // As on a GPU that takes one process at a time.
      LOG_EVERY_N_SEC(WARNING, 60) << "a compiler did not start, so the server compiles by itself";
      return CompileHere(device_, source, options);
    }
  }
  return binary;
}

void Compiler::EndIdleChildren() {
  const auto all_idle = [this] { return closing_ || (busy_.empty() && !idle_.empty()); };
  const auto needed = [this] { return closing_ || !busy_.empty(); };
  while (true) {
    std::vector<std::unique_ptr<Child>> ending;  // Before the lock, so that they end outside it.
    const absl::MutexLock lock(mutex_, absl::Condition(&all_idle));
    if (closing_) return;
    if (!mutex_.AwaitWithTimeout(absl::Condition(&needed), kMostIdleTime)) ending.swap(idle_);
  }
}

absl::Status ServeCompiles(const std::string& device_index) {
  // The parent has told the drivers where their caches are.
  ASSIGN_OR_RETURN(const std::vector<std::unique_ptr<Device>> devices,
                   OpenDevices({.devices = device_index, .kernel_cache = {}}));
  Send(STDIN_FILENO, "");
  // Even in a compile that hangs, it must not outlive its parent.
  std::thread([] {
    pollfd parent = {.fd = STDIN_FILENO, .events = POLLRDHUP};
    TEMP_FAILURE_RETRY(poll(&parent, 1, -1));
    _exit(0);
  }).detach();
  for (std::string source, flags; Receive(STDIN_FILENO, source) && Receive(STDIN_FILENO, flags);) {
    const absl::StatusOr<std::string> binary = CompileHere(*devices[0], source, flags);
    Send(STDIN_FILENO, binary.value_or(""));
    if (!binary.ok()) Send(STDIN_FILENO, std::string(binary.status().message()));
  }
  return absl::OkStatus();
}

}  // namespace fuseline
