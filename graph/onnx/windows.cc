// ONNX's convolutions and poolings, over one to three spatial axes, with channels first.

#include <algorithm>
#include <optional>

#include "graph/onnx/node.h"
#include "graph/onnx/quantized.h"

namespace fuseline::onnx_import {
namespace {

using Kind = Reduce::Kind;

// How windows slide along one axis.
struct Slide {
  int64_t size;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;
  int64_t overhang = 0;  // Past the padding, for a last window that ceil_mode keeps.

  int64_t reach() const { return (taps - 1) * dilation + 1; }
  int64_t positions() const { return (before + size + after + overhang - reach()) / stride + 1; }

  void SplitPadding(int64_t total, bool more_after) {
    const int64_t half = total >> 1;
    before = more_after ? half : total - half;
    after = total - before;
  }
};

using Slides = std::vector<Slide>;

std::string_view AutoPad(OnnxNode& n) {
  return n.Choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

// `taps` is for a node that has no kernel_shape.
Slides ReadSlides(OnnxNode& n, Shape taps) {
  const size_t axes = std::max(n[0].rank() - 2, 0);
  const auto read = [&](const std::string& name, const Shape& fallback, int64_t least) {
    Shape values = n.Ints(name, fallback);
    if (values.size() != (name == "pads" ? 2 : 1) * axes || axes == 0 ||
        std::ranges::min(values) < least || std::ranges::max(values) > 1 << 24) {
      Refuse(Reason::kBadAttribute, name, " ", ShapeToString(values), " does not suit ",
             n[0].type().ToString());
    }
    return values;
  };
  taps = read("kernel_shape", taps, 1);
  const Shape strides = read("strides", Shape(axes, 1), 1);
  const Shape dilations = read("dilations", Shape(axes, 1), 1);
  const Shape pads = read("pads", Shape(2 * axes, 0), 0);
  Slides slides;
  for (size_t i = 0; i < axes; ++i)
    slides.push_back(
        {n[0].size(2 + i), taps[i], strides[i], dilations[i], pads[i], pads[i + axes]});
  return slides;
}

Slides ForwardSlides(OnnxNode& n, const Shape& taps) {
  Slides slides = ReadSlides(n, taps);
  const bool ceil = n.Flag("ceil_mode");
  const std::string_view mode = AutoPad(n);
  for (Slide& s : slides) {
    if (mode.starts_with("SAME")) {
      const int64_t total = (CeilDiv(s.size, s.stride) - 1) * s.stride + s.reach() - s.size;
      s.SplitPadding(std::max<int64_t>(total, 0), mode == "SAME_UPPER");
    }
    const int64_t room = s.before + s.size + s.after - s.reach();
    const int64_t last = RoundUp(std::max<int64_t>(room, 0), s.stride);
    if (ceil && mode == "NOTSET" && last < s.before + s.size) s.overhang = last - room;
    if (room + s.overhang < 0)
      Refuse(Reason::kShapeMismatch, "the window is larger than ", n[0].type().ToString(),
             " with its padding");
  }
  return slides;
}

Shape SpatialShape(Var x) { return {x.shape().begin() + std::min(x.rank(), 2), x.shape().end()}; }

// Calls `on_images` with a function that makes images, channels last, of tensors with one or two
// spatial axes, and turns its result back.
template <typename OnImages>
Var AsImages(Slides slides, OnImages on_images) {
  const bool line = slides.size() == 1;
  if (line) slides.insert(slides.begin(), Slide{1});
  const Slide& v = slides[0];
  const Slide& h = slides[1];
  const Window window = {{v.stride, h.stride},
                         {v.before, v.after + v.overhang, h.before, h.after + h.overhang},
                         {v.dilation, h.dilation}};
  const auto channels_last = [&](Var t) {
    return Transposed(line ? Unsqueezed(t, 2) : t, {0, 2, 3, 1});
  };
  const Var y =
      Transposed(on_images(channels_last, window, HeightWidth{v.taps, h.taps}), {0, 3, 1, 2});
  return line ? Regrouped(y, 2, 3, {}) : y;
}

Var Convolve2d(Var x, Var w, std::optional<Var> bias, const Slides& slides, int64_t groups) {
  return AsImages(slides, [&](auto channels_last, const Window& window, HeightWidth) {
    std::vector<Var> operands = {channels_last(x), channels_last(w)};
    if (bias) operands.push_back(*bias);
    return AddProduct(Conv2d{window, groups}, operands);
  });
}

// In three dimensions, each plane of taps is a convolution of a batch of planes.
Var Convolve(Var x, Var w, std::optional<Var> bias, const Slides& slides, int64_t groups) {
  if (w.rank() != x.rank() || x.rank() > 5)
    Refuse(Reason::kRankMismatch, "takes an input and weights of one rank, from 3 to 5");
  if (slides.size() < 3) return Convolve2d(x, w, bias, slides, groups);
  constexpr int64_t kMostPlanes = 1024;
  if (w.size(2) > kMostPlanes)
    Refuse(Reason::kTooLarge, "a filter may be at most ", kMostPlanes, " deep, but is ", w.size(2));
  const Slide& depth = slides[0];
  const Var padded = Padded(x, 2, depth.before, depth.after, ScalarLike(x, 0));
  const auto plane = [&](int64_t tap) {
    const Var planes =
        MovedAxis(Sliced(padded, 2, tap * depth.dilation, depth.positions(), depth.stride), 2, 1);
    return Convolve2d(Regrouped(planes, 0, 2, {x.size(0) * depth.positions()}),
                      Regrouped(Sliced(w, 2, tap, 1), 2, 3, {}), tap == 0 ? bias : std::nullopt,
                      {slides[1], slides[2]}, groups);
  };
  Var sum = plane(0);
  for (int64_t tap = 1; tap < w.size(2); ++tap) sum = sum + plane(tap);
  return MovedAxis(Regrouped(sum, 0, 1, {x.size(0), depth.positions()}), 1, 2);
}

std::optional<Var> Optional(const OnnxNode& n, size_t input) {
  return n.Has(input) ? std::optional(n[input]) : std::nullopt;
}

Var Conv(OnnxNode& n, Var x, Var w, std::optional<Var> bias) {
  return Convolve(x, w, bias, ForwardSlides(n, SpatialShape(w)), n.Int("group"));
}

// The convolution of the input, spread out by the stride, with the flipped filters.
Results ConvTranspose(OnnxNode& n) {
  Var x = n[0];
  const int64_t groups = std::max<int64_t>(n.Int("group"), 1);
  Var w = MovedAxis(Regrouped(n[1], 0, 1, {groups, n[1].size(0) / groups}), 2, 1);
  w = Regrouped(w, 0, 2, {groups * w.size(1)});
  Slides slides = ReadSlides(n, SpatialShape(w));
  const Shape extra = n.Ints("output_padding", Shape(slides.size(), 0));
  const Shape wanted = n.Ints("output_shape");
  if (extra.size() != slides.size() || (!wanted.empty() && wanted.size() < slides.size())) {
    Refuse(Reason::kBadAttribute,
           "output_padding and output_shape need a size for each spatial axis");
  }
  const std::string_view mode = AutoPad(n);
  const Var zero = ScalarLike(x, 0);
  for (int i = 0; i < std::ssize(slides); ++i) {
    Slide& s = slides[i];
    const int axis = 2 + i;
    const int64_t full = s.stride * (s.size - 1) + extra[i] + s.reach();
    if (!wanted.empty() || mode.starts_with("SAME")) {
      const int64_t size =
          wanted.empty() ? s.size * s.stride : wanted[wanted.size() - slides.size() + i];
      s.SplitPadding(full - size, mode == "SAME_UPPER");
    }
    x = Regrouped(Padded(Unsqueezed(x, axis + 1), axis + 1, 0, s.stride - 1, zero), axis, axis + 2,
                  {s.size * s.stride});
    const int64_t before = s.reach() - 1 - s.before;
    const int64_t after = s.reach() - s.stride - s.after + extra[i];
    x = Padded(x, axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0), zero);
    s = {x.size(axis),
         s.taps,
         1,
         s.dilation,
         std::max<int64_t>(before, 0),
         std::max<int64_t>(after, 0)};
    w = Flipped(w, axis);
  }
  return Convolve(x, w, Optional(n, 2), slides, groups);
}

// The place along the axis of each tap of each window, as [positions, taps].
Var TapPlaces(Trace& trace, const Slide& s) {
  const auto steps = [&](const Shape& shape, int64_t step) {
    return Iota(trace, DType::kS32, shape) * static_cast<double>(step);
  };
  return steps({s.positions(), 1}, s.stride) + steps({s.taps}, s.dilation) -
         static_cast<double>(s.before);
}

Var Within(Var places, int64_t begin, int64_t end) {
  return And(static_cast<double>(begin) <= places, places < static_cast<double>(end));
}

// Gives a table over the axes from `axis` on the sizes of 1 that it needs to broadcast with x.
Var Trailing(Var table, int axis, Var x) {
  return Regrouped(table, table.rank(), table.rank(), Shape(x.rank() - axis - table.rank(), 1));
}

Var WindowSums(Var x, int axis, const Slide& s) {
  const Var places = TapPlaces(*x.trace, s);
  const Var taps = Gathered(x, places, axis);
  return Reduced(Kind::kSum, Where(Trailing(Within(places, 0, s.size), axis, taps), taps, 0),
                 {axis + 1}, false);
}

// Whether Pool2d, which is one kernel, computes this. Other windows go axis by axis.
bool IsPlainPooling(Var x, const Slides& slides) {
  return x.is_float() && slides.size() <= 2 && std::ranges::all_of(slides, [](const Slide& s) {
           return s.dilation == 1 && std::max(s.before, s.after + s.overhang) < s.taps;
         });
}

Var Pool(Var x, const Slides& slides, Pool2d op) {
  return AsImages(slides, [&](auto channels_last, const Window& window, HeightWidth taps) {
    op.window = window;
    op.size = taps;
    return x.trace->Add(op, {channels_last(x)});
  });
}

Results AveragePool(OnnxNode& n) {
  const Slides slides = ForwardSlides(n, {});
  const bool count_padding = n.Flag("count_include_pad");
  const bool overhangs = std::ranges::max(slides, {}, &Slide::overhang).overhang > 0;
  if (IsPlainPooling(n[0], slides) && !(count_padding && overhangs)) {
    return Pool(n[0], slides, {.kind = Pool2d::Kind::kAverage, .count_padding = count_padding});
  }
  Var x = CastTo(DType::kF32, n[0]);
  for (int axis = 2; axis < x.rank(); ++axis) {
    const Slide& s = slides[axis - 2];
    const Var counted = Within(TapPlaces(n.trace(), s), count_padding ? -s.before : 0,
                               s.size + (count_padding ? s.after : 0));
    x = WindowSums(x, axis, s) /
        Trailing(Reduced(Kind::kSum, CastTo(DType::kF32, counted), {1}, false), axis, x);
  }
  return CastTo(n[0].dtype(), x);
}

// The flat position of each element, with the spatial axes reversed if `column_major`.
Var Positions(Var x, bool column_major) {
  Shape perm = AxesBetween(0, x.rank());
  Shape shape = x.shape();
  if (column_major) {
    std::reverse(perm.begin() + 2, perm.end());
    std::reverse(shape.begin() + 2, shape.end());
  }
  return Transposed(Iota(*x.trace, DType::kS64, shape), perm);
}

Results MaxPool(OnnxNode& n) {
  const Slides slides = ForwardSlides(n, {});
  const bool column_major = n.Flag("storage_order");
  Var x = n[0];
  if (IsPlainPooling(x, slides) && n.outputs() == 1) return Pool(x, slides, {});
  Var positions = Positions(x, column_major);
  // The last axis first, so that the first of equals wins.
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    const Slide& s = slides[axis - 2];
    // A tap in the padding repeats the first that is not.
    const Var all = TapPlaces(n.trace(), s);
    const Var inside = Within(all, 0, s.size);
    const Var places =
        Where(inside, all,
              Reduced(Kind::kMin, Where(inside, all, static_cast<double>(s.size - 1)), {1}, true));
    const Var taps = Gathered(x, places, axis);
    x = Reduced(Kind::kMax, taps, {axis + 1}, false);
    const Var winner = Reduced(Kind::kArgMax, taps, {axis + 1}, true);
    positions =
        Reshaped(Gathered(Gathered(positions, places, axis), winner, axis + 1, /*by_element=*/true),
                 x.shape());
  }
  return {x, positions};
}

Results Lrn(OnnxNode& n) {
  const int64_t size = std::clamp<int64_t>(n.Int("size"), 1, 1 << 24);
  const Var x = CastTo(DType::kF32, n[0]);
  const Var squares = WindowSums(
      x * x, 1, {.size = x.size(1), .taps = size, .before = (size - 1) / 2, .after = size / 2});
  const Var base = n.Float("bias") + n.Float("alpha") / static_cast<double>(size) * squares;
  return CastTo(n[0].dtype(), x / Map("pow", {base, n.Float("beta")}));
}

}  // namespace

Decompositions Windows() {
  return {
      {"AveragePool", AveragePool},
      {"Conv", ONNX_IS(Conv(n, n[0], n[1], Optional(n, 2)))},
      {"ConvInteger", ONNX_IS(Conv(n, Centered(n, 0, 2, 1), Centered(n, 1, 3, 0), {}))},
      {"ConvTranspose", ConvTranspose},
      {"LRN", Lrn},
      {"MaxPool", MaxPool},
      {"QLinearConv",
       ONNX_IS(Requantized(n, Conv(n, Centered(n, 0, 2, 1), Centered(n, 3, 5, 0), Optional(n, 8)),
                           1, 1))},
  };
}

}  // namespace fuseline::onnx_import
