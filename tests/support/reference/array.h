// The reference's tensors: how their elements move, and how each type holds a number.

#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "graph/tensor.h"
#include "tests/support/reference/interval.h"

namespace fuseline::test {

// Row-major. Quantized and fixed-point elements are their codes.
struct Array {
  ElementType element;
  Shape shape;
  std::vector<Interval> elements;

  int rank() const { return static_cast<int>(shape.size()); }
  bool Is(TypeClass type_class) const { return element.type_class() == type_class; }
  const Interval& operator[](int64_t index) const { return elements[index]; }
};

// The array of `at(index)`. Given a number of samples, it asks for about that many elements, spread
// over every axis, and leaves the others unknown.
Array Tabulate(ElementType element, const Shape& shape, absl::FunctionRef<Interval(int64_t)> at,
               int64_t samples = 0);

// Axis i of the result is axis `axes[i]` of x.
Array Permute(const Array& x, const Shape& axes);
Array ChannelsLast(const Array& nchw);
Array ChannelsFirst(const Array& nhwc);

Shape BroadcastShape(const Shape& a, const Shape& b);

// The index in shape `from` that broadcasting to shape `to` puts at `index`.
int64_t BroadcastIndex(int64_t index, const Shape& from, const Shape& to);

// The number that a stored element means.
Interval Decode(ElementType element, Interval stored);

// A number as `element` stores it: floats and codes rounded to nearest even, integers truncated,
// all but floats saturated.
Interval Encode(ElementType element, Interval number);

// As Encode, but a fused kernel may keep a float unrounded: in F32, or inside a multiply-add.
Interval EncodeIntermediate(ElementType element, Interval number);

// The low bits of `value` as an integer type reads them.
Interval Wrap(ElementType element, uint64_t value);

// An exact integer in two's complement, for arithmetic that wraps.
inline uint64_t Bits(Interval integer) { return static_cast<int64_t>(integer.low); }

}  // namespace fuseline::test
