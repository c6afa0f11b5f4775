// ONNX's Resize. Each axis is resized alone, from taps and weights that the host works out.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/onnx/node.h"

namespace fuseline::onnx_import {
namespace {

struct Options {
  explicit Options(OnnxNode& n)
      : mode(n.Choice("mode", {"nearest", "linear", "cubic"})),
        coordinates(
            n.Choice("coordinate_transformation_mode",
                     {"asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                      "align_corners", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding(
            n.Choice("nearest_mode", {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"})),
        cubic_a(n.Float("cubic_coeff_a")),
        exclude_outside(n.Flag("exclude_outside")),
        antialias(n.Flag("antialias")),
        extrapolation(n.Float("extrapolation_value")),
        shrinks_upward(n.version() < 11) {}

  bool crops() const { return coordinates == "tf_crop_and_resize"; }

  std::string_view mode;
  std::string_view coordinates;
  std::string_view rounding;
  double cubic_a;
  bool exclude_outside;
  bool antialias;
  double extrapolation;
  bool shrinks_upward;  // As runtimes round for version 10, which does not say.
};

struct Axis {
  int axis;
  int64_t in;
  int64_t out = 0;
  double scale = 1;
  double start = 0;  // Of the region of interest, as shares of the axis.
  double end = 1;

  // Where an output element lies in the input.
  double Source(int64_t index, std::string_view coordinates) const {
    const auto i = static_cast<double>(index);
    const auto last = static_cast<double>(in - 1);
    const double length = scale * static_cast<double>(in);  // Before it is rounded to `out`.
    if (coordinates == "asymmetric") return i / scale;
    if (coordinates == "tf_half_pixel_for_nn") return (i + 0.5) / scale;
    if (coordinates == "align_corners") return out == 1 ? 0 : i * last / (length - 1);
    if (coordinates == "tf_crop_and_resize") {
      return start * last +
             (out == 1 ? (end - start) * last / 2 : i * (end - start) * last / (length - 1));
    }
    if (coordinates == "pytorch_half_pixel" && out == 1) return 0;
    const double lost =
        coordinates == "half_pixel_symmetric" ? (length - static_cast<double>(out)) / 2 : 0;
    return (i + 0.5 + lost) / scale - 0.5;
  }
};

std::vector<double> ReadNumbers(OnnxNode& n, size_t input, size_t count) {
  const std::vector<double>& values = n.trace().Known(n[input]);
  if (values.size() != count ||
      !std::ranges::all_of(values, [](double v) { return std::abs(v) <= kMaxElements; })) {
    Refuse(Reason::kBadAttribute, "input ", input, " must hold ", count, " finite numbers");
  }
  return values;
}

// From the sizes, if the node has them.
std::vector<double> ReadScales(OnnxNode& n, const std::vector<Axis>& axes, bool by_size) {
  const std::string_view policy =
      n.Choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (!by_size) return ReadNumbers(n, n.version() < 11 ? 1 : 2, axes.size());
  std::vector<double> scales = ReadNumbers(n, 3, axes.size());
  for (size_t i = 0; i < axes.size(); ++i) scales[i] /= static_cast<double>(axes[i].in);
  if (policy == "stretch") return scales;
  const auto [least, most] = std::ranges::minmax(scales);
  std::ranges::fill(scales, policy == "not_larger" ? least : most);
  return scales;
}

std::vector<Axis> ReadAxes(OnnxNode& n, const Options& options) {
  const Var x = n[0];
  std::vector<Axis> axes;
  for (const int64_t axis : n.Ints("axes", AxesBetween(0, x.rank())))
    axes.push_back({x.Axis(axis), x.size(axis)});
  if (axes.empty() || std::ssize(axes) > x.rank())
    Refuse(Reason::kBadAttribute, "cannot resize ", axes.size(), " axes of ", x.type().ToString());
  const bool by_size = n.Has(3) && n[3].count() > 0;
  const std::vector<double> scales = ReadScales(n, axes, by_size);
  for (size_t i = 0; i < axes.size(); ++i) {
    Axis& a = axes[i];
    a.scale = scales[i];
    const double length = a.scale * static_cast<double>(a.in);
    if (std::isnan(length) || a.scale <= 0 || length > 1 << 24) {
      Refuse(Reason::kBadAttribute, "cannot scale ", a.in, " elements by ", a.scale);
    }
    // A scale is a float that stands for a ratio, such as 1/3, and the product rounds as one.
    a.out = static_cast<int64_t>(by_size ? length + 0.5 : static_cast<float>(length));
    if (options.crops() && n.Has(1) && n[1].count() > 0) {
      const std::vector<double> region = ReadNumbers(n, 1, 2 * axes.size());
      a.start = region[i];
      a.end = region[i + axes.size()];
    }
  }
  std::erase_if(axes, [](const Axis& a) { return a.scale == 1 && a.start == 0 && a.end == 1; });
  return axes;
}

double Nearest(double x, std::string_view rounding) {
  // A scale is a float that stands for a ratio, so a position can just miss the point where it
  // lies.
  if (const double half = std::round(2 * x) / 2; std::abs(x - half) <= 1e-7 * (std::abs(x) + 1))
    x = half;
  if (rounding == "floor") return std::floor(x);
  if (rounding == "ceil") return std::ceil(x);
  return rounding == "round_prefer_floor" ? std::ceil(x - 0.5) : std::floor(x + 0.5);
}

double Weight(double distance, const Options& options) {
  const double t = std::abs(distance);
  const double a = options.cubic_a;
  if (options.mode == "linear") return std::max(1 - t, 0.0);
  if (t < 1) return ((a + 2) * t - (a + 3)) * t * t + 1;
  return t < 2 ? ((a * t - 5 * a) * t + 8 * a) * t - 4 * a : 0;
}

Var Interpolated(Var x, const Axis& a, const std::vector<double>& sources, const Options& options) {
  const double squeeze = options.antialias ? std::clamp(a.scale, 0x1p-24, 1.0) : 1;
  const auto radius = static_cast<int64_t>(std::ceil((options.mode == "cubic" ? 2 : 1) / squeeze));
  const auto last = static_cast<double>(a.in - 1);
  x.trace->Spend(a.out * 2 * radius);
  std::vector<double> places;
  std::vector<double> weights;
  for (const double source : sources) {
    for (int64_t tap = 1 - radius; tap <= radius; ++tap) {
      const double place = std::floor(source) + static_cast<double>(tap);
      const bool excluded = options.exclude_outside && (place < 0 || place > last);
      weights.push_back(excluded ? 0 : Weight((place - source) * squeeze, options));
      // A tap of no weight looks at the nearest element, so that a NaN elsewhere cannot reach it.
      places.push_back(std::clamp(weights.back() == 0 ? std::round(source) : place, 0.0, last));
    }
    const auto window = absl::MakeSpan(weights).last(2 * radius);
    const double total = std::accumulate(window.begin(), window.end(), 0.0);
    for (double& weight : window) weight /= total;
  }
  Shape table = {a.out, 2 * radius};
  const Var taps = Gathered(x, Numbers(*x.trace, DType::kS32, table, places), a.axis);
  table.resize(taps.rank() - a.axis, 1);
  return Reduced(Reduce::Kind::kSum, taps * Numbers(*x.trace, DType::kF32, table, weights),
                 {a.axis + 1}, false);
}

Var ResizeAxis(Var x, const Axis& a, const Options& options) {
  const auto last = static_cast<double>(a.in - 1);
  x.trace->Spend(a.out);
  std::vector<double> sources;
  std::vector<double> nearest;
  std::vector<double> outside;
  for (int64_t i = 0; i < a.out; ++i) {
    const double source = sources.emplace_back(a.Source(i, options.coordinates));
    nearest.push_back(std::clamp(
        Nearest(source, options.shrinks_upward && a.scale < 1 ? "ceil" : options.rounding), 0.0,
        last));
    outside.push_back(source < 0 || source > last ? 1 : 0);
  }
  const Var y = options.mode == "nearest"
                    ? Gathered(x, Numbers(*x.trace, DType::kS32, {a.out}, nearest), a.axis)
                    : Interpolated(x, a, sources, options);
  if (!options.crops()) return y;
  return Where(AlongAxis(Numbers(*x.trace, DType::kBool, {a.out}, outside), a.axis, x.rank()),
               options.extrapolation, y);
}

// The usual bilinear resizing of an image is one kernel.
std::optional<Var> ResizeImage(Var x, const std::vector<Axis>& axes, const Options& options) {
  using enum Resize::Coordinates;
  const bool aligned = options.coordinates == "align_corners";
  const bool centered = options.coordinates.ends_with("half_pixel");
  if (x.rank() != 4 || !x.is_float() || options.mode != "linear" || options.antialias ||
      !(aligned || centered)) {
    return std::nullopt;
  }
  Resize op = {
      {x.size(2), x.size(3)}, Resize::Mode::kBilinear, aligned ? kAlignCorners : kHalfPixel};
  for (const Axis& a : axes) {
    if (a.axis < 2 || a.out < 2 ||
        a.scale != static_cast<double>(a.out) / static_cast<double>(a.in))
      return std::nullopt;
    op.size[a.axis - 2] = a.out;
  }
  return Transposed(x.trace->Add(op, {Transposed(x, {0, 2, 3, 1})}), {0, 3, 1, 2});
}

Results ResizeNode(OnnxNode& n) {
  const Options options(n);
  const std::vector<Axis> axes = ReadAxes(n, options);
  if (const std::optional<Var> image = ResizeImage(n[0], axes, options)) return *image;
  Var x = options.mode == "nearest" ? n[0] : CastTo(DType::kF32, n[0]);
  for (const Axis& axis : axes) x = ResizeAxis(x, axis, options);
  return CastTo(n[0].dtype(), x.is_float() && !n[0].is_float() ? Map("round", {x}) : x);
}

}  // namespace

Decompositions Resizing() { return {{"Resize", ResizeNode}}; }

}  // namespace fuseline::onnx_import
