// From the proto messages of tensors and graphs to checked tensors and graphs.

#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "fuseline/v1/graph.pb.h"
#include "graph/graph.h"

namespace fuseline {

// As CheckTensorType, but refuses kAnySize too.
absl::Status CheckConcreteType(const TensorType& type);

// In these, `role` is what a message calls the tensor: "input", "constant".

// A type in which sizes may be kAnySize.
absl::StatusOr<TensorType> DecodeDeclaration(std::string_view role, const v1::Tensor& tensor);

// A tensor's type, and its elements without a copy where it has them as bytes.
class DecodedTensor {
 public:
  // Without `needs_elements`, it may have none; any that it has are still checked.
  static absl::StatusOr<DecodedTensor> From(std::string_view role, const v1::Tensor& tensor,
                                            bool needs_elements = true);

  // For elements that are not in a v1::Tensor. Their errors do not name the tensor.
  static absl::StatusOr<DecodedTensor> Viewing(TensorType type, std::string_view data,
                                               bool needs_elements = true);
  static absl::StatusOr<DecodedTensor> Owning(TensorType type, std::string data,
                                              bool needs_elements = true);

  const TensorType& type() const { return type_; }
  // Valid while this object, wherever it moves, and the message exist.
  std::string_view data() const { return data_; }

 private:
  TensorType type_;
  std::string_view data_;
  std::unique_ptr<std::string> packed_;
};

// The SHA-256 of the message's deterministic serialization.
std::string GraphId(const v1::Graph& graph);

// Copies the constants. `id` is GraphId(graph), or one that no other graph has.
absl::StatusOr<std::shared_ptr<const Graph>> DecodeGraph(const v1::Graph& graph, std::string id);

}  // namespace fuseline
