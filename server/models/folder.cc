#include "server/models/folder.h"

#include <algorithm>
#include <array>
#include <optional>
#include <system_error>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "graph/failure.h"
#include "re2/re2.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;

constexpr auto kExtensions = std::to_array<std::string_view>({".onnx", ".json", ".txtpb"});
constexpr auto kFileNames =
    std::to_array<std::string_view>({"model.onnx", "graph.json", "graph.txtpb"});
constexpr std::string_view kTritonConfig = "config.pbtxt";

// UTF-8 with no slash, control character or leading dot: safe in a path and in a line of the log.
bool IsModelName(std::string_view name) {
  return !name.starts_with('.') && RE2::FullMatch(name, R"([^/\p{Cc}]+)");
}

bool IsFile(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

absl::StatusOr<std::vector<fs::path>> Entries(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    entries.push_back(entry->path());
  }
  if (error) return absl::ErrnoToStatus(error.value(), folder.string());
  return entries;
}

// NAME/VERSION/FILE with the highest version, or else NAME/FILE.
std::optional<ModelFile> FindInside(const fs::path& home) {
  std::optional<ModelFile> best;
  const auto consider = [&](const fs::path& folder, int64_t version) {
    for (const std::string_view file : kFileNames) {
      if ((!best || version > best->version) && IsFile(folder / file)) {
        best = {folder / file, version, home / kTritonConfig};
      }
    }
  };
  for (const fs::path& entry : Entries(home).value_or(std::vector<fs::path>())) {
    int64_t version = 0;
    if (RE2::FullMatch(entry.filename().string(), "(0|[1-9][0-9]*)", &version)) {
      consider(entry, version);
    }
  }
  if (!best) consider(home, 1);
  return best;
}

}  // namespace

absl::StatusOr<std::set<std::string>> ListModelNames(const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> entries, Entries(folder));
  std::set<std::string> names;
  for (const fs::path& entry : entries) {
    if (!IsModelName(entry.filename().string())) continue;
    if (IsFile(entry)) {
      if (std::ranges::count(kExtensions, entry.extension().string()) > 0) {
        names.insert(entry.stem());
      }
    } else if (FindInside(entry) || IsFile(entry / kTritonConfig)) {
      names.insert(entry.filename());
    }
  }
  return names;
}

absl::StatusOr<ModelFile> FindModelFile(const fs::path& folder, std::string_view name) {
  if (!IsModelName(name)) {
    return absl::InvalidArgumentError(
        "a model's name is not empty, and has no slash, control character or leading dot");
  }
  std::vector<ModelFile> found;
  if (const std::optional<ModelFile> inside = FindInside(folder / name)) found.push_back(*inside);
  for (const std::string_view extension : kExtensions) {
    const fs::path path = folder / absl::StrCat(name, extension);
    if (IsFile(path)) found.push_back({.path = path, .triton_config = folder / kTritonConfig});
  }
  if (found.empty()) {
    return absl::NotFoundError(
        "the model folder has no NAME.onnx, NAME/VERSION/model.onnx or graph file for it");
  }
  if (found.size() > 1) {
    return absl::FailedPreconditionError(absl::StrCat(
        "it could be ", Quote(found[0].path.lexically_relative(folder).string()), " or ",
        Quote(found[1].path.lexically_relative(folder).string()), "; remove one"));
  }
  return found[0];
}

}  // namespace fuseline
