// The primitives as functions and operators on traced values. Axes may count from the last.

#pragma once

#include <string_view>
#include <vector>

#include "graph/onnx/trace.h"

namespace fuseline::onnx_import {

Var Numbers(Trace& trace, DType dtype, const Shape& shape, absl::Span<const double> values);
Var Iota(Trace& trace, DType dtype, const Shape& shape);  // 0, 1, 2... in row-major order.
inline Var ScalarLike(Var x, double value) { return Numbers(*x.trace, x.dtype(), {}, {value}); }

// Far enough for "to the end", and near enough that sums of a few cannot overflow.
inline constexpr int64_t kFar = int64_t{1} << 60;

// A known value as whole numbers, within kFar.
Shape Integers(Var x);
// The one element of a known value.
double OnlyElement(Var x);

// An operand of an elementwise operator: a value, or a number of its neighbour's type.
struct Arg {
  Arg(Var value) : var(value) {}        // NOLINT(google-explicit-constructor)
  Arg(double value) : number(value) {}  // NOLINT(google-explicit-constructor)

  Var var;
  double number = 0;
};

// A row of the elementwise table.
Var Map(std::string_view name, const std::vector<Arg>& args);

inline Var operator+(Arg a, Arg b) { return Map("add", {a, b}); }
inline Var operator-(Arg a, Arg b) { return Map("sub", {a, b}); }
inline Var operator*(Arg a, Arg b) { return Map("mul", {a, b}); }
inline Var operator/(Arg a, Arg b) { return Map("div", {a, b}); }
inline Var operator<(Arg a, Arg b) { return Map("less", {a, b}); }
inline Var operator<=(Arg a, Arg b) { return Map("less_equal", {a, b}); }
inline Var Equal(Arg a, Arg b) { return Map("equal", {a, b}); }
inline Var Min(Arg a, Arg b) { return Map("min", {a, b}); }
inline Var Max(Arg a, Arg b) { return Map("max", {a, b}); }
inline Var And(Var a, Var b) { return Min(a, b); }
inline Var Or(Var a, Var b) { return Max(a, b); }
inline Var Not(Var x) { return Equal(x, 0); }
inline Var Where(Var condition, Arg a, Arg b) { return Map("where", {condition, a, b}); }
inline Var IsNaN(Var x) { return Not(Equal(x, x)); }
Var CastTo(DType dtype, Var x);

// These keep axis 0 free where they keep its size, so that the graph can run a merged batch.
Var Reshaped(Var x, Shape shape);
Var Expanded(Var x, Shape shape);
// With the axes [begin, end) replaced by `sizes`.
Var Regrouped(Var x, int begin, int end, const Shape& sizes);
inline Var Unsqueezed(Var x, int axis) { return Regrouped(x, axis, axis, {1}); }
// A vector, shaped to broadcast along one axis of a tensor of this rank. A single element stays.
Var AlongAxis(Var vector, int axis, int rank);

Var Transposed(Var x, Shape perm);
Var MovedAxis(Var x, int64_t from, int64_t to);
Var Sliced(Var x, int64_t axis, int64_t start, int64_t size, int64_t step = 1);
inline Var Flipped(Var x, int64_t axis) {
  return Sliced(x, axis, x.size(axis) - 1, x.size(axis), -1);
}
Var Joined(std::vector<Var> parts, int64_t axis);
// A negative amount removes elements.
Var Padded(Var x, int64_t axis, int64_t before, int64_t after, Var fill);
Var Gathered(Var data, Var indices, int64_t axis, bool by_element = false);
// Over no axes it is a reduction of each element alone.
Var Reduced(Reduce::Kind kind, Var x, const Shape& axes, bool keep_dims);
Shape AxesBetween(int begin, int end);

// A convolution or a matrix product, at the trace's precision.
template <typename Op>
Var AddProduct(Op op, std::vector<Var> operands);
inline Var Multiplied(Var a, Var b) { return AddProduct(Gemm{.is_matmul = true}, {a, b}); }

}  // namespace fuseline::onnx_import
