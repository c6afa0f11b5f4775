// The bearer tokens that callers prove themselves with.

#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace fuseline {

// Each includes those before it.
enum class Right : uint8_t {
  kProbe,    // To ask whether the server is live and ready. Anyone has it.
  kCompute,  // To run, register and describe.
  kAdmin,    // To load and unload models.
};

// Each line of the file is `TOKEN` or `TOKEN admin`. No message quotes one. Thread-safe.
class Tokens {
 public:
  explicit Tokens(std::filesystem::path file) : file_(std::move(file)) {}

  // A failure leaves the tokens as they were.
  absl::Status Read();

  // Takes the same time wherever a token differs. Reads the file again if that was over a second
  // ago.
  Right RightOf(std::string_view token);

 private:
  struct Entry {
    std::string digest;
    Right right;
  };

  const std::filesystem::path file_;
  std::atomic<int64_t> second_read_ = 0;
  absl::Mutex mutex_;
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fuseline
