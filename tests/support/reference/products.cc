#include <numeric>
#include <utility>

#include "tests/support/reference/operators.h"

namespace fuseline::test::reference {
namespace {

using Row = absl::Span<const Interval>;

enum Role : uint8_t { kLeft, kRight, kAddend, kScales, kZeroPoints };

// One element of a product: alpha * (a sum of products) + beta * addend, in any type.
class Dot {
 public:
  Dot(const Operands& operands, int64_t channel)
      : type_class_(operands[kLeft]->element.type_class()),
        left_(operands[kLeft]->element),
        right_(operands[kRight]->element) {
    if (operands.size() > kScales) right_.scale = (*operands[kScales])[channel].low;
    if (operands.size() > kZeroPoints) right_.zero_point = (*operands[kZeroPoints])[channel].low;
  }

  void Add(Row a, Row b) {
    if (type_class_ == TypeClass::kFixedPoint) {
      AddFixedPoint(a, b);
      return;
    }
    Sum sum = sum_;
    for (size_t k = 0; k < a.size(); ++k) sum.AddProduct(Centre(a[k], left_), Centre(b[k], right_));
    sum_ = sum;
  }

  Interval Finish(ElementType result, Interval addend, double alpha = 1, double beta = 1) const {
    if (beta == 0) addend = {};
    if (type_class_ == TypeClass::kFixedPoint) return FinishFixedPoint(addend, alpha, beta);
    if (type_class_ == TypeClass::kQuantized) {
      const double step = static_cast<double>(left_.scale) * right_.scale;
      return Encode(result, (alpha * step * sum_.Exact()).Widened(4 * kEpsilon) +
                                (beta * step * addend).Widened(4 * kEpsilon));
    }
    // The sum may start from the addend, which then shares in every rounding.
    return EncodeIntermediate(
        result, alpha * sum_.Rounded() + (beta * addend).Widened(RoundingOver(sum_.count())));
  }

 private:
  static Interval Centre(Interval x, const ElementType& element) {
    return {x.low - element.zero_point, x.high - element.zero_point};
  }

  static int64_t Saturate(int64_t value, int bits) {
    const int64_t limit = int64_t{1} << (bits - 1);
    return std::clamp(value, -limit, limit - 1);
  }

  int64_t Multiply(int64_t a, int64_t b) const {
    return (a * b + (int64_t{1} << (left_.fraction_bits - 1))) >> left_.fraction_bits;
  }

  void AddFixedPoint(Row a, Row b) {
    const int wide = 16 * left_.bytes();
    int64_t total = fixed_point_total_;
    for (size_t k = 0; k < a.size(); ++k) {
      if (!a[k].exact() || !b[k].exact()) {
        exact_ = false;
        return;
      }
      total = Saturate(total + Multiply(a[k].low, b[k].low), wide);
    }
    fixed_point_total_ = total;
  }

  Interval FinishFixedPoint(Interval addend, double alpha, double beta) const {
    if (!exact_ || !addend.exact()) return Interval::Unknown();
    const int bits = 8 * left_.bytes();
    const auto scaled = [&](double factor, int64_t value) {
      const int64_t code = Saturate(std::llround(std::ldexp(factor, left_.fraction_bits)), bits);
      return Saturate(Multiply(code, Saturate(value, bits)), bits);
    };
    return Interval::Exactly(
        Saturate(scaled(alpha, fixed_point_total_) + scaled(beta, addend.low), bits));
  }

  TypeClass type_class_;
  ElementType left_;
  ElementType right_;
  Sum sum_;
  int64_t fixed_point_total_ = 0;
  bool exact_ = true;
};

template <typename Op>
ElementType ResultElement(const Op& op, const Operands& operands) {
  ElementType element = operands[kLeft]->element;
  if (op.has_output_scale()) element.scale = op.output_scale();
  if (op.has_output_zero_point()) element.zero_point = op.output_zero_point();
  return element;
}

Interval AddendAt(const Operands& operands, int64_t index, const Shape& shape) {
  if (operands.size() <= kAddend) return {};
  return (*operands[kAddend])[BroadcastIndex(index, operands[kAddend]->shape, shape)];
}

Row RowOf(const Array& x, int64_t first, int64_t length) {
  return Row(x.elements).subspan(first, length);
}

// A factor of a matrix product as [batch..., rows, K].
Array WithKLast(const Array& x, bool k_is_last) {
  if (x.rank() == 1) return {x.element, {1, x.shape[0]}, x.elements};
  Shape axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (!k_is_last) std::swap(axes[x.rank() - 2], axes.back());
  return Permute(x, axes);
}

// Filters are [count, KH, KW, channels] and read `channels` channels of an NHWC image.
struct Windows {
  void Accumulate(Dot& dot, const Pixel& out, int64_t filter, int64_t first_channel) const {
    const int64_t channels = filters.shape[3];
    for (int64_t u = 0; u < filters.shape[1]; ++u) {
      for (int64_t v = 0; v < filters.shape[2]; ++v) {
        const int64_t i = down.PixelAt(out.i, u);
        const int64_t j = across.PixelAt(out.j, v);
        if (i < 0 || j < 0) continue;
        const int64_t pixel = (out.n * image.shape[1] + i) * image.shape[2] + j;
        const int64_t tap = (filter * filters.shape[1] + u) * filters.shape[2] + v;
        dot.Add(RowOf(image, pixel * image.shape[3] + first_channel, channels),
                RowOf(filters, tap * channels, channels));
      }
    }
  }

  Array image;
  Array filters;
  Slide down;
  Slide across;
};

Windows MakeWindows(Array image, Array filters, const Sizes& stride, const Sizes& pad,
                    const Sizes& dilation = {}) {
  const Slide down(0, image, filters.shape[1], stride, pad, dilation);
  const Slide across(1, image, filters.shape[2], stride, pad, dilation);
  return {std::move(image), std::move(filters), down, across};
}

}  // namespace

Array Gemm(const v1::Gemm& op, const Operands& operands, int64_t samples) {
  const Array a = WithKLast(*operands[kLeft], !op.transpose_a());
  const Array b = WithKLast(*operands[kRight], op.transpose_b());
  const int64_t rows = a.shape[a.rank() - 2];
  const int64_t columns = b.shape[b.rank() - 2];
  const int64_t depth = a.shape.back();
  const Shape a_batch(a.shape.begin(), a.shape.end() - 2);
  const Shape b_batch(b.shape.begin(), b.shape.end() - 2);
  const Shape batch = BroadcastShape(a_batch, b_batch);
  Shape shape = batch;
  if (operands[kLeft]->rank() > 1) shape.push_back(rows);
  if (operands[kRight]->rank() > 1) shape.push_back(columns);

  const ElementType element = ResultElement(op, operands);
  const auto at = [&](int64_t index) {
    const int64_t matrix = index / (rows * columns);
    const int64_t row = BroadcastIndex(matrix, a_batch, batch) * rows + index / columns % rows;
    const int64_t column = BroadcastIndex(matrix, b_batch, batch) * columns + index % columns;
    Dot dot(operands, index % columns);
    dot.Add(RowOf(a, row * depth, depth), RowOf(b, column * depth, depth));
    return dot.Finish(element, AddendAt(operands, index, shape), op.has_alpha() ? op.alpha() : 1,
                      op.has_beta() ? op.beta() : 1);
  };
  return Tabulate(element, shape, at, samples);
}

Array MatMul(const v1::MatMul& op, const Operands& operands, int64_t samples) {
  v1::Gemm gemm;
  gemm.set_transpose_a(op.transpose_a());
  gemm.set_transpose_b(op.transpose_b());
  if (op.has_output_scale()) gemm.set_output_scale(op.output_scale());
  if (op.has_output_zero_point()) gemm.set_output_zero_point(op.output_zero_point());
  return Gemm(gemm, operands, samples);
}

Array Conv2d(const v1::Conv2d& op, const Operands& operands, int64_t samples) {
  const bool nchw = op.layout() == v1::NCHW;
  const auto nhwc = [&](const Array* x) { return nchw ? ChannelsLast(*x) : *x; };
  const Windows windows = MakeWindows(nhwc(operands[kLeft]), nhwc(operands[kRight]), op.stride(),
                                      op.pad(), op.dilation());
  const int64_t filters = windows.filters.shape[0];
  const int64_t filters_per_group = filters / (op.has_groups() ? op.groups() : 1);
  const Shape shape = {windows.image.shape[0], windows.down.positions, windows.across.positions,
                       filters};

  const ElementType element = ResultElement(op, operands);
  const auto at = [&](int64_t index) {
    const Pixel out(index, shape);
    Dot dot(operands, out.c);
    windows.Accumulate(dot, out, out.c, out.c / filters_per_group * windows.filters.shape[3]);
    return dot.Finish(element, AddendAt(operands, index, shape));
  };
  Array result = Tabulate(element, shape, at, samples);
  return nchw ? ChannelsFirst(result) : std::move(result);
}

Array LocallyConnected(const v1::LocallyConnected& op, const Operands& operands, int64_t samples) {
  const Array& weights = *operands[kRight];
  const Shape& w = weights.shape;
  const Array filters = {weights.element, {w[0] * w[1], w[2], w[3], w[4]}, weights.elements};
  const Windows windows =
      MakeWindows(ChannelsLast(*operands[kLeft]), ChannelsLast(filters), op.stride(), op.pad());
  const Shape shape = {windows.image.shape[0], windows.down.positions, windows.across.positions,
                       w[1]};

  const auto at = [&](int64_t index) {
    const Pixel out(index, shape);
    const int64_t filter = (out.i * shape[2] + out.j) * w[1] + out.c;
    Dot dot(operands, out.c);
    windows.Accumulate(dot, out, filter, 0);
    return dot.Finish(weights.element, AddendAt(operands, filter, {w[0], w[1]}));
  };
  return ChannelsFirst(Tabulate(weights.element, shape, at, samples));
}

}  // namespace fuseline::test::reference
