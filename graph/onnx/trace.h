// A graph as it is built from a model, for one set of inputs. Every value has its concrete type as
// soon as it exists, so an operator's decomposition is ordinary code over known shapes.

#pragma once

#include <deque>
#include <exception>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "graph/failure.h"
#include "graph/graph.h"
#include "graph/model.h"
#include "graph/onnx/import.h"

namespace fuseline::onnx_import {

// Ends a trace. It is thrown so that decompositions can be expressions, and never leaves import.cc.
struct Refusal : std::exception {
  explicit Refusal(absl::Status why) : status(std::move(why)) {}
  absl::Status status;
};

template <typename... Parts>
[[noreturn]] void Refuse(Reason reason, const Parts&... parts) {
  throw Refusal(Invalid(reason, parts...));
}

class Trace;

// A value of a trace.
struct Var {
  Trace* trace = nullptr;
  ValueId id = 0;

  const TensorType& type() const;
  const Shape& shape() const { return type().shape; }
  DType dtype() const { return type().element.dtype; }
  bool is_float() const { return type().element.type_class() == TypeClass::kFloat; }
  int rank() const { return type().rank(); }
  int64_t count() const { return type().count(); }
  // These take an axis that may count from the last, and refuse one that is out of range.
  int Axis(int64_t axis) const;
  int64_t size(int64_t axis) const { return shape()[Axis(axis)]; }

  // The operator that made it, if that is an `Op`.
  template <typename Op>
  const Op* MadeBy() const {
    return node() == nullptr ? nullptr : std::get_if<Op>(&node()->op);
  }
  bool MadeBy(std::string_view elementwise) const;
  const Node* node() const;
  Var operand(int i) const { return {trace, node()->operands[i]}; }

  friend bool operator==(const Var&, const Var&) = default;
};

class Trace {
 public:
  explicit Trace(Precision precision) : precision_(precision) {}

  Precision precision() const { return precision_; }

  // Values added from now on get this name, for messages and for `explain`.
  void SetName(std::string_view name) { name_ = Shorten(name); }

  // `data` may be empty.
  Var AddInput(const TensorType& type, absl::Cord data);
  Var AddConstant(Constant constant);
  Var AddConstant(Tensor tensor);  // One that the trace made, and so is known by its content.

  // Validates the node. A change from channels last to channels first moves past it where it can,
  // so that it meets its inverse before the next convolution and both vanish.
  Var Add(Operator op, std::vector<Var> operands);

  // The call fails with this message if any element of the BOOL `wrong` is true.
  void AddCheck(Var wrong, std::string message);

  bool IsConstant(Var value) const { return facts_[value.id].constant; }

  // A small value's elements, worked out on the host. This is how shape arithmetic folds.
  const std::vector<double>& Known(Var value);

  // Whether Known can give a value's elements cheaply, and without reading any input.
  bool IsKnownConstant(Var value);

  // Call it before working out a table on the host. Refuses once a trace has asked for too much.
  void Spend(int64_t elements);

  // The inputs whose elements Known has read. The graph holds only for those same elements.
  const std::set<int>& deciding_inputs() const { return deciding_inputs_; }

  // Keeps only what the outputs and the checks need.
  Specialization Finish(std::string id, absl::Span<const Var> outputs) &&;

 private:
  friend struct Var;

  struct Facts {
    TensorType type;
    bool constant = false;
    bool opaque = false;  // IsKnownConstant has given up on it.
  };

  Var Append(decltype(Value::source) source, Facts facts);
  Var AddAsGiven(Operator op, absl::Span<const Var> operands);
  Var AddTranspose(Shape perm, Var x);
  std::optional<Var> AddInChannelsLast(Operator op, std::vector<Var> operands);
  // Those that `value` needs and that are not yet known.
  std::set<ValueId> Missing(Var value, bool past_opaque) const;
  int64_t CostOf(ValueId id) const;
  std::vector<double> Evaluate(ValueId id);

  Precision precision_;
  std::string name_;
  std::deque<Value> values_;  // Deques, so that references to these last.
  std::deque<Facts> facts_;
  std::vector<ValueId> inputs_;
  std::vector<absl::Cord> input_data_;
  std::vector<std::pair<Var, std::string>> checks_;
  std::map<ValueId, std::vector<double>> known_;
  std::set<int> deciding_inputs_;
  int64_t spent_ = 0;
};

}  // namespace fuseline::onnx_import
