// GEMM, convolution and locally connected as matrix products, in each type's arithmetic.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/arithmetic.h"
#include "kernels/lower/lower.h"
#include "kernels/lower/matrix.h"
#include "kernels/lower/window.h"

namespace fuseline {
namespace {

using enum CType;

// Quantized and integer sums wrap, which only unsigned arithmetic promises. Fixed point sums at
// twice its width.
CType SumType(const ElementType& type) {
  if (type.type_class() == TypeClass::kFloat) return kFloat;
  if (type.type_class() == TypeClass::kFixedPoint) return type.dtype == DType::kQS8 ? kShort : kInt;
  return type.dtype == DType::kS64 ? kLong : kUint;
}

// An operand as the main loop multiplies it.
Expression Factor(const Expression& value, const ElementType& type) {
  Expression factor = Convert(SumType(type), value);
  if (type.type_class() != TypeClass::kQuantized) return factor;
  return Apply(kUint, "$0 - $a", {factor}, {type.zero_point});
}

// The right operand, given over [..., channels, depth].
Expression RightFactor(const Site& site, const Expression& value, int64_t depth) {
  if (site.operands.size() <= kChannelZeroPoints) return Factor(value, site.types[kRight].element);
  const int64_t channels = site.types[kChannelZeroPoints].count();
  const Shape shape = {site.types[kRight].count() / channels / depth, channels, depth};
  const Expression zero_points =
      Remap(site.operands[kChannelZeroPoints], IndexMap::Broadcast({channels, 1}, shape));
  return Apply(kUint, "$0 - $1", {Convert(kUint, value), Convert(kUint, zero_points)});
}

// For a product over `domain`, to which the right operand's `channels` broadcast.
std::optional<ZeroPoints> ZeroPointsOf(const Site& site, const Shape& channels,
                                       const Shape& domain) {
  if (site.result.element.type_class() != TypeClass::kQuantized) return std::nullopt;
  ZeroPoints zero = {site.types[kLeft].element.zero_point};
  if (site.operands.size() > kChannelZeroPoints) {
    zero.b = Convert(
        kUint, Remap(site.operands[kChannelZeroPoints], IndexMap::Broadcast(channels, domain)));
  } else if (const int32_t all = site.types[kRight].element.zero_point; all != 0) {
    zero.b = Apply(kUint, "$a", {}, {all});
  }
  return zero;
}

// alpha * sum + beta * addend. The addend is optional, and over the result.
struct Scaling {
  float alpha = 1;
  float beta = 1;
  Expression addend;
};

Expression FixedPointResult(const Expression& sum, const Scaling& scaling,
                            const ElementType& type) {
  const DTypeTraits& traits = Traits(type.dtype);
  const CType storage = StorageOf(type.dtype);
  const auto times = [&](float factor, const Expression& value) {
    const double code = std::round(std::ldexp(double{factor}, type.fraction_bits));
    return Saturate(storage,
                    Apply(kInt, "($a * $0 + $b) >> $c", {Convert(kInt, value)},
                          {static_cast<int32_t>(std::clamp(code, traits.lowest, traits.highest)),
                           1 << (type.fraction_bits - 1), type.fraction_bits}));
  };
  Expression product = times(scaling.alpha, Saturate(storage, sum));
  if (scaling.addend == nullptr) return product;
  return Apply(storage, "add_sat($0, $1)", {product, times(scaling.beta, scaling.addend)});
}

// All but one multiply-add depends on the channel alone, so that a kernel does it once for many
// rows.
Expression QuantizedResult(const Site& site, const Expression& sum, const Scaling& scaling) {
  const ElementType& type = site.result.element;
  // A step of the sum in steps of the result, the ratio being formed in double precision.
  const double ratio = double{site.types[kLeft].element.scale} / type.scale;
  Expression step =
      Apply(kFloat, "$a", {}, {static_cast<float>(ratio * site.types[kRight].element.scale)});
  if (site.operands.size() > kChannelScales) {
    const Shape& channels = site.types[kChannelScales].shape;
    const IndexMap map =
        IndexMap::Broadcast(channels, {site.result.count() / channels[0], channels[0]});
    step = Apply(kFloat, "$a * $0", {Remap(site.operands[kChannelScales], map)},
                 {static_cast<float>(ratio)});
  }
  // Small enough that no sum makes it infinite, so the result is never NaN.
  const auto steps = [&](float factor) {
    return Apply(kFloat, "$0 == $0 ? clamp($0, -0x1p90f, 0x1p90f) : 0",
                 {Apply(kFloat, "$a * $0", {step}, {factor})});
  };
  const Expression number = Convert(kFloat, Convert(kInt, sum));
  const ElementType in_steps = {type.dtype, 1, type.zero_point};
  if (scaling.addend == nullptr) {
    return Quantize(Apply(kFloat, "$0 * $1", {number, steps(scaling.alpha)}), in_steps);
  }
  const Expression addend =
      Apply(kFloat, "$0 * $1", {Convert(kFloat, scaling.addend), steps(scaling.beta)});
  return Quantize(Apply(kFloat, "$0 * $1 + $2", {number, steps(scaling.alpha), addend}), in_steps);
}

// The node's value, over a result whose last axis is the channels.
Expression Result(const Site& site, const Expression& sum, const Scaling& scaling) {
  const ElementType& type = site.result.element;
  if (type.type_class() == TypeClass::kFixedPoint) return FixedPointResult(sum, scaling, type);
  if (type.type_class() == TypeClass::kInteger) {
    return Convert(StorageOf(type.dtype),
                   scaling.addend == nullptr
                       ? sum
                       : Apply(sum->type, "$0 + $1", {sum, Convert(sum->type, scaling.addend)}));
  }
  if (type.type_class() == TypeClass::kQuantized) return QuantizedResult(site, sum, scaling);
  if (scaling.addend == nullptr) return Apply(kFloat, "$a * $0", {sum}, {scaling.alpha});
  return Apply(kFloat, "$a * $0 + $b * $1", {sum, scaling.addend}, {scaling.alpha, scaling.beta});
}

// The optional third operand over `shape`, to which it broadcasts.
Expression Addend(const Site& site, const Shape& shape) {
  if (site.operands.size() <= kAddend) return nullptr;
  return Remap(site.operands[kAddend], IndexMap::Broadcast(site.types[kAddend].shape, shape));
}

// A sum of nothing is zero, and the rest of the node and its epilogue still run.
bool LowerIfEmpty(const Site& site, const Epilogue& epilogue, Draft& draft) {
  if (site.types[kLeft].count() > 0 && site.types[kRight].count() > 0) return false;
  LowerElementwise(epilogue.Given({Apply(SumType(site.result.element), "0", {})}),
                   site.result.count(), draft);
  return true;
}

Epilogue WithResult(const Site& site, const Epilogue& epilogue, const Scaling& scaling) {
  return epilogue.Given({Result(site, FromLoop(SumType(site.result.element)), scaling)});
}

Expression SwapLastTwo(const Expression& value, const Shape& shape) {
  Shape axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[axes.size() - 2], axes.back());
  return Remap(value, IndexMap::Permute(shape, axes));
}

}  // namespace

void Lower(const Gemm& op, const Site& site, Draft& draft) {
  const Scaling scaling = {op.alpha, op.beta,
                           op.beta == 0 ? nullptr : Addend(site, site.result.shape)};
  const Epilogue epilogue = WithResult(site, site.epilogue, scaling);
  if (LowerIfEmpty(site, epilogue, draft)) return;

  const Shape& a_shape = site.types[kLeft].shape;
  const Shape& b_shape = site.types[kRight].shape;
  Expression a = site.operands[kLeft];
  Expression b = site.operands[kRight];
  if (a_shape.size() > 1 && op.transpose_a) a = SwapLastTwo(a, a_shape);
  if (b_shape.size() > 1 && !op.transpose_b) b = SwapLastTwo(b, b_shape);
  const Shape left = op.LeftMatrices(a_shape);
  Shape right = op.RightMatrices(b_shape);
  const int64_t k = left.back();
  const int64_t m = left[left.size() - 2];
  const int64_t n = right.back();
  a = Factor(a, site.types[kLeft].element);
  b = RightFactor(site, b, k);

  // Each matrix as one axis, so that the batch axes broadcast around it.
  const size_t batch_axes = std::max(left.size(), right.size()) - 2;
  const auto with_matrix = [](absl::Span<const int64_t> shape, size_t axes, int64_t size) {
    Shape result(shape.begin(), shape.begin() + axes);
    result.push_back(size);
    return result;
  };
  const Shape all = with_matrix(site.result.shape, batch_axes, m * k);
  a = Remap(a, IndexMap::Broadcast(with_matrix(left, left.size() - 2, m * k), all));

  // Along a batch axis that B lacks, A's matrices are only more rows. So B is never repeated.
  right.insert(right.begin(), batch_axes + 2 - right.size(), 1);
  Shape order(batch_axes + 1);
  std::iota(order.begin(), order.end(), 0);
  std::stable_partition(order.begin(), order.end() - 1, [&](int64_t i) { return right[i] > 1; });
  const int64_t batch = Product(right) / (n * k);
  const int64_t rows = site.result.count() / (batch * n);
  const Shape results = with_matrix(all, batch_axes, m * n);
  LowerMatrixProduct({{batch, rows, k, Remap(a, IndexMap::Permute(all, order))},
                      {batch, n, k, b},
                      epilogue.Remapped(IndexMap::Permute(results, order)),
                      site.result.element.fraction_bits,
                      op.allow_tf32,
                      ZeroPointsOf(site, {n}, {batch, rows, n})},
                     draft);
}

void Lower(const Conv2d& op, const Site& site, Draft& draft) {
  const Image image = Image::Of(site.types[kLeft].shape, op.layout);
  const Image filters = Image::Of(site.types[kRight].shape, op.layout);
  const Image result = Image::Of(site.result.shape, op.layout);
  const Epilogue epilogue =
      WithResult(site, site.epilogue.Remapped(FromNhwc(result, op.layout)),
                 {.addend = Addend(site, result.ToShape(ImageLayout::kNhwc))});
  if (LowerIfEmpty(site, epilogue, draft)) return;

  Sliding sliding = {
      image, op.window, {filters.height, filters.width}, {result.height, result.width}};
  const int64_t pixels = result.batch * result.height * result.width;
  const int64_t n = filters.batch / op.groups;
  const int64_t k = filters.height * filters.width * filters.channels;
  const Expression x =
      Factor(Remap(site.operands[kLeft], FromNhwc(image, op.layout)), site.types[kLeft].element);
  const Expression weights =
      RightFactor(site, Remap(site.operands[kRight], FromNhwc(filters, op.layout)), k);

  // Depthwise: each result has one input channel, so a matrix tile would have nothing to share.
  const int64_t inputs = site.types[kLeft].count();
  if (op.groups > 1 && filters.channels == 1 && inputs * n <= kMaxElements) {
    sliding.image.channels *= n;
    Matrices by_tap = Matrices{1, filters.batch, k, weights}.Transposed();
    if (op.layout == ImageLayout::kNhwc) {  // Vectors run along the channels.
      const bool halves = site.result.element.dtype == DType::kF16;
      by_tap = Pack(by_tap, halves ? kHalf : weights->type, 1, /*panels=*/false, draft);
    }
    LowerWindowFold(sliding, op.layout, Monoid::Sum(),
                    Remap(x, IndexMap::Broadcast({inputs, 1}, {inputs, n})), by_tap.value, epilogue,
                    draft);
    return;
  }

  const auto by_group = [&](int64_t channels) {
    return IndexMap::Permute({pixels, op.groups, channels}, {1, 0, 2});
  };
  Matrices a = {op.groups, pixels, k, x, Windows{sliding, filters.channels}};
  if (k == filters.channels && op.window.stride == Window().stride &&
      op.window.pad == Window().pad) {
    a = {op.groups, pixels, k, Remap(x, by_group(k))};  // Each window is just its pixel.
  }
  LowerMatrixProduct({a,
                      {op.groups, n, k, weights},
                      epilogue.Remapped(by_group(n)),
                      0,
                      op.allow_tf32,
                      ZeroPointsOf(site, {op.groups, 1, n}, {op.groups, pixels, n})},
                     draft);
}

void Lower(const LocallyConnected& op, const Site& site, Draft& draft) {
  const Image image = Image::Of(site.types[kLeft].shape, ImageLayout::kNchw);
  const Image result = Image::Of(site.result.shape, ImageLayout::kNchw);
  const Shape& weights = site.types[kRight].shape;
  const int64_t positions = weights[0];
  const int64_t k = weights[2] * weights[3] * weights[4];
  const Shape nhwc = {image.batch, positions, result.channels};
  const Epilogue epilogue =
      WithResult(site, site.epilogue.Remapped(FromNhwc(result, ImageLayout::kNchw)),
                 {.addend = Addend(site, nhwc)});
  if (LowerIfEmpty(site, epilogue, draft)) return;

  const Sliding sliding = {
      image, op.window, {weights[3], weights[4]}, {result.height, result.width}};
  const Expression x = Remap(site.operands[kLeft], FromNhwc(image, ImageLayout::kNchw));
  LowerMatrixProduct(
      {{positions, image.batch, k, x, Windows{sliding, image.channels, /*locally_connected=*/true}},
       {positions, result.channels, k, site.operands[kRight]},
       epilogue.Remapped(IndexMap::Permute(nhwc, {1, 0, 2}))},
      draft);
}

}  // namespace fuseline
