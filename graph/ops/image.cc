#include "graph/ops/image.h"

#include <algorithm>

#include "absl/status/status_macros.h"

namespace fuseline {
namespace {

absl::StatusOr<Image> ExpectImage(const Operand& x, ImageLayout layout) {
  RETURN_IF_ERROR(ExpectClass("input", x, {TypeClass::kFloat, TypeClass::kQuantized}));
  RETURN_IF_ERROR(ExpectRank("input", x, 4));
  const Image image = Image::Of(x.shape(), layout);
  if (image.height == 0 || image.width == 0) {
    return Invalid(Reason::kShapeMismatch, "input must have pixels, but is ", x);
  }
  return image;
}

TensorType WithSize(const Operand& x, ImageLayout layout, HeightWidth size) {
  const Image image = Image::Of(x.shape(), layout);
  return {x.element(), Image{image.batch, size[0], size[1], image.channels}.ToShape(layout)};
}

}  // namespace

absl::StatusOr<TensorType> Pool2d::Infer(Operands operands) const {
  ASSIGN_OR_RETURN(const Image image, ExpectImage(operands[0], layout));
  const HeightWidth taps = SizeIn(image);
  ASSIGN_OR_RETURN(const HeightWidth out, window.Positions(image, taps));
  // Otherwise some window would hold padding alone, and have no maximum or average.
  if (std::max(window.pad[0], window.pad[1]) >= taps[0] ||
      std::max(window.pad[2], window.pad[3]) >= taps[1]) {
    return Invalid(Reason::kBadAttribute, "pad must be smaller than the ", taps[0], "x", taps[1],
                   " window, but is ", ShapeToString(window.pad));
  }
  return WithSize(operands[0], layout, out);
}

absl::StatusOr<TensorType> Resize::Infer(Operands operands) const {
  RETURN_IF_ERROR(ExpectImage(operands[0], layout).status());
  if (std::ranges::min(size) < 1) {
    return Invalid(Reason::kBadAttribute, "size must be a positive height and width, but is ",
                   ShapeToString(size));
  }
  return WithSize(operands[0], layout, size);
}

}  // namespace fuseline
