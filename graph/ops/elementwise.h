// Operators that compute each element of the result from the same element of their operands.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "graph/ops/operand.h"

namespace fuseline {

// Everything that the server knows about one elementwise operator.
struct ElementwiseRow {
  enum class Form : uint8_t {
    kFloats,      // Of floats or quantized values, giving the same type.
    kNumbers,     // Of integers too.
    kOrdered,     // Of bools too.
    kComparison,  // As kOrdered, giving a bool.
    kChoice,      // As kOrdered, after a first operand that is a bool.
  };
  struct Attribute {
    std::string_view name;  // A `double` field of the operator's proto message; empty if unused.
    double fallback;
  };

  std::string_view name;  // If it is a field of fuseline.v1.Node.op, callers may use it.
  int operands;
  Form form;
  // OpenCL C, valid for scalars and vectors alike: $0, $1... are the operands, $a and $b the
  // attributes, and $T their type. Floats and quantized values arrive as float, the rest as long.
  // math_NAME$W is a function of kernels/cl/math.cl.
  std::string_view code;
  // The same on the host, for those that models compute shapes with.
  double (*on_host)(double, double, double) = nullptr;
  std::string_view integer_code;  // If it differs.
  std::array<Attribute, 2> attributes = {};
  bool attributes_are_a_range = false;

  int first_value() const { return form == Form::kChoice ? 1 : 0; }
};

// Null where there is no such operator.
const ElementwiseRow* FindElementwise(std::string_view name);

struct Elementwise {
  const ElementwiseRow* row = nullptr;
  std::array<double, 2> attributes = {};
  std::optional<int> in_place;  // The operand whose buffer the result may take.

  static constexpr FusionClass kFusion = FusionClass::kElementwise;
  std::string_view name() const { return row->name; }
  Arity arity() const { return {row->operands, row->operands}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  bool KeepsRowsApart(Operands operands, const TensorType& result) const;
};

struct Cast {
  ElementType to;

  static constexpr FusionClass kFusion = FusionClass::kElementwise;
  static std::string_view name() { return "cast"; }
  static Arity arity() { return {1, 1}; }
  absl::StatusOr<TensorType> Infer(Operands operands) const;
  static bool KeepsRowsApart(Operands, const TensorType&) { return true; }
};

}  // namespace fuseline
