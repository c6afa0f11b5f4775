// The passes that run on every request: they give each value its type, and decide how it batches.

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "graph/graph.h"

namespace fuseline {

// The type of each value of a graph, by ValueId.
using ValueTypes = std::vector<TensorType>;

// Checks a type's parameters, rank and sizes. Sizes of kAnySize are the caller's to allow.
absl::Status CheckTensorType(const TensorType& type);

// Whether `type` is what a declaration, which may hold kAnySize, describes.
bool Matches(const TensorType& type, const TensorType& declared);

// Validates one node, and gives its result's type.
absl::StatusOr<TensorType> InferNode(const Operator& op, Operands operands);

// Validates every node for inputs of the given types, in the order of `graph.inputs`. It does not
// compare them with their declarations, which a merged batch need not match.
absl::StatusOr<ValueTypes> InferTypes(const Graph& graph, absl::Span<const TensorType> inputs);

// Proves that row i of every output depends on row i of the inputs alone. Requests that differ at
// most in their number of rows, and each pass, can then be joined along axis 0 and run as one.
bool RowsAreIndependent(const Graph& graph, const ValueTypes& types);

// What running a graph asks of a server, in the terms of its limits.
struct Demand {
  int rank = 0;             // The highest of any value.
  int64_t value_bytes = 0;  // Of the largest value.
  double work = 0;          // Arithmetic operations, with each element read or written as 32.
};

Demand EstimateDemand(const Graph& graph, const ValueTypes& types);

// What serving needs to know of a graph for inputs of certain types.
struct Signature {
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  bool rows_independent = false;
  int64_t transfer_bytes = 0;       // Of the inputs and the outputs.
  int64_t largest_value_bytes = 0;  // Among those that depend on an input.
  Demand demand;
};

// Fails as InferTypes does.
absl::StatusOr<std::shared_ptr<const Signature>> InferSignature(const Graph& graph,
                                                                std::vector<TensorType> inputs);

}  // namespace fuseline
