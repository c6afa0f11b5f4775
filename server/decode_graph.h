// From the proto messages of tensors and graphs to checked tensors and graphs.

#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "fuseline/v1/graph.pb.h"
#include "graph/graph.h"
#include "proto/wire.h"

namespace fuseline {

// As CheckTensorType, but refuses kAnySize too.
absl::Status CheckConcreteType(const TensorType& type);

absl::Status CheckByteSize(const TensorType& type, int64_t bytes);

// In these, `role` is what a message calls the tensor: "input", "constant".

// A type in which sizes may be kAnySize.
absl::StatusOr<TensorType> DecodeDeclaration(std::string_view role, const v1::Tensor& tensor);

struct Decoding {
  const Payloads* payloads = nullptr;  // Of the message, if it was parsed with them.
  bool needs_elements = true;  // If not, a tensor may have none; any that it has are checked.
};

// A tensor's type and elements, which agree.
struct DecodedTensor {
  TensorType type;
  absl::Cord data;

  static absl::StatusOr<DecodedTensor> From(std::string_view role, const v1::Tensor& tensor,
                                            const Decoding& how = {});
  // For elements that are not in a v1::Tensor. Its errors do not name the tensor.
  static absl::StatusOr<DecodedTensor> Of(TensorType type, absl::Cord data,
                                          bool needs_elements = true);
};

// The SHA-256 of the message's deterministic serialization.
std::string GraphId(const v1::Graph& graph);

// Copies the constants. `id` is GraphId(graph), or one that no other graph has.
absl::StatusOr<std::shared_ptr<const Graph>> DecodeGraph(const v1::Graph& graph, std::string id);

}  // namespace fuseline
