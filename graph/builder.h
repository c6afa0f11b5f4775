// Turns named parts, given in any order, into a Graph.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace fuseline {

// Keeps views of the operand and output names, which must outlive it.
class GraphBuilder {
 public:
  void AddInput(std::string_view name, TensorType declared);
  void AddConstant(std::string_view name, Tensor tensor);
  void AddNode(std::string_view name, Operator op, std::vector<std::string_view> operands);
  void AddOutput(std::string_view name) { outputs_.push_back(name); }

  // Checks all that does not depend on types: names, operand counts and cycles.
  absl::StatusOr<Graph> Build(std::string id) &&;

 private:
  struct Part {
    Value value;
    std::vector<std::string_view> operands;
  };
  using Names = absl::flat_hash_map<std::string_view, int>;

  absl::StatusOr<Names> IndexNames() const;
  absl::Status ResolveOperands(const Names& names);
  absl::StatusOr<std::vector<int>> SortParts() const;

  std::vector<Part> parts_;
  std::vector<std::string_view> outputs_;
};

}  // namespace fuseline
