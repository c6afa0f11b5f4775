// Graphs, written as arithmetic:
//
//   fuseline::expr::Builder builder;
//   const auto x = builder.Input("x", v1::F32, {-1, 3});
//   const auto y = Relu(MatMul(x, builder.Constant(w)) + builder.Constant(b));
//   absl::StatusOr<v1::Graph> graph = builder.Build({{"y", y}});
//
// graph.proto describes each operator and its attributes. The server validates the graph.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "fuseline/v1/graph.pb.h"

namespace fuseline::expr {

// A value in a Builder's graph. Cheap to copy.
class Symbol {
 public:
  // Adds a node, whose name and inputs it sets. There must be an operand.
  static Symbol Apply(v1::Node node, absl::Span<const Symbol> operands);

 private:
  friend class Builder;
  struct Sheet;

  Symbol(std::shared_ptr<Sheet> sheet, std::string name)
      : sheet_(std::move(sheet)), name_(std::move(name)) {}

  std::shared_ptr<Sheet> sheet_;
  std::string name_;
};

// Not thread-safe, and nor are its symbols. Names that start with "%" are its own.
class Builder {
 public:
  Builder();

  // A call gives them by name, or in this order. A size of -1 is any size.
  Symbol Input(std::string_view name, v1::DataType dtype, absl::Span<const int64_t> shape);
  // The same from a tensor without elements, which may have a quantization.
  Symbol Input(v1::Tensor declaration);

  Symbol Constant(v1::Tensor tensor);

  // An output that is an input, or is given twice, keeps its first name. Fails if any symbol came
  // from another builder.
  absl::StatusOr<v1::Graph> Build(const std::vector<std::pair<std::string, Symbol>>& outputs) const;

 private:
  std::shared_ptr<Symbol::Sheet> sheet_;
};

Symbol operator+(const Symbol& lhs, const Symbol& rhs);
Symbol operator-(const Symbol& lhs, const Symbol& rhs);
Symbol operator*(const Symbol& lhs, const Symbol& rhs);

// For the further operands of quantized products, use Symbol::Apply.
Symbol Gemm(const Symbol& a, const Symbol& b, const std::optional<Symbol>& c = {},
            const v1::Gemm& attributes = {});
Symbol MatMul(const Symbol& a, const Symbol& b, const v1::MatMul& attributes = {});
Symbol Conv2d(const Symbol& x, const Symbol& weights, const std::optional<Symbol>& bias = {},
              const v1::Conv2d& attributes = {});
Symbol LocallyConnected(const Symbol& x, const Symbol& weights,
                        const std::optional<Symbol>& bias = {},
                        const v1::LocallyConnected& attributes = {});

Symbol Relu(const Symbol& x);
Symbol Sigmoid(const Symbol& x);
Symbol Tanh(const Symbol& x);
Symbol Clamp(const Symbol& x, const v1::Clamp& attributes);
Symbol Cast(const Symbol& x, const v1::Cast& attributes);
Symbol Reduce(const Symbol& x, const v1::Reduce& attributes = {});
Symbol Pool2d(const Symbol& x, const v1::Pool2d& attributes = {});
Symbol Resize(const Symbol& x, const v1::Resize& attributes);
Symbol Softmax(const Symbol& x, const v1::Softmax& attributes = {});
Symbol Reshape(const Symbol& x, absl::Span<const int64_t> shape);
Symbol Transpose(const Symbol& x, absl::Span<const int64_t> perm = {});

}  // namespace fuseline::expr
