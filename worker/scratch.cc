#include "worker/scratch.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <string_view>
#include <system_error>

namespace fuseline {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kScratchPrefix = "fuseline-drivers-";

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

}  // namespace

Scratch::Scratch(const fs::path& parent) : path_(parent / kScratchPrefix += "XXXXXX") {
  RemoveStaleScratch(parent);
  if (mkdtemp(path_.data()) == nullptr) {
    path_.clear();
  } else {
    lock_ = Lock(path_);
  }
}

Scratch::~Scratch() {
  Remove();
  close(lock_);
}

void Scratch::Remove() const {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace fuseline
