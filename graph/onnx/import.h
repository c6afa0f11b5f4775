// ONNX files as models.

#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "graph/model.h"

namespace fuseline {

enum class Precision : uint8_t {
  kOwn,
  kF16,  // Convolutions, matrix products and attention take F16 operands; all else stays F32.
};

// Reads and checks the file and its external data, which must lie in the file's folder. A model
// that cannot run is refused, with all of its unsupported operators named. `id` must differ from
// that of every other model and graph that a device may still hold.
absl::StatusOr<std::shared_ptr<Model>> ImportOnnx(const std::filesystem::path& file, std::string id,
                                                  Precision precision = Precision::kOwn);

}  // namespace fuseline
