// Operators that compute each element of the result from the same element of their operands.

#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "graph/ops/operand.h"

namespace fuseline {

// Everything that the server knows about one elementwise operator.
struct ElementwiseRow {
  struct Attribute {
    std::string_view name;  // A `double` field of the operator's proto message; empty if unused.
    double fallback;
  };

  std::string_view name;  // A field of fuseline.v1.Node.op.
  int operands;
  // OpenCL C, valid for scalars and vectors alike: $0 and $1 are the operands, $a and $b the
  // attributes. Floats and quantized values arrive as float, integers as long.
  std::string_view code;
  bool takes_integers = false;
  std::array<Attribute, 2> attributes = {};
  bool attributes_are_a_range = false;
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
