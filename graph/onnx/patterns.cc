#include "graph/onnx/patterns.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "graph/onnx/algebra.h"

namespace fuseline::onnx_import {
namespace {

// How far a pattern follows a chain of like nodes, which any number of others may read.
constexpr int kMostLinks = 8;

// Only a plain constant, or what shapes give: reading an input would tie the graph to its value.
std::optional<double> ConstantScalar(Var x) {
  return x.count() == 1 && x.trace->IsKnownConstant(x) ? std::optional(OnlyElement(x))
                                                       : std::nullopt;
}

// The first axis of a mean over the last axes that keeps them.
std::optional<int> TrailingMean(Var mean) {
  const auto* op = mean.MadeBy<Reduce>();
  if (op == nullptr || op->kind != Reduce::Kind::kMean || !op->keep_dims) return std::nullopt;
  const int first = mean.rank() - static_cast<int>(op->axes.size());
  return std::ranges::min(op->axes) == first ? std::optional(first) : std::nullopt;
}

Var WithoutFloatCasts(Var x) {
  for (int i = 0; i < kMostLinks && x.MadeBy<Cast>() != nullptr; ++i) {
    if (!x.is_float() || !x.operand(0).is_float()) break;
    x = x.operand(0);
  }
  return x;
}

// Of where(isnan(x), 0, x), gives x.
Var WithoutNanGuard(Var y) {
  if (!y.MadeBy("where") || ConstantScalar(y.operand(1)) != 0) return y;
  const Var x = y.operand(2);
  const Var is_nan = y.operand(0);
  if (!is_nan.MadeBy("equal") || ConstantScalar(is_nan.operand(1)) != 0) return y;
  const Var same = is_nan.operand(0);
  return same.MadeBy("equal") && same.operand(0) == x && same.operand(1) == x ? x : y;
}

// Divides constant factors out of `x`, into `scale`.
Var WithoutScale(Var x, double& scale) {
  x = WithoutFloatCasts(x);
  for (int i = 0; i < kMostLinks && (x.MadeBy("mul") || x.MadeBy("div")); ++i) {
    const int side = x.MadeBy("mul") && x.operand(0).count() == 1 ? 0 : 1;
    const std::optional<double> factor = ConstantScalar(x.operand(side));
    if (!factor || x.operand(1 - side).shape() != x.shape()) break;
    scale = x.MadeBy("mul") ? scale * *factor : scale / *factor;
    x = WithoutFloatCasts(x.operand(1 - side));
  }
  return x;
}

// where(keep, scale * product + bias, fill).
struct Scores {
  Var product;
  double scale = 1;
  std::optional<Var> bias;
  std::optional<Var> keep;
  double fill = 0;
};

Scores TakeApart(Var x) {
  Scores scores;
  x = WithoutFloatCasts(x);
  for (int side = 1; side <= 2 && !scores.keep && x.MadeBy("where"); ++side) {
    const std::optional<double> fill = ConstantScalar(x.operand(side));
    if (!fill) continue;
    scores.fill = *fill;
    scores.keep = side == 1 ? Not(x.operand(0)) : x.operand(0);
    x = WithoutFloatCasts(x.operand(3 - side));
  }
  for (int i = 0; i < kMostLinks && x.MadeBy("add"); ++i) {
    double unused = 1;
    const int side = WithoutScale(x.operand(1), unused).MadeBy<Gemm>() != nullptr ? 0 : 1;
    const Var term = CastTo(DType::kF32, x.operand(side));
    scores.bias = scores.bias ? *scores.bias + term : term;
    x = WithoutFloatCasts(x.operand(1 - side));
  }
  scores.product = WithoutScale(x, scores.scale);
  return scores;
}

}  // namespace

std::optional<Var> MatchNormalization(Var numerator, Var denominator) {
  if (!numerator.MadeBy("sub") || !denominator.MadeBy("sqrt") ||
      !denominator.operand(0).MadeBy("add")) {
    return std::nullopt;
  }
  const Var x = numerator.operand(0);
  const Var mean = numerator.operand(1);
  const Var variance = denominator.operand(0).operand(0);
  const std::optional<int> axis = TrailingMean(mean);
  const std::optional<double> epsilon = ConstantScalar(denominator.operand(0).operand(1));
  if (!axis || !epsilon || mean.operand(0) != x || TrailingMean(variance) != axis ||
      denominator.shape() != mean.shape() || !variance.operand(0).MadeBy("mul")) {
    return std::nullopt;
  }
  for (const int side : {0, 1}) {
    const Var centered = variance.operand(0).operand(side);
    if (!centered.MadeBy("sub") || centered.operand(0) != x || centered.operand(1) != mean)
      return std::nullopt;
  }
  return x.trace->Add(Normalize{*axis, static_cast<float>(*epsilon)}, {x});
}

std::optional<Var> MatchAttention(Var weights, Var v) {
  const Var guarded = WithoutFloatCasts(weights);
  const Var softmax = WithoutFloatCasts(WithoutNanGuard(guarded));
  const auto* op = softmax.MadeBy<Softmax>();
  if (op == nullptr || op->log || softmax.rank() < 3 ||
      softmax.Axis(op->axis) != softmax.rank() - 1) {
    return std::nullopt;
  }
  Scores parts = TakeApart(softmax.operand(0));
  const Var scores = parts.product;
  const auto* product = scores.MadeBy<Gemm>();
  if (product == nullptr || !product->is_matmul || scores.shape() != softmax.shape())
    return std::nullopt;
  // Exporters may scale each factor. Without that, both can be copied as they lie in memory.
  const Var q = WithoutScale(scores.operand(0), parts.scale);
  const Var k = WithoutScale(scores.operand(1), parts.scale);
  if (std::min({q.rank(), k.rank(), v.rank()}) < 2 || v.rank() > scores.rank() ||
      !std::isfinite(static_cast<float>(parts.scale))) {
    return std::nullopt;
  }
  std::vector<Var> operands = {q, MovedAxis(k, -1, -2), v};
  for (Var& operand : operands) {
    Shape heads = scores.shape();
    heads[heads.size() - 2] = heads.back() = 1;
    operand = Expanded(operand, heads);
    if (operand.count() == 0 || operand.size(-1) > Attention::kMaxDepth ||
        !std::equal(heads.begin(), heads.end() - 2, operand.shape().begin())) {
      return std::nullopt;
    }
  }
  if (parts.bias || parts.keep) operands.push_back(parts.bias.value_or(ScalarLike(v, 0)));
  if (parts.keep) operands.push_back(*parts.keep);
  return v.trace->Add(Attention{.scale = static_cast<float>(parts.scale),
                                .fill = static_cast<float>(parts.fill),
                                .zero_for_nan = WithoutNanGuard(guarded) != guarded,
                                .allow_f16 = v.trace->precision() == Precision::kF16,
                                .allow_tf32 = v.trace->precision() == Precision::kTf32},
                      operands);
}

}  // namespace fuseline::onnx_import
