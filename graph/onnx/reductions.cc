// ONNX's reductions and normalizations.

#include <cmath>

#include "graph/onnx/node.h"
#include "graph/onnx/tensors.h"

namespace fuseline::onnx_import {
namespace {

using enum Reduce::Kind;

Shape AxesOf(OnnxNode& n) {
  const Shape axes = n.IntsOrInput("axes", 1);
  return n.Flag("noop_with_empty_axes") || !axes.empty() ? axes : AxesBetween(0, n[0].rank());
}

Var Fold(OnnxNode& n, Reduce::Kind kind, Var x) {
  return Reduced(kind, x, AxesOf(n), n.Flag("keepdims"));
}

// A fold and then a function of floats, in F32 throughout.
Var FoldThen(OnnxNode& n, Reduce::Kind kind, std::string_view function) {
  return CastTo(n[0].dtype(), Map(function, {Fold(n, kind, CastTo(DType::kF32, n[0]))}));
}

Results ReduceLogSumExp(OnnxNode& n) {
  const Var x = CastTo(DType::kF32, n[0]);
  const Var top = Reduced(kMax, x, AxesOf(n), true);
  const Var shift = Where(Equal(Map("abs", {top}), HUGE_VAL), 0, top);
  const Var logarithm = Map("log", {Fold(n, kSum, Map("exp", {x - shift}))});
  return CastTo(n[0].dtype(), logarithm + Reshaped(shift, logarithm.shape()));
}

Var Position(OnnxNode& n, bool largest) {
  const int64_t axis = n.Int("axis");
  const bool last = n.Flag("select_last_index");
  Var x = last ? Flipped(n[0], axis) : n[0];
  Reduce::Kind kind = largest ? kArgMax : kArgMin;
  if (x.dtype() == DType::kS64) {  // Too wide to share a key with its position.
    x = Equal(x, Reduced(largest ? kMax : kMin, x, {axis}, true));
    kind = kArgMax;
  }
  const Var position = CastTo(DType::kS64, Reduced(kind, x, {axis}, n.Flag("keepdims")));
  return last ? static_cast<double>(x.size(axis) - 1) - position : position;
}

// Each step adds the sums that lie twice as far back as the last step's did.
Results CumSum(OnnxNode& n) {
  const int64_t axis = Integers(Reshaped(n[1], {1}))[0];
  const bool reverse = n.Flag("reverse");
  Var x = CastTo(n[0].is_float() ? DType::kF32 : n[0].dtype(), n[0]);
  const auto shifted = [&](int64_t by) {
    return Padded(x, axis, reverse ? -by : by, reverse ? by : -by, ScalarLike(x, 0));
  };
  if (n.Flag("exclusive") && x.count() > 0) x = shifted(1);
  for (int64_t by = 1; by < x.size(axis); by *= 2) x = x + shifted(by);
  return CastTo(n[0].dtype(), x);
}

Var SoftmaxOf(OnnxNode& n, bool log) {
  const Var x = n[0];
  const int axis = x.Axis(n.Int("axis"));
  // Before version 13, the axis and all after it count as one.
  const int64_t size = Product(absl::MakeSpan(x.shape()).subspan(axis));
  const Var rows = n.version() < 13 ? Regrouped(x, axis, x.rank(), {size}) : x;
  return Reshaped(n.trace().Add(Softmax{.axis = axis, .log = log}, {rows}), x.shape());
}

double Epsilon(OnnxNode& n) {
  if (n.Has("stash_type") && FromOnnxType(n.Int("stash_type")) != DType::kF32) {
    Refuse(Reason::kBadAttribute, "only a stash_type of FLOAT is implemented");
  }
  return n.Float("epsilon");
}

Var Normalized(OnnxNode& n, Var x, int64_t axis, bool centered = true) {
  return n.trace().Add(Normalize{x.Axis(axis), static_cast<float>(Epsilon(n)), centered}, {x});
}

struct Moments {
  Var mean;
  Var variance;
};

Moments MomentsOf(Var x, const Shape& axes) {
  const Var wide = CastTo(DType::kF32, x);
  const Var mean = Reduced(kMean, wide, axes, true);
  const Var centered = wide - mean;
  return {mean, Reduced(kMean, centered * centered, axes, true)};
}

Results LayerNormalization(OnnxNode& n) {
  const int axis = n[0].Axis(n.Int("axis"));
  const Var scaled = Normalized(n, n[0], axis) * n[1];
  const auto [mean, variance] = MomentsOf(n[0], AxesBetween(axis, n[0].rank()));
  return {n.Has(2) ? scaled + n[2] : scaled, mean, 1 / Map("sqrt", {variance + Epsilon(n)})};
}

// Normalizes each group of channels of each image. Scales and biases are by group or by channel.
Var GroupNormalized(OnnxNode& n, int64_t groups, bool by_group) {
  const Var x = n[0];
  if (groups < 1 || x.size(1) % groups != 0)
    Refuse(Reason::kBadAttribute, groups, " groups do not divide ", x.size(1), " channels");
  const Var grouped = Normalized(n, Regrouped(x, 1, 2, {groups, x.size(1) / groups}), 2);
  const Var y = by_group ? grouped : Reshaped(grouped, x.shape());
  return Reshaped(y * AlongAxis(n[1], 1, y.rank()) + AlongAxis(n[2], 1, y.rank()), x.shape());
}

// With constant parameters, this folds to a scale and a shift in the epilogue of what came before.
Results BatchNormalization(OnnxNode& n) {
  const Var x = n[0];
  const double momentum = n.Float("momentum");
  const bool training = n.Flag("training_mode");
  if (n.Int("spatial", 1) != 1 || (!training && n.outputs() > 1)) {
    Refuse(Reason::kBadAttribute,
           "only spatial normalization is implemented, and training only from version 14");
  }
  const auto parameter = [&](int i) { return CastTo(DType::kF32, n[i]); };
  Var mean = parameter(3);
  Var variance = parameter(4);
  if (training) {
    Shape axes = AxesBetween(0, x.rank());
    if (x.rank() > 1) axes.erase(axes.begin() + 1);  // A vector is all one channel.
    const Moments moments = MomentsOf(x, axes);
    mean = Reshaped(moments.mean, mean.shape());
    variance = Reshaped(moments.variance, variance.shape());
  }
  const Var scale = parameter(1) / Map("sqrt", {variance + Epsilon(n)});
  const auto along_channels = [&](Var v) { return AlongAxis(v, std::min(1, x.rank()), x.rank()); };
  const Var y =
      CastTo(DType::kF32, x) * along_channels(scale) + along_channels(parameter(2) - mean * scale);
  const auto running = [&](int i, Var now) {
    return CastTo(n[i].dtype(), parameter(i) * momentum + now * (1 - momentum));
  };
  return {CastTo(x.dtype(), y), running(3, mean), running(4, variance)};
}

}  // namespace

Decompositions Reductions() {
  return {
      {"ArgMax", ONNX_IS(Position(n, true))},
      {"ArgMin", ONNX_IS(Position(n, false))},
      {"BatchNormalization", BatchNormalization},
      {"CumSum", CumSum},
      {"GlobalAveragePool", ONNX_IS(Reduced(kMean, n[0], AxesBetween(2, n[0].rank()), true))},
      {"GlobalMaxPool", ONNX_IS(Reduced(kMax, n[0], AxesBetween(2, n[0].rank()), true))},
      {"GroupNormalization", ONNX_IS(GroupNormalized(n, n.Int("num_groups"), n.version() < 21))},
      {"InstanceNormalization", ONNX_IS(GroupNormalized(n, n[0].size(1), false))},
      {"LayerNormalization", LayerNormalization},
      {"LogSoftmax", ONNX_IS(SoftmaxOf(n, true))},
      {"RMSNormalization",
       ONNX_IS(CastTo(n[1].dtype(), Normalized(n, n[0], n.Int("axis"), false)) * n[1])},
      {"ReduceL1", ONNX_IS(Fold(n, kSum, Map("abs", {n[0]})))},
      {"ReduceL2", ONNX_IS(FoldThen(n, kSumSquare, "sqrt"))},
      {"ReduceLogSum", ONNX_IS(FoldThen(n, kSum, "log"))},
      {"ReduceLogSumExp", ReduceLogSumExp},
      {"ReduceMax", ONNX_IS(Fold(n, kMax, n[0]))},
      {"ReduceMean", ONNX_IS(Fold(n, kMean, n[0]))},
      {"ReduceMin", ONNX_IS(Fold(n, kMin, n[0]))},
      {"ReduceProd", ONNX_IS(Fold(n, kProd, n[0]))},
      {"ReduceSum", ONNX_IS(Fold(n, kSum, n[0]))},
      {"ReduceSumSquare", ONNX_IS(Fold(n, kSumSquare, n[0]))},
      {"Softmax", ONNX_IS(SoftmaxOf(n, false))},
  };
}

}  // namespace fuseline::onnx_import
