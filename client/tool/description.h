// Tensors that the command line describes instead of naming a file: "f16:32x56x56x64".

#pragma once

#include <random>
#include <string_view>

#include "absl/status/statusor.h"
#include "fuseline/v1/tensor.pb.h"

namespace fuseline {

// Whether `argument` is meant as a description: it has a colon, and unlike a path no dot or slash.
bool IsDescription(std::string_view argument);

// A tensor of a plain type, without elements. "f32:" is a scalar.
absl::StatusOr<v1::Tensor> ParseDescription(std::string_view description);

// Gives `tensor` uniform elements: floats in [-1, 1], and integers over their whole range. One that
// `is_index` gets 0 and 1, which suit a token, a segment and a mask alike.
absl::Status FillRandomly(std::mt19937& random, bool is_index, v1::Tensor& tensor);

}  // namespace fuseline
