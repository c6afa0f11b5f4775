#include "files/file.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "graph/limits.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;

absl::Status SystemError(const fs::path& path, int number) {
  return absl::ErrnoToStatus(number, path.string());
}

absl::Status TooLarge(const fs::path& path) {
  return InFile(path, absl::InvalidArgumentError("too large for a request, which ends at 2 GiB"));
}

absl::Status Write(const FileContents& file, const fs::path& to) {
  std::ofstream stream(to, std::ios::binary);
  stream << file.header << file.body;
  stream.close();
  return stream ? absl::OkStatus() : SystemError(file.path, errno);
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const fs::path& path) {
  std::string contents;
  std::error_code no_size;
  if (const uintmax_t size = fs::file_size(path, no_size); !no_size) {
    if (size > kMaxMessageBytes) return TooLarge(path);
    contents.reserve(size);
  }
  std::ifstream stream(path, std::ios::binary);
  std::array<char, 1 << 16> chunk;
  while (stream) {
    stream.read(chunk.data(), chunk.size());
    contents.append(chunk.data(), stream.gcount());
    if (contents.size() > kMaxMessageBytes) return TooLarge(path);
  }
  if (!stream.eof()) return SystemError(path, errno);
  return contents;
}

absl::Status WriteFiles(absl::Span<const FileContents> files) {
  struct Move {
    fs::path from;
    fs::path to;
  };
  std::vector<Move> moves;
  std::error_code error;
  const absl::Cleanup remove_leftovers = [&] {
    for (const Move& move : moves) fs::remove(move.from, error);
  };

  for (const FileContents& file : files) {
    const fs::file_status existing = fs::status(file.path, error);
    if (fs::exists(existing) && !fs::is_regular_file(existing)) {
      RETURN_IF_ERROR(Write(file, file.path));
      continue;
    }
    // Through a symbolic link, it is the file behind it that is replaced.
    const fs::path destination = fs::weakly_canonical(file.path, error);
    if (error) return SystemError(file.path, error.value());
    const fs::path draft =
        destination.parent_path() / absl::StrCat(".fuseline-", getpid(), "-", moves.size());
    moves.push_back({draft, destination});
    RETURN_IF_ERROR(Write(file, draft));
    if (fs::exists(existing)) fs::permissions(draft, existing.permissions(), error);
  }
  for (const Move& move : moves) {
    fs::rename(move.from, move.to, error);
    if (error) return SystemError(move.to, error.value());
  }
  return absl::OkStatus();
}

absl::Status InFile(const fs::path& path, const absl::Status& status) {
  return {status.code(), absl::StrCat(path.string(), ": ", status.message())};
}

}  // namespace fuseline
