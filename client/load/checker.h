// Holds answers to the outputs that they should have.

#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "client/load/raw_tensor.h"

namespace fuseline {

// Thread-safe.
class Checker {
 public:
  // An element may be off by `tolerance` times the largest finite magnitude in its expected tensor:
  // rounding errors grow with a sum's terms, however small the sum. Without one, that is 1e-4 for
  // floats, 1e-2 for those of 16 bits, and 0 for integers. Keeps a copy of `expected`.
  Checker(absl::Span<const RawTensor> expected, std::optional<double> tolerance);

  // Describes the first difference. Types may differ, so that F32 can stand as a reference for F16.
  absl::Status Check(absl::Span<const RawTensor> outputs) const;

 private:
  struct Expected {
    const Datatype* datatype;
    Shape shape;
    std::string data;
    double magnitude;
  };

  absl::Status Compare(const RawTensor& output, const Expected& expected) const;

  std::vector<Expected> expected_;
  std::optional<double> tolerance_;
};

}  // namespace fuseline
