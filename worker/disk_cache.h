// Compiled programs that outlast the process.

#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace fuseline {

// One file for each key. The cache is disposable: a file that is missing, damaged or cannot be
// written only costs a compile. Threads and processes may share a folder.
class DiskCache {
 public:
  // Removes the least recently used files beyond `max_bytes`, now and as it grows.
  explicit DiskCache(std::filesystem::path folder, uintmax_t max_bytes = uintmax_t{1} << 30);

  // A key is a file name.
  std::optional<std::string> Read(std::string_view key) const;
  void Write(std::string_view key, std::string_view content);

 private:
  void Trim() const;

  const std::filesystem::path folder_;
  const uintmax_t max_bytes_;
  std::atomic<uintmax_t> written_bytes_ = 0;  // Since it was trimmed.
};

}  // namespace fuseline
