// ONNX's operators that pick elements by position.

#include <algorithm>
#include <cmath>

#include "graph/onnx/node.h"

namespace fuseline::onnx_import {
namespace {

using Kind = Reduce::Kind;

// The kernel clamps an index that is out of range, so the call must be failed separately.
void CheckIndices(Var indices, int64_t size) {
  const auto limit = static_cast<double>(size);
  const Var wide = CastTo(DType::kS64, indices);
  const Var wrong = Or(wide < -limit, limit <= wide);
  const std::string message = absl::StrCat("an index is out of range for an axis of size ", size);
  Trace& trace = *indices.trace;
  if (trace.IsKnownConstant(wrong)) {
    if (std::ranges::count(trace.Known(wrong), 1) > 0) Refuse(Reason::kBadInput, message);
    return;
  }
  // One verdict for each row, so that the requests of a merged batch fail alone.
  trace.AddCheck(Reduced(Kind::kMax, wrong, AxesBetween(1, wrong.rank()), false), message);
}

Results GatherSlices(OnnxNode& n) {
  const Var data = n[0];
  const int axis = data.Axis(n.Int("axis"));
  if (n[1].count() != 1 || !n.trace().IsKnownConstant(n[1])) {
    CheckIndices(n[1], data.size(axis));
    return Gathered(data, n[1], axis);
  }
  const int64_t index = Integers(n[1])[0];
  return Regrouped(Sliced(data, axis, index < 0 ? index + data.size(axis) : index, 1), axis,
                   axis + 1, n[1].shape());
}

Results GatherElements(OnnxNode& n) {
  Var data = n[0];
  const int axis = data.Axis(n.Int("axis"));
  for (int other = 0; other < data.rank(); ++other) {
    if (other != axis) data = Sliced(data, other, 0, n[1].size(other));
  }
  CheckIndices(n[1], data.size(axis));
  return Gathered(data, n[1], axis, /*by_element=*/true);
}

// The leading axes become one, and each tuple of indices one index into that.
Results GatherND(OnnxNode& n) {
  const Var data = n[0];
  const Var tuples = CastTo(DType::kS64, n[1]);
  const int last = tuples.Axis(-1);
  const int64_t batch_axes = n.Int("batch_dims");
  if (batch_axes < 0 || batch_axes > last || batch_axes + tuples.size(-1) > data.rank()) {
    Refuse(Reason::kRankMismatch, "the indices name more axes than ", data.type().ToString(),
           " has");
  }
  Shape batches(last, 1);
  std::copy_n(data.shape().begin(), batch_axes, batches.begin());
  Var flat = Iota(n.trace(), DType::kS64, batches);
  for (int64_t i = 0; i < tuples.size(-1); ++i) {
    const Var index = Regrouped(Sliced(tuples, -1, i, 1), last, last + 1, {});
    const int64_t size = data.size(batch_axes + i);
    CheckIndices(index, size);
    flat = flat * static_cast<double>(size) +
           Where(index < 0, index + static_cast<double>(size), index);
  }
  const auto axes = static_cast<int>(batch_axes + tuples.size(-1));
  return Gathered(Regrouped(data, 0, axes, {Product(absl::MakeSpan(data.shape()).first(axes))}),
                  flat, 0);
}

// The source of each element of an axis that is padded with its own elements.
Var PaddedPlaces(Trace& trace, std::string_view mode, int64_t size, int64_t before, int64_t after) {
  const auto last = static_cast<double>(size - 1);
  const Var place = Iota(trace, DType::kS64, {std::max<int64_t>(before + size + after, 0)}) -
                    static_cast<double>(before);
  if (mode == "edge" || size == 1) return Min(Max(place, 0), last);
  const double period = mode == "wrap" ? last + 1 : 2 * last;
  const Var rest = place - place / period * period;
  const Var turn = Where(rest < 0, rest + period, rest);
  return mode == "wrap" ? turn : Min(turn, period - turn);
}

Results Pad(OnnxNode& n) {
  Var x = n[0];
  const std::string_view mode = n.Choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Shape pads = n.IntsOrInput("pads", 1);
  const Shape axes = n.Has(3) ? Integers(n[3]) : AxesBetween(0, x.rank());
  if (std::ssize(axes) > x.rank())
    Refuse(Reason::kBadAttribute, "cannot pad ", axes.size(), " axes of ", x.type().ToString());
  if (pads.size() != 2 * axes.size()) Refuse(Reason::kBadAttribute, "needs two pads for each axis");
  const Var fill =
      n.Has(2) && n[2].count() > 0 ? Reshaped(n[2], {}) : ScalarLike(x, n.Float("value"));
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t before = pads[i];
    const int64_t after = pads[i + axes.size()];
    if (mode == "constant") {
      x = Padded(x, axes[i], before, after, fill);
      continue;
    }
    x = Padded(x, axes[i], std::min<int64_t>(before, 0), std::min<int64_t>(after, 0), fill);
    if (before <= 0 && after <= 0) continue;
    x = Gathered(x,
                 PaddedPlaces(n.trace(), mode, x.size(axes[i]), std::max<int64_t>(before, 0),
                              std::max<int64_t>(after, 0)),
                 axes[i]);
  }
  return x;
}

Results Trilu(OnnxNode& n) {
  const Var x = n[0];
  const Var diagonal =
      Iota(n.trace(), DType::kS64, {x.size(-1)}) - Iota(n.trace(), DType::kS64, {x.size(-2), 1});
  const Var k = n.Has(1) ? Reshaped(n[1], {}) : ScalarLike(diagonal, 0);
  return Where(n.Flag("upper") ? k <= diagonal : diagonal <= k, x, 0);
}

// Each element's rank is the number of those that go before it, so the work grows with the square
// of the axis. NaN counts as the largest.
Results TopK(OnnxNode& n) {
  n.Accept("sorted");
  const int64_t axis = n.Int("axis");
  const int64_t k = n.Has(1) ? Integers(Reshaped(n[1], {1}))[0] : n.Int("k");
  const Var x = MovedAxis(n[0], axis, -1);
  const int64_t size = x.size(-1);
  if (k < 0 || k > size)
    Refuse(Reason::kBadAttribute, "k must be from 0 to ", size, ", but is ", k);
  const Var key = x.is_float() ? Where(IsNaN(x), HUGE_VAL, x) : x;
  const Var mine = Unsqueezed(key, x.rank());
  const Var other = Unsqueezed(key, x.rank() - 1);
  const auto places = [&](const Shape& shape) { return Iota(n.trace(), DType::kS32, shape); };
  const Var before = Or(n.Int("largest", 1) != 0 ? mine < other : other < mine,
                        And(Equal(mine, other), places({size}) < places({size, 1})));
  const Var rank = Reduced(Kind::kSum, CastTo(DType::kS32, before), {-1}, false);
  const Var found =
      Reduced(Kind::kArgMax, Equal(Unsqueezed(rank, x.rank() - 1), places({k, 1})), {-1}, false);
  return {MovedAxis(Gathered(x, found, -1, /*by_element=*/true), -1, axis),
          MovedAxis(CastTo(DType::kS64, found), -1, axis)};
}

}  // namespace

Decompositions Indexing() {
  return {{"Gather", GatherSlices}, {"GatherElements", GatherElements},
          {"GatherND", GatherND},   {"Pad", Pad},
          {"TopK", TopK},           {"Trilu", Trilu}};
}

}  // namespace fuseline::onnx_import
