#include "graph/ops/window.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "graph/limits.h"

namespace fuseline {
namespace {

absl::Status ExpectAtLeast(std::string_view name, absl::Span<const int64_t> values, int64_t least) {
  if (std::ranges::all_of(values, [&](int64_t v) { return v >= least && v <= kMaxElements; })) {
    return absl::OkStatus();
  }
  return Invalid(Reason::kBadAttribute, name, " must be from ", least, " to ", kMaxElements,
                 ", but is ", ShapeToString(values));
}

}  // namespace

Image Image::Of(const Shape& shape, ImageLayout layout) {
  if (layout == ImageLayout::kNchw) return {shape[0], shape[2], shape[3], shape[1]};
  return {shape[0], shape[1], shape[2], shape[3]};
}

Shape Image::ToShape(ImageLayout layout) const {
  if (layout == ImageLayout::kNchw) return {batch, channels, height, width};
  return {batch, height, width, channels};
}

absl::StatusOr<HeightWidth> Window::Positions(const Image& image, HeightWidth size) const {
  RETURN_IF_ERROR(ExpectAtLeast("stride", stride, 1));
  RETURN_IF_ERROR(ExpectAtLeast("dilation", dilation, 1));
  RETURN_IF_ERROR(ExpectAtLeast("pad", pad, 0));
  RETURN_IF_ERROR(ExpectAtLeast("the window's size", size, 1));
  const HeightWidth padded = {image.height + pad[0] + pad[1], image.width + pad[2] + pad[3]};
  const HeightWidth reach = {(size[0] - 1) * dilation[0] + 1, (size[1] - 1) * dilation[1] + 1};
  if (std::ranges::max(padded) > kMaxElements) {
    return Invalid(Reason::kTooLarge, "the padded image is ", padded[0], "x", padded[1],
                   ", but a side may be at most ", kMaxElements);
  }
  if (reach[0] > padded[0] || reach[1] > padded[1]) {
    return Invalid(Reason::kShapeMismatch, "the window spans ", reach[0], "x", reach[1],
                   ", but the padded image is only ", padded[0], "x", padded[1]);
  }
  return HeightWidth{(padded[0] - reach[0]) / stride[0] + 1,
                     (padded[1] - reach[1]) / stride[1] + 1};
}

}  // namespace fuseline
