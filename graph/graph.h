// The one form that every request takes: a graph of named values.

#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "graph/ops/attention.h"
#include "graph/ops/convolution.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/gemm.h"
#include "graph/ops/image.h"
#include "graph/ops/indexing.h"
#include "graph/ops/reduction.h"
#include "graph/ops/view.h"
#include "graph/tensor.h"

namespace fuseline {

// graph/ops/operand.h says what each alternative provides.
using Operator =
    std::variant<Elementwise, Cast, Gemm, Conv2d, LocallyConnected, Pool2d, Resize, Reduce, Softmax,
                 Normalize, Attention, Concat, Gather, Reshape, Transpose, Slice, Expand>;

inline std::string_view NameOf(const Operator& op) {
  return std::visit([](const auto& each) { return each.name(); }, op);
}

inline FusionClass FusionClassOf(const Operator& op) {
  return std::visit([]<typename Op>(const Op&) { return Op::kFusion; }, op);
}

// An index into Graph::values.
using ValueId = int;

struct Input {
  TensorType declared;  // May hold kAnySize.
};

// Graphs that share a constant share its copy on a device, which they know by its key.
struct Constant {
  std::shared_ptr<const Tensor> tensor;
  std::string key;
};

struct Node {
  Operator op;
  absl::InlinedVector<ValueId, 3> operands;
};

struct Value {
  std::string name;
  std::variant<Input, Constant, Node> source;

  const Node* node() const { return std::get_if<Node>(&source); }
  const Tensor* constant() const {
    const auto* constant = std::get_if<Constant>(&source);
    return constant == nullptr ? nullptr : constant->tensor.get();
  }
};

// Well-formed but not yet typed: types depend on a call's inputs. Immutable once made, so
// threads share it freely.
struct Graph {
  std::string id;             // Graphs with equal ids are equal. Caches and queues key on it.
  std::vector<Value> values;  // Every node stands after its operands.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

}  // namespace fuseline
