#include "graph/ops/product.h"

#include "absl/status/status_macros.h"

namespace fuseline {
namespace {

absl::Status CheckQuantizedOperands(Operands operands, const ProductRoles& roles,
                                    int64_t channels) {
  RETURN_IF_ERROR(ExpectClass(roles.right, operands[kRight], {TypeClass::kQuantized}));
  if (operands.size() > kAddend) {
    RETURN_IF_ERROR(ExpectElement(roles.addend, operands[kAddend], {DType::kS32}));
  }
  for (size_t i = kChannelScales; i < operands.size(); ++i) {
    const bool scales = i == kChannelScales;
    const std::string_view role = scales ? "scales" : "zero points";
    RETURN_IF_ERROR(ExpectElement(role, operands[i], {scales ? DType::kF32 : DType::kS32}));
    RETURN_IF_ERROR(ExpectShape(role, operands[i], {channels}));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ElementType> InferProductElement(Operands operands, const ProductRoles& roles,
                                                const OutputQuantization& output,
                                                int64_t channels) {
  ElementType element = operands[kLeft].element();
  if (element.type_class() == TypeClass::kQuantized) {
    RETURN_IF_ERROR(CheckQuantizedOperands(operands, roles, channels));
    element.scale = output.scale.value_or(element.scale);
    element.zero_point = output.zero_point.value_or(element.zero_point);
    RETURN_IF_ERROR(CheckElementType(element));
    return element;
  }
  if (output.scale || output.zero_point) {
    return Invalid(Reason::kBadAttribute, "only a quantized result has a scale and a zero point, ",
                   "but the input is ", operands[kLeft]);
  }
  if (operands.size() > kChannelScales) {
    return Invalid(Reason::kOperandCount, "takes at most 3 operands unless quantized, but has ",
                   operands.size());
  }
  RETURN_IF_ERROR(ExpectElement(roles.right, operands[kRight], element));
  if (operands.size() > kAddend) {
    RETURN_IF_ERROR(ExpectElement(roles.addend, operands[kAddend], element));
  }
  return element;
}

}  // namespace fuseline
