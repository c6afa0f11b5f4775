// The expressions of elementwise operators, and the conversions between types.
//
// In registers, F16 is float, and every other type is its stored integer.

#pragma once

#include <vector>

#include "graph/graph.h"
#include "kernels/expression.h"

namespace fuseline {

// What a value of this type means, as a float.
Expression ToReal(const Expression& value, const ElementType& type);
// The value of this type that stands for a float. Saturates, and takes NaN for zero. A float stays.
Expression FromReal(const Expression& real, const ElementType& type);
// The same for a fixed-point or quantized type and a number that is not NaN. Ties go to even.
Expression Quantize(Expression number, const ElementType& type);

// The value of a tensor that has one element, as an argument and not a load.
Expression Immediate(const Tensor& tensor);

// Operands are over the result's domain, and have the given types.
Expression Compute(const Elementwise& op, std::vector<Expression> operands,
                   absl::Span<const ElementType> types);
Expression Compute(const Cast& op, std::vector<Expression> operands,
                   absl::Span<const ElementType> types);

}  // namespace fuseline
