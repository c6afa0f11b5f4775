// Whole files in and out. Errors begin with the file's path.

#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace fuseline {

// Reads a file or a pipe. Refuses one that is too large for a request.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

struct FileContents {
  std::filesystem::path path;
  std::string header;
  std::string_view body;
};

// Writes every file beside its destination before it moves any into place, so a failure leaves
// existing files whole. A device or a pipe is written directly.
absl::Status WriteFiles(absl::Span<const FileContents> files);

// `status`, with "PATH: " before its message.
absl::Status InFile(const std::filesystem::path& path, const absl::Status& status);

}  // namespace fuseline
