#include "worker/drivers.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <string>
#include <string_view>
#include <system_error>

namespace fuseline {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kScratchPrefix = "fuseline-pocl-";

bool CanHoldLibraries(const fs::path& folder) {
  constexpr uint64_t kLeastFreeBytes = 32 << 20;
  struct statvfs disk = {};
  return access(folder.c_str(), W_OK) == 0 && statvfs(folder.c_str(), &disk) == 0 &&
         (disk.f_flag & ST_NOEXEC) == 0 && disk.f_bavail * disk.f_frsize >= kLeastFreeBytes;
}

// The descriptor that holds the lock, or -1.
int Lock(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) return descriptor;
  close(descriptor);
  return -1;
}

// Those of processes that were killed. A new one may not be locked yet.
void RemoveStaleScratch(const fs::path& parent) {
  const auto settled = fs::file_time_type::clock::now() - std::chrono::minutes(1);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
    if (!entry.path().filename().string().starts_with(kScratchPrefix)) continue;
    if (const int lock = entry.last_write_time(ignored) < settled ? Lock(entry) : -1; lock >= 0) {
      fs::remove_all(entry, ignored);
      close(lock);
    }
  }
}

// A folder of this process's own, which ends with it.
class Scratch {
 public:
  explicit Scratch(const fs::path& parent) : path_(parent / kScratchPrefix += "XXXXXX") {
    RemoveStaleScratch(parent);
    if (mkdtemp(path_.data()) != nullptr) Lock(path_);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  ~Scratch() { Remove(); }

  void Remove() const {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread exists yet.
void ConfigureDrivers(const fs::path& kernel_cache) {
  // NVIDIA keeps machine code in a cache of its own, which should last as long as ours.
  std::error_code error;
  if (fs::create_directories(kernel_cache, error); !error) {
    setenv("CUDA_CACHE_PATH", (kernel_cache / "nvidia").c_str(), /*replace=*/0);
  }
  // PoCL runs each kernel from a library in its cache, and dies if that is damaged or cannot be
  // written. Our own cache holds the same code, so PoCL's starts empty each time.
  for (const fs::path& parent : {fs::temp_directory_path(error), kernel_cache}) {
    if (std::getenv("POCL_CACHE_DIR") != nullptr || !CanHoldLibraries(parent)) continue;
    static const Scratch kScratch(parent);
    std::at_quick_exit([] { kScratch.Remove(); });
    setenv("POCL_CACHE_DIR", kScratch.path().c_str(), /*replace=*/0);
  }
  // Otherwise PoCL compiles each kernel again at its first launch, on the device's own threads.
  setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", /*replace=*/0);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace fuseline
