// Where models lie in the folder that --models names. docs/models.md lists the layouts.

#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace fuseline {

struct ModelFile {
  std::filesystem::path path;
  int64_t version = 1;
  std::filesystem::path triton_config;  // Where one would be.

  bool is_onnx() const { return path.extension() == ".onnx"; }
};

// The names of the files and folders that look like models.
absl::StatusOr<std::set<std::string>> ListModelNames(const std::filesystem::path& folder);

// The file of the model's highest version. Fails with NOT_FOUND if there is none, and with
// INVALID_ARGUMENT if `name` is anything but the name of a visible entry, such as a path.
absl::StatusOr<ModelFile> FindModelFile(const std::filesystem::path& folder, std::string_view name);

}  // namespace fuseline
