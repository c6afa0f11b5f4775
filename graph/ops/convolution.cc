#include "graph/ops/convolution.h"

#include "absl/status/status_macros.h"

namespace fuseline {
namespace {

constexpr ProductRoles kRoles = {"weights", "bias"};

absl::Status ExpectChannels(const Operand& x, int64_t channels, int64_t filter_channels,
                            int64_t groups) {
  if (filter_channels == channels / groups) return absl::OkStatus();
  return Invalid(Reason::kShapeMismatch, "weights have ", filter_channels,
                 " input channels, but input ", x, " has ", channels / groups,
                 groups > 1 ? " in each group" : "");
}

}  // namespace

absl::StatusOr<TensorType> Conv2d::Infer(Operands operands) const {
  const Operand& x = operands[kLeft];
  RETURN_IF_ERROR(
      ExpectClass("input", x, {TypeClass::kFloat, TypeClass::kInteger, TypeClass::kQuantized}));
  RETURN_IF_ERROR(ExpectRank("input", x, 4));
  RETURN_IF_ERROR(ExpectRank("weights", operands[kRight], 4));
  const Image image = Image::Of(x.shape(), layout);
  const Image filters = Image::Of(operands[kRight].shape(), layout);
  ASSIGN_OR_RETURN(const ElementType element,
                   InferProductElement(operands, kRoles, output, filters.batch));
  if (groups < 1 || image.channels % groups != 0 || filters.batch % groups != 0) {
    return Invalid(Reason::kBadAttribute, "groups must divide the ", image.channels,
                   " input channels and the ", filters.batch, " filters, but is ", groups);
  }
  RETURN_IF_ERROR(ExpectChannels(x, image.channels, filters.channels, groups));
  if (operands.size() > kAddend) {
    RETURN_IF_ERROR(ExpectShape("bias", operands[kAddend], {filters.batch}));
  }
  ASSIGN_OR_RETURN(const HeightWidth out, window.Positions(image, {filters.height, filters.width}));
  return TensorType{element, Image{image.batch, out[0], out[1], filters.batch}.ToShape(layout)};
}

absl::StatusOr<TensorType> LocallyConnected::Infer(Operands operands) const {
  const Operand& x = operands[kLeft];
  RETURN_IF_ERROR(ExpectClass("input", x, {TypeClass::kFloat}));
  RETURN_IF_ERROR(ExpectRank("input", x, 4));
  RETURN_IF_ERROR(ExpectRank("weights", operands[kRight], 5));
  const Image image = Image::Of(x.shape(), ImageLayout::kNchw);
  const Shape& weights = operands[kRight].shape();
  const int64_t positions = weights[0];
  const int64_t filters = weights[1];
  ASSIGN_OR_RETURN(const ElementType element, InferProductElement(operands, kRoles, {}, filters));
  RETURN_IF_ERROR(ExpectChannels(x, image.channels, weights[2], 1));
  ASSIGN_OR_RETURN(const HeightWidth out, window.Positions(image, {weights[3], weights[4]}));
  if (positions != Product(out)) {
    return Invalid(Reason::kShapeMismatch, "weights cover ", positions,
                   " positions, but the output has ", out[0], "x", out[1], " = ", Product(out));
  }
  if (operands.size() > kAddend) {
    RETURN_IF_ERROR(ExpectShape("bias", operands[kAddend], {positions, filters}));
  }
  return TensorType{element, {image.batch, filters, out[0], out[1]}};
}

}  // namespace fuseline
