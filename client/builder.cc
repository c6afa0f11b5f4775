#include "fuseline/builder.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace fuseline::expr {

struct Symbol::Sheet {
  v1::Graph graph;
  bool mixed = false;  // A node has an operand of another builder.

  std::string NextName() const {
    return absl::StrCat("%", graph.constants_size() + graph.nodes_size());
  }
};

namespace {

absl::Status Mixed() { return absl::InvalidArgumentError("a symbol belongs to another builder"); }

template <typename Attributes>
Symbol Make(Attributes* (v1::Node::*op)(), const Attributes& attributes,
            std::vector<Symbol> operands, const std::optional<Symbol>& last = {}) {
  v1::Node node;
  *(node.*op)() = attributes;
  if (last) operands.push_back(*last);
  return Symbol::Apply(std::move(node), operands);
}

}  // namespace

Symbol Symbol::Apply(v1::Node node, absl::Span<const Symbol> operands) {
  const std::shared_ptr<Sheet>& sheet = operands.at(0).sheet_;
  node.set_name(sheet->NextName());
  node.clear_inputs();
  for (const Symbol& operand : operands) {
    node.add_inputs(operand.name_);
    sheet->mixed |= operand.sheet_ != sheet;
  }
  return {sheet, (*sheet->graph.add_nodes() = std::move(node)).name()};
}

Builder::Builder() : sheet_(std::make_shared<Symbol::Sheet>()) {}

Symbol Builder::Input(std::string_view name, v1::DataType dtype, absl::Span<const int64_t> shape) {
  v1::Tensor declaration;
  declaration.set_name(name);
  declaration.set_dtype(dtype);
  declaration.mutable_shape()->Assign(shape.begin(), shape.end());
  return Input(std::move(declaration));
}

Symbol Builder::Input(v1::Tensor declaration) {
  return {sheet_, (*sheet_->graph.add_inputs() = std::move(declaration)).name()};
}

Symbol Builder::Constant(v1::Tensor tensor) {
  tensor.set_name(sheet_->NextName());
  return {sheet_, (*sheet_->graph.add_constants() = std::move(tensor)).name()};
}

absl::StatusOr<v1::Graph> Builder::Build(
    const std::vector<std::pair<std::string, Symbol>>& outputs) const {
  if (sheet_->mixed) return Mixed();
  v1::Graph graph = sheet_->graph;
  absl::flat_hash_map<std::string, std::string> names;
  for (const auto& [name, symbol] : outputs) {
    if (symbol.sheet_ != sheet_) return Mixed();
    if (symbol.name_.starts_with('%')) names.emplace(symbol.name_, name);
    graph.add_outputs(symbol.name_);
  }
  const auto rename = [&](std::string* name) {
    if (const auto given = names.find(*name); given != names.end()) *name = given->second;
  };
  for (v1::Tensor& constant : *graph.mutable_constants()) rename(constant.mutable_name());
  for (v1::Node& node : *graph.mutable_nodes()) {
    rename(node.mutable_name());
    for (std::string& input : *node.mutable_inputs()) rename(&input);
  }
  for (std::string& output : *graph.mutable_outputs()) rename(&output);
  return graph;
}

Symbol operator+(const Symbol& lhs, const Symbol& rhs) {
  return Make(&v1::Node::mutable_add, {}, {lhs, rhs});
}
Symbol operator-(const Symbol& lhs, const Symbol& rhs) {
  return Make(&v1::Node::mutable_sub, {}, {lhs, rhs});
}
Symbol operator*(const Symbol& lhs, const Symbol& rhs) {
  return Make(&v1::Node::mutable_mul, {}, {lhs, rhs});
}

Symbol Gemm(const Symbol& a, const Symbol& b, const std::optional<Symbol>& c,
            const v1::Gemm& attributes) {
  return Make(&v1::Node::mutable_gemm, attributes, {a, b}, c);
}
Symbol MatMul(const Symbol& a, const Symbol& b, const v1::MatMul& attributes) {
  return Make(&v1::Node::mutable_matmul, attributes, {a, b});
}
Symbol Conv2d(const Symbol& x, const Symbol& weights, const std::optional<Symbol>& bias,
              const v1::Conv2d& attributes) {
  return Make(&v1::Node::mutable_conv2d, attributes, {x, weights}, bias);
}
Symbol LocallyConnected(const Symbol& x, const Symbol& weights, const std::optional<Symbol>& bias,
                        const v1::LocallyConnected& attributes) {
  return Make(&v1::Node::mutable_locally_connected, attributes, {x, weights}, bias);
}

Symbol Relu(const Symbol& x) { return Make(&v1::Node::mutable_relu, {}, {x}); }
Symbol Sigmoid(const Symbol& x) { return Make(&v1::Node::mutable_sigmoid, {}, {x}); }
Symbol Tanh(const Symbol& x) { return Make(&v1::Node::mutable_tanh, {}, {x}); }
Symbol Clamp(const Symbol& x, const v1::Clamp& attributes) {
  return Make(&v1::Node::mutable_clamp, attributes, {x});
}
Symbol Cast(const Symbol& x, const v1::Cast& attributes) {
  return Make(&v1::Node::mutable_cast, attributes, {x});
}
Symbol Reduce(const Symbol& x, const v1::Reduce& attributes) {
  return Make(&v1::Node::mutable_reduce, attributes, {x});
}
Symbol Pool2d(const Symbol& x, const v1::Pool2d& attributes) {
  return Make(&v1::Node::mutable_pool2d, attributes, {x});
}
Symbol Resize(const Symbol& x, const v1::Resize& attributes) {
  return Make(&v1::Node::mutable_resize, attributes, {x});
}
Symbol Softmax(const Symbol& x, const v1::Softmax& attributes) {
  return Make(&v1::Node::mutable_softmax, attributes, {x});
}

Symbol Reshape(const Symbol& x, absl::Span<const int64_t> shape) {
  v1::Reshape attributes;
  attributes.mutable_shape()->Assign(shape.begin(), shape.end());
  return Make(&v1::Node::mutable_reshape, attributes, {x});
}

Symbol Transpose(const Symbol& x, absl::Span<const int64_t> perm) {
  v1::Transpose attributes;
  attributes.mutable_perm()->Assign(perm.begin(), perm.end());
  return Make(&v1::Node::mutable_transpose, attributes, {x});
}

}  // namespace fuseline::expr
