#include "kernels/lower/window.h"

#include <algorithm>
#include <utility>

#include "kernels/arithmetic.h"
#include "kernels/lower/lower.h"

namespace fuseline {
namespace {

// The traversal of pixels.cl. Channels-first tensors become images of one channel, so that
// neighbouring work-items take neighbouring pixels.
class Pixels {
 public:
  Pixels(const Image& result, ImageLayout layout, const Expression& x, const Target& target)
      : result_(result),
        planar_(layout == ImageLayout::kNchw),
        width_(VectorWidth(target, LoadsOf({x}), channels())) {}

  // Arranges for window_block.cl, if that suits the window.
  bool TakeBlocks(const Sliding& sliding, const Target& target, KernelWriter& writer) {
    const int64_t taps = sliding.taps[0];
    const int64_t stride = sliding.window.stride[0];
    // A GPU's registers hold a block's taps and weights at four lanes. Eight halve the loads of
    // F16, where the window is small and the image so large that fewer work-items still fill it.
    const bool whole_vectors = width_ == 8 && channels() % 8 == 0 && taps <= 3 &&
                               Product(result_.ToShape(ImageLayout::kNhwc)) >= (1 << 22);
    int width = target.is_cpu() || whole_vectors ? width_ : std::min(width_, 4);
    if (width == 16 && channels() % 16 == 8) width = 8;
    // Each window and stride is another program, so only the usual ones are taken.
    if (taps < 2 || taps > 7 || stride > 2 || sliding.taps[1] != taps ||
        sliding.window.stride[1] != stride || sliding.window.dilation != Window().dilation ||
        channels() % width != 0) {
      return false;
    }
    width_ = width;
    all_channels_ = target.is_cpu();
    ChooseBlock(taps, stride, whole_vectors, target);
    writer.SpendRegisters(whole_vectors ? 168 : 128);
    for (const int axis : {0, 1}) {
      const int64_t size = axis == 0 ? sliding.image.height : sliding.image.width;
      const int64_t before = sliding.window.pad[axis == 0 ? 0 : 2];
      const int64_t reach = (RoundUp(sliding.positions[axis], block_[axis]) - 1) * stride + taps;
      writer.DefineFlag(axis == 0 ? "SNUG_Y" : "SNUG_X",
                        !target.is_cpu() && std::max(before, reach - before - size) <= taps / 2);
    }
    writer.Define("BLOCK_Y", block_[0]);
    writer.Define("BLOCK_X", block_[1]);
    writer.Define("TAPS", taps);
    writer.Define("STRIDE", stride);
    writer.Unsigned("last_y", result_.height - 1);
    writer.Unsigned("last_x", result_.width - 1);
    return true;
  }

  // Each takes expressions over [batch, size, size, channels].
  void Loader(std::string_view name, const Expression& value, HeightWidth size,
              KernelWriter& writer) const {
    writer.Loader(name, Remap(value, ToNhwc(size)), Over(size));
  }

  void Launch(std::string_view kernel, const Epilogue& epilogue, absl::Span<const CType> results,
              int64_t taps, KernelWriter writer) const {
    const HeightWidth size = {result_.height, result_.width};
    const int64_t channel_units = all_channels_ ? 1 : CeilDiv(channels(), width_);
    const HeightWidth blocks = {CeilDiv(size[0], block_[0]), CeilDiv(size[1], block_[1])};
    const int64_t units = Over(size).domain[0] * Product(blocks) * channel_units;
    writer.Stores(epilogue.Remapped(ToNhwc(size)), Over(size), results);
    writer.Define("WIDTH", width_);
    writer.DefineFlag("DOWN_COLUMNS", down_columns_);
    writer.DefineFlag("RAGGED_CHANNELS", channels() % width_ != 0);
    writer.Unsigned("units", units);
    writer.Unsigned("channels", channels());
    writer.Divisor("channel_units", channel_units);
    writer.Divisor("out_height", blocks[0]);
    writer.Divisor("out_width", blocks[1]);
    writer.Include("pixels");
    std::move(writer).LaunchUnits(
        kernel, units, Product({taps, Product(block_), CeilDiv(channels(), channel_units)}),
        absl::StrCat(width_, " lanes"));
  }

 private:
  void ChooseBlock(int64_t taps, int64_t stride, bool whole_vectors, const Target& target) {
    if (target.is_cpu()) {  // Pixel by pixel suits the prefetcher, until arithmetic is the limit.
      block_ = {1, taps > 3 ? 4 : 1};
    } else if (taps > 3) {
      // Arithmetic is the limit, and a ragged block wastes some.
      const bool sevens = stride == 1 && RoundUp(result_.width, 7) < RoundUp(result_.width, 8);
      block_ = {1, sevens ? 7 : 8 / stride};
      down_columns_ = !planar_;  // Blocks one above another share most of their taps, through L1.
    } else if (whole_vectors) {
      block_ = {2 / stride, 4 / stride};
    } else {  // In a plane, neighbouring work-items must keep to neighbouring pixels.
      block_ = planar_ ? HeightWidth{8 / stride, 1} : HeightWidth{2, 4 / stride};
    }
  }

  int64_t channels() const { return planar_ ? 1 : result_.channels; }

  Traversal Over(HeightWidth size) const {
    return {
        {result_.batch * result_.channels / channels(), size[0], size[1], channels()}, 3, width_};
  }

  IndexMap ToNhwc(HeightWidth size) const {
    if (!planar_) return {};
    return IndexMap::Permute({result_.batch, size[0], size[1], result_.channels}, {0, 3, 1, 2});
  }

  Image result_;
  bool planar_;
  int width_;
  bool all_channels_ = false;  // In one unit.
  bool down_columns_ = false;
  HeightWidth block_ = {1, 1};
};

// Defines where resize.cl samples one axis. For NEAREST, the rounding is part of `start`.
void DefineSamples(const Resize& op, std::string_view axis, int64_t in, int64_t out,
                   KernelWriter& writer) {
  using enum Resize::Coordinates;
  const bool nearest = op.mode == Resize::Mode::kNearest;
  int64_t step = in;
  int64_t start = 0;
  int64_t denominator = out;
  if (op.coordinates == kHalfPixel) {
    step = 2 * in;
    start = nearest ? in : in - out;
    denominator = 2 * out;
  } else if (op.coordinates == kAlignCorners && out > 1) {
    step = 2 * (in - 1);
    start = nearest ? out - 1 : 0;
    denominator = 2 * (out - 1);
  }
  writer.Unsigned(absl::StrCat("step_", axis), step);
  writer.Signed(absl::StrCat("start_", axis), start);
  writer.Unsigned(absl::StrCat("denominator_", axis), denominator);
  writer.Unsigned(absl::StrCat("last_", axis), in - 1);
}

}  // namespace

void Sliding::DefineIn(KernelWriter& writer) const {
  writer.Unsigned("height", image.height);
  writer.Unsigned("width", image.width);
  for (size_t axis = 0; axis < 2; ++axis) {
    const std::string_view name = axis == 0 ? "_y" : "_x";
    writer.Unsigned(absl::StrCat("stride", name), window.stride[axis]);
    writer.Unsigned(absl::StrCat("pad", name), window.pad[2 * axis]);
    writer.Divisor(absl::StrCat("dilation", name), window.dilation[axis]);
    writer.Divisor(absl::StrCat("taps", name), taps[axis]);
  }
}

IndexMap FromNhwc(const Image& image, ImageLayout layout) {
  if (layout == ImageLayout::kNhwc) return {};
  return IndexMap::Permute(image.ToShape(layout), {0, 2, 3, 1});
}

void LowerWindowFold(const Sliding& sliding, ImageLayout layout, const Monoid& monoid,
                     const Expression& x, const Expression& weights, const Epilogue& epilogue,
                     Draft& draft) {
  const Image& image = sliding.image;
  const auto [height, width] = sliding.positions;
  Pixels pixels({image.batch, height, width, image.channels}, layout, x, draft.target);
  KernelWriter writer(draft, std::min(draft.target.group_size(), 128));
  const bool blocks = pixels.TakeBlocks(sliding, draft.target, writer);
  writer.Define("Sum", NameOf(x->type));
  writer.DefineFlag("WEIGHTED", weights != nullptr);
  monoid.DefineIn(writer);
  sliding.DefineIn(writer);
  pixels.Loader("load_x", x, {image.height, image.width}, writer);
  if (weights != nullptr) {
    const int64_t filter = Product(sliding.taps) * image.channels;
    pixels.Loader("load_weights",
                  Remap(weights, IndexMap::Broadcast({filter}, {image.batch, filter})),
                  sliding.taps, writer);
  }
  pixels.Launch(blocks ? "window_block" : "window", epilogue, {x->type, CType::kFloat},
                Product(sliding.taps), std::move(writer));
}

void Lower(const Pool2d& op, const Site& site, Draft& draft) {
  const Image image = Image::Of(site.types[0].shape, op.layout);
  const Image result = Image::Of(site.result.shape, op.layout);
  const HeightWidth taps = op.SizeIn(image);
  const bool average = op.kind == Pool2d::Kind::kAverage;
  if (taps == HeightWidth{image.height, image.width} && op.window.pad == Window().pad) {
    const Shape axes = op.layout == ImageLayout::kNhwc ? Shape{1, 2} : Shape{2, 3};
    Lower(Reduce{average ? Reduce::Kind::kMean : Reduce::Kind::kMax, axes}, site, draft);
    return;
  }
  Expression value = FromLoop(CType::kFloat);
  if (average) {
    value = op.count_padding
                ? Apply(CType::kFloat, "$0 / $a", {value}, {static_cast<float>(Product(taps))})
                : Apply(CType::kFloat, "$0 / $1", {value, FromLoop(CType::kFloat, 1)});
  }
  const ElementType& type = site.result.element;
  LowerWindowFold(
      {image, op.window, taps, {result.height, result.width}}, op.layout,
      average ? Monoid::Sum() : Monoid::FloatMax(),
      ToReal(Remap(site.operands[0], FromNhwc(image, op.layout)), type), nullptr,
      site.epilogue.Remapped(FromNhwc(result, op.layout)).Given({FromReal(value, type)}), draft);
}

void Lower(const Resize& op, const Site& site, Draft& draft) {
  const Image image = Image::Of(site.types[0].shape, op.layout);
  const Image result = Image::Of(site.result.shape, op.layout);
  const ElementType& type = site.result.element;
  const bool bilinear = op.mode == Resize::Mode::kBilinear;
  const Expression x = ToReal(Remap(site.operands[0], FromNhwc(image, op.layout)), type);
  const Pixels pixels(result, op.layout, x, draft.target);
  KernelWriter writer(draft);
  writer.DefineFlag("BILINEAR", bilinear);
  DefineSamples(op, "y", image.height, result.height, writer);
  DefineSamples(op, "x", image.width, result.width, writer);
  pixels.Loader("load_x", x, {image.height, image.width}, writer);
  const Epilogue epilogue = site.epilogue.Remapped(FromNhwc(result, op.layout))
                                .Given({FromReal(FromLoop(CType::kFloat), type)});
  pixels.Launch("resize", epilogue, {CType::kFloat}, bilinear ? 4 : 1, std::move(writer));
}

}  // namespace fuseline
