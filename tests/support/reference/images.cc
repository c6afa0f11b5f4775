#include <array>

#include "tests/support/reference/operators.h"

namespace fuseline::test::reference {
namespace {

Interval At(const Array& image, int64_t n, int64_t i, int64_t j, int64_t c) {
  return image[((n * image.shape[1] + i) * image.shape[2] + j) * image.shape[3] + c];
}

// Runs an operator that is written for NHWC in either layout.
template <typename Op>
Array InLayout(Array (*nhwc)(const Op&, const Array&), const Op& op, const Array& x) {
  return op.layout() == v1::NCHW ? ChannelsFirst(nhwc(op, ChannelsLast(x))) : nhwc(op, x);
}

Array PoolNhwc(const v1::Pool2d& op, const Array& x) {
  const int64_t height = op.size().empty() ? x.shape[1] : op.size(0);
  const int64_t width = op.size().empty() ? x.shape[2] : op.size(1);
  const Slide down(0, x, height, op.stride(), op.pad());
  const Slide across(1, x, width, op.stride(), op.pad());
  const bool average = op.op() == v1::Pool2d::AVERAGE;
  const Shape shape = {x.shape[0], down.positions, across.positions, x.shape[3]};
  return Tabulate(x.element, shape, [&](int64_t index) {
    const Pixel out(index, shape);
    std::vector<Interval> window;
    for (int64_t tap = 0; tap < height * width; ++tap) {
      const int64_t i = down.PixelAt(out.i, tap / width);
      const int64_t j = across.PixelAt(out.j, tap % width);
      if (i >= 0 && j >= 0) {
        window.push_back(At(x, out.n, i, j, out.c));
      } else if (average && op.count_padding()) {
        window.push_back(Interval::Exactly(x.element.zero_point));
      }
    }
    return Fold(average ? v1::Reduce::MEAN : v1::Reduce::MAX, x.element, window);
  });
}

// One division of whole numbers, so a position that is a whole or a half is exactly that.
double SourcePosition(v1::Resize::Coordinates coordinates, double i, double in, double out) {
  if (coordinates == v1::Resize::ASYMMETRIC) return i * in / out;
  if (coordinates == v1::Resize::ALIGN_CORNERS) return out > 1 ? i * (in - 1) / (out - 1) : 0;
  return std::clamp(((2 * i + 1) * in - out) / (2 * out), 0.0, in - 1);
}

struct Neighbour {
  int64_t pixel;
  double weight;
};

std::array<Neighbour, 2> Neighbours(double position, int64_t pixels) {
  const auto before = static_cast<int64_t>(position);
  const double fraction = position - before;
  return {{{before, 1 - fraction}, {std::min(before + 1, pixels - 1), fraction}}};
}

Array ResizeNhwc(const v1::Resize& op, const Array& x) {
  double largest = 0;
  for (const Interval stored : x.elements) {
    const double magnitude = Decode(x.element, stored).magnitude();
    if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
  }
  const Shape shape = {x.shape[0], op.size(0), op.size(1), x.shape[3]};
  return Tabulate(x.element, shape, [&](int64_t index) {
    const Pixel out(index, shape);
    const double i = SourcePosition(op.coordinates(), out.i, x.shape[1], shape[1]);
    const double j = SourcePosition(op.coordinates(), out.j, x.shape[2], shape[2]);
    if (op.mode() == v1::Resize::NEAREST) {
      const double bias = op.coordinates() == v1::Resize::ASYMMETRIC ? 0 : 0.5;
      return At(x, out.n, std::floor(i + bias), std::floor(j + bias), out.c);
    }
    Sum sum;
    for (const Neighbour row : Neighbours(i, x.shape[1])) {
      for (const Neighbour column : Neighbours(j, x.shape[2])) {
        const Interval pixel = Decode(x.element, At(x, out.n, row.pixel, column.pixel, out.c));
        sum.Add(row.weight * column.weight * pixel);
      }
    }
    // The weights inherit the rounding of a position in F32.
    const double margin = 4 * kEpsilon * (i + j + 2) * largest;
    return EncodeIntermediate(x.element, sum.Exact().Widened(0, margin));
  });
}

}  // namespace

Slide::Slide(int axis, const Array& image, int64_t taps, const Sizes& strides, const Sizes& pads,
             const Sizes& dilations)
    : pixels(image.shape[axis + 1]),
      stride(strides.empty() ? 1 : strides[axis]),
      dilation(dilations.empty() ? 1 : dilations[axis]),
      before(pads.empty() ? 0 : pads[2 * axis]) {
  const int64_t after = pads.empty() ? 0 : pads[2 * axis + 1];
  positions = (pixels + before + after - (taps - 1) * dilation - 1) / stride + 1;
}

Array Pool2d(const v1::Pool2d& op, const Array& x) { return InLayout(PoolNhwc, op, x); }
Array Resize(const v1::Resize& op, const Array& x) { return InLayout(ResizeNhwc, op, x); }

}  // namespace fuseline::test::reference
