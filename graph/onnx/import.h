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
  // These concern the operands of convolutions and matrix products. All else stays F32.
  kF16,
  kTf32,  // Where a device has tensor cores for it.
};

// Reads and checks the file and its external data, which must lie in the file's folder. A model
// that cannot run is refused, with all of its unsupported operators named. `id` must differ from
// that of every other model and graph that a device may still hold.
absl::StatusOr<std::shared_ptr<Model>> ImportOnnx(const std::filesystem::path& file, std::string id,
                                                  Precision precision = Precision::kOwn);

}  // namespace fuseline
