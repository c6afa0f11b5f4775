// The operators of graph.proto, as naively as they can be written. Operands must be valid.

#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "fuseline/v1/graph.pb.h"
#include "tests/support/reference/array.h"

namespace fuseline::test::reference {

using Operands = std::vector<const Array*>;
using Sizes = google::protobuf::RepeatedField<int64_t>;

// elementwise.cc
Array Add(const Array& lhs, const Array& rhs);
Array Sub(const Array& lhs, const Array& rhs);
Array Mul(const Array& lhs, const Array& rhs);
Array Relu(const Array& x);
Array Sigmoid(const Array& x);
Array Tanh(const Array& x);
Array Clamp(const v1::Clamp& op, const Array& x);
Array Cast(const v1::Cast& op, const Array& x);

// products.cc. `samples` is that of Tabulate.
Array Gemm(const v1::Gemm& op, const Operands& operands, int64_t samples);
Array MatMul(const v1::MatMul& op, const Operands& operands, int64_t samples);
Array Conv2d(const v1::Conv2d& op, const Operands& operands, int64_t samples);
Array LocallyConnected(const v1::LocallyConnected& op, const Operands& operands, int64_t samples);

// reductions.cc
Array Reduce(const v1::Reduce& op, const Array& x);
Array Softmax(const v1::Softmax& op, const Array& x);
// One element of a reduction of stored elements.
Interval Fold(v1::Reduce::Op op, ElementType element, absl::Span<const Interval> row);

// images.cc
Array Pool2d(const v1::Pool2d& op, const Array& x);
Array Resize(const v1::Resize& op, const Array& x);

// An element of a four-axis array in NHWC order.
struct Pixel {
  Pixel(int64_t index, const Shape& shape)
      : n(index / (shape[1] * shape[2] * shape[3])),
        i(index / (shape[2] * shape[3]) % shape[1]),
        j(index / shape[3] % shape[2]),
        c(index % shape[3]) {}

  int64_t n, i, j, c;
};

// How a window of `taps` slides along the height (axis 0) or width (axis 1) of an NHWC image.
struct Slide {
  Slide(int axis, const Array& image, int64_t taps, const Sizes& strides, const Sizes& pads,
        const Sizes& dilations = {});

  // The pixel under a tap of the window at `position`, or -1 in the padding.
  int64_t PixelAt(int64_t position, int64_t tap) const {
    const int64_t pixel = position * stride - before + tap * dilation;
    return pixel >= 0 && pixel < pixels ? pixel : -1;
  }

  int64_t pixels, stride, dilation, before, positions;
};

}  // namespace fuseline::test::reference
