#include "kernels/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

namespace fuseline {
namespace {

// Fixed point is quantization with a power of two for a scale.
float ScaleOf(const ElementType& type) {
  return type.type_class() == TypeClass::kQuantized ? type.scale
                                                    : std::ldexp(1.0F, -type.fraction_bits);
}

bool IsWhole(const ElementType& type) {
  return type.type_class() == TypeClass::kInteger || type.type_class() == TypeClass::kBool;
}

// The nearest number that an integer type holds.
Scalar WholeScalar(double value, const DTypeTraits& traits) {
  if (traits.bytes < 8)
    return static_cast<int32_t>(std::clamp(value, traits.lowest, traits.highest));
  return value > traits.highest ? INT64_MAX : static_cast<int64_t>(std::max(value, traits.lowest));
}

}  // namespace

Expression Immediate(const Tensor& tensor) {
  const DType dtype = tensor.type.element.dtype;
  const CType type = InRegisters(StorageOf(dtype));
  const double value = LoadElement(dtype, tensor.data.data());
  Scalar scalar =
      type == CType::kFloat ? static_cast<float>(value) : WholeScalar(value, Traits(dtype));
  if (auto* wide = std::get_if<int64_t>(&scalar))
    std::memcpy(wide, tensor.data.data(), sizeof *wide);
  return Apply(type, "$a", {}, {scalar});
}

Expression ToReal(const Expression& value, const ElementType& type) {
  Expression number = Convert(CType::kFloat, value);
  if (type.type_class() == TypeClass::kFloat || IsWhole(type)) return number;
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
  const ElementwiseRow& row = *op.row;
  const ElementType& type = types[row.first_value()];
  const bool whole = IsWhole(type);
  std::vector<Scalar> scalars;
  for (size_t i = 0; i < op.attributes.size() && !row.attributes[i].name.empty(); ++i) {
    scalars.push_back(whole ? WholeScalar(op.attributes[i], Traits(type.dtype))
                            : static_cast<float>(op.attributes[i]));
  }
  // In 64 bits no operation on 32-bit integers overflows, and narrowing the result wraps it.
  // Compilers see through this, and compute at the stored width.
  for (size_t i = 0; i < operands.size(); ++i) {
    operands[i] = whole ? Convert(CType::kLong, operands[i]) : ToReal(operands[i], types[i]);
  }
  const Expression result = Apply(whole ? CType::kLong : CType::kFloat,
                                  whole && !row.integer_code.empty() ? row.integer_code : row.code,
                                  std::move(operands), std::move(scalars));
  if (row.form == ElementwiseRow::Form::kComparison) return Convert(CType::kUchar, result);
  return whole ? Convert(StorageOf(type.dtype), result) : FromReal(result, type);
}

Expression Compute(const Cast& op, std::vector<Expression> operands,
                   absl::Span<const ElementType> types) {
  if (op.to.dtype == DType::kBool) {
    return Convert(CType::kUchar, Apply(CType::kFloat, "$0 != 0 ? ($T)1 : ($T)0",
                                        {ToReal(operands[0], types[0])}));
  }
  if (IsWhole(types[0]) && IsWhole(op.to)) return Convert(StorageOf(op.to.dtype), operands[0]);
  const Expression real = ToReal(operands[0], types[0]);
  if (op.to.dtype == DType::kF16) return Apply(CType::kFloat, "widen$W(narrow$W($0))", {real});
  return FromReal(real, op.to);
}

}  // namespace fuseline
