#include "kernels/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace fuseline {
namespace {

// Fixed point is quantization with a power of two for a scale.
float ScaleOf(const ElementType& type) {
  return type.type_class() == TypeClass::kQuantized ? type.scale
                                                    : std::ldexp(1.0F, -type.fraction_bits);
}

}  // namespace

Expression ToReal(const Expression& value, const ElementType& type) {
  Expression number = Convert(CType::kFloat, value);
  if (type.type_class() == TypeClass::kFloat || type.type_class() == TypeClass::kInteger) {
    return number;
  }
  return Apply(CType::kFloat, "($0 - $a) * $b", {number}, {type.zero_point, ScaleOf(type)});
}

Expression FromReal(const Expression& real, const ElementType& type) {
  if (type.type_class() == TypeClass::kFloat) return real;
  Expression number = Apply(CType::kFloat, "$0 == $0 ? $0 : 0", {real});
  if (type.type_class() != TypeClass::kInteger) {
    number = Apply(CType::kFloat, "rint($0 / $a) + $b", {number}, {ScaleOf(type), type.zero_point});
  }
  return Saturate(StorageOf(type.dtype), number);
}

Expression Compute(const Elementwise& op, std::vector<Expression> operands,
                   absl::Span<const ElementType> types) {
  const DTypeTraits& traits = Traits(types[0].dtype);
  const bool integers = traits.type_class == TypeClass::kInteger;
  std::vector<Scalar> scalars;
  for (size_t i = 0; i < op.attributes.size() && !op.row->attributes[i].name.empty(); ++i) {
    const double value = std::clamp(op.attributes[i], traits.lowest, traits.highest);
    scalars.push_back(integers ? Scalar(static_cast<int32_t>(value))
                               : Scalar(static_cast<float>(op.attributes[i])));
  }
  // In 64 bits no operation on 32-bit integers overflows, and narrowing the result wraps it.
  // Compilers see through this, and compute at the stored width.
  for (size_t i = 0; i < operands.size(); ++i) {
    operands[i] = integers ? Convert(CType::kLong, operands[i]) : ToReal(operands[i], types[i]);
  }
  const Expression result = Apply(integers ? CType::kLong : CType::kFloat, op.row->code,
                                  std::move(operands), std::move(scalars));
  return integers ? Convert(StorageOf(types[0].dtype), result) : FromReal(result, types[0]);
}

Expression Compute(const Cast& op, std::vector<Expression> operands,
                   absl::Span<const ElementType> types) {
  if (types[0].type_class() == TypeClass::kInteger && op.to.type_class() == TypeClass::kInteger) {
    return Convert(StorageOf(op.to.dtype), operands[0]);
  }
  const Expression real = ToReal(operands[0], types[0]);
  if (op.to.dtype == DType::kF16) return Apply(CType::kFloat, "widen$W(narrow$W($0))", {real});
  return FromReal(real, op.to);
}

}  // namespace fuseline
