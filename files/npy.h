// NumPy's .npy files: https://numpy.org/doc/stable/reference/generated/numpy.lib.format.html

#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "fuseline/v1/tensor.pb.h"
#include "graph/tensor.h"

namespace fuseline {

// Reads a file of any header version, order and byte order into a row-major, little-endian tensor
// of a plain type. An error names the file and, where there is one, the remedy.
absl::StatusOr<v1::Tensor> ReadNpy(const std::filesystem::path& path);

// What precedes a tensor's `data` in its file. Quantized and fixed-point types are stored as codes.
std::string NpyHeader(const TensorType& type);

// A file cannot say what its integers mean. Gives `tensor` the type and parameters of `meaning` if
// that type is stored as the tensor's is, and tells whether it did.
bool Reinterpret(const ElementType& meaning, v1::Tensor& tensor);

}  // namespace fuseline
