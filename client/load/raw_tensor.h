// Tensors in the Open Inference Protocol's terms, since other servers have types that Fuseline
// lacks.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "fuseline/v1/tensor.pb.h"
#include "graph/tensor.h"

namespace fuseline {

struct Datatype {
  std::string_view name;
  // The same type, or else the one that files and descriptions give in its place.
  DType nearest;
  // Zero for BYTES, whose elements vary.
  int bytes;
  bool real;
  // Null for BYTES.
  double (*load)(const char* element);
  // Appends an element. Null where `nearest` is the same type.
  void (*append)(double value, std::string& data);
};

absl::StatusOr<const Datatype*> FindDatatype(std::string_view name);

// Owns nothing.
struct RawTensor {
  std::string_view name;
  const Datatype* datatype;
  Shape shape;
  std::string_view data;
};

// Quantized and fixed-point types stand as their codes.
absl::StatusOr<RawTensor> ViewRaw(const v1::Tensor& tensor);

// The elements of `tensor`, which are numbers, as those of a type that Fuseline lacks.
std::string ConvertElements(const RawTensor& tensor, const Datatype& to);

}  // namespace fuseline
