#include "worker/disk_cache.h"

#include <algorithm>
#include <fstream>
#include <functional>
#include <random>
#include <sstream>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "worker/sha256.h"

namespace fuseline {
namespace fs = std::filesystem;

DiskCache::DiskCache(fs::path folder, uintmax_t max_bytes)
    : folder_(std::move(folder)), max_bytes_(max_bytes) {
  Trim();
}

void DiskCache::Trim() const {
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  std::vector<std::pair<fs::file_time_type, fs::directory_entry>> files;
  for (const fs::directory_entry& file : fs::directory_iterator(folder_, ignored)) {
    if (file.is_regular_file(ignored)) files.emplace_back(file.last_write_time(ignored), file);
  }
  std::ranges::sort(files, std::greater{});
  uintmax_t bytes = 0;
  for (const auto& [time, file] : files) {
    bytes += file.file_size(ignored);
    if (bytes > max_bytes_) fs::remove(file, ignored);
  }
}

// A file is its content's SHA-256, a newline, and the content: drivers do not check what they load.
std::optional<std::string> DiskCache::Read(std::string_view key) const {
  std::ifstream file(folder_ / key, std::ios::binary);
  std::string digest;
  std::ostringstream content;
  if (!std::getline(file, digest) || !(content << file.rdbuf()) ||
      Sha256(content.view()) != digest) {
    return std::nullopt;
  }
  std::error_code ignored;
  fs::last_write_time(folder_ / key, fs::file_time_type::clock::now(), ignored);
  return std::move(content).str();
}

void DiskCache::Write(std::string_view key, std::string_view content) {
  const fs::path draft = folder_ / absl::StrCat(key, ".", std::random_device()());
  std::ofstream file(draft, std::ios::binary);
  file << Sha256(content) << '\n' << content;
  file.close();
  std::error_code ignored;
  if (file) fs::rename(draft, folder_ / key, ignored);
  fs::remove(draft, ignored);
  written_bytes_ += content.size();
  if (written_bytes_ > max_bytes_ / 16) {
    written_bytes_ = 0;
    Trim();
  }
}

}  // namespace fuseline
