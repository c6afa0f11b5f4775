// An ONNX node as its decomposition sees it, and the table of decompositions.

#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "graph/onnx/algebra.h"

namespace onnx {
class AttributeProto;
class NodeProto;
class OpSchema;
}  // namespace onnx

namespace fuseline::onnx_import {

// Records which attributes were read, so that one that a decomposition does not know is refused.
// An attribute that is absent has the default of the node's schema, or else `fallback`.
class OnnxNode {
 public:
  OnnxNode(const onnx::NodeProto& proto, const onnx::OpSchema& schema, Trace& trace,
           std::vector<std::optional<Var>> inputs)
      : proto_(proto), schema_(schema), trace_(trace), inputs_(std::move(inputs)) {}

  Trace& trace() const { return trace_; }
  int version() const;  // The opset in which this version of the operator appeared.

  bool Has(size_t input) const { return input < inputs_.size() && inputs_[input].has_value(); }
  Var operator[](size_t input) const;
  std::vector<Var> Inputs() const;
  int outputs() const;

  bool Has(const std::string& name);
  int64_t Int(const std::string& name, int64_t fallback = 0);
  bool Flag(const std::string& name) { return Int(name) != 0; }
  double Float(const std::string& name, double fallback = 0);
  Shape Ints(const std::string& name, const Shape& fallback = {});
  std::string Text(const std::string& name);
  // Refuses any value but these, of which the first is the fallback.
  std::string_view Choice(const std::string& name, std::initializer_list<std::string_view> choices);
  Var TensorValue(const std::string& name);  // Of a tensor, a number or a list that is present.
  // What old versions have as an attribute and newer ones as an input. Empty if it is neither.
  Shape IntsOrInput(const std::string& name, size_t input);
  // For an attribute that cannot change a result in the types that are supported.
  void Accept(const std::string& name) { read_.insert(name); }

  void RefuseUnreadAttributes() const;

 private:
  const onnx::AttributeProto* Find(const std::string& name);

  const onnx::NodeProto& proto_;
  const onnx::OpSchema& schema_;
  Trace& trace_;
  std::vector<std::optional<Var>> inputs_;
  std::set<std::string> read_;
};

// A node's outputs: at least as many as it names. Most have one.
struct Results : std::vector<Var> {
  using std::vector<Var>::vector;
  Results(Var only) : std::vector<Var>{only} {}  // NOLINT(google-explicit-constructor)
};

using Decomposition = Results (*)(OnnxNode&);
using Decompositions = std::map<std::string_view, Decomposition>;

// A decomposition that is one expression of the node `n`.
#define ONNX_IS(...) [](OnnxNode& n) -> Results { return __VA_ARGS__; }

// Each is a file of this folder. Operators in none of them go by their function body.
Decompositions Activations();
Decompositions Indexing();
Decompositions LinearAlgebra();
Decompositions Reductions();
Decompositions Resizing();
Decompositions Shapes();
Decompositions Windows();

}  // namespace fuseline::onnx_import
