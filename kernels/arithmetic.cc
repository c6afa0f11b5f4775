#include "kernels/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>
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

// The formula, if the value is this operator's.
const Formula* MadeBy(const Expression& value, std::string_view name) {
  const auto* formula = std::get_if<Formula>(&value->source);
  return formula != nullptr && formula->code == FindElementwise(name)->code ? formula : nullptr;
}

std::optional<float> ImmediateValue(const Expression& value) {
  const auto* formula = std::get_if<Formula>(&value->source);
  if (formula == nullptr || formula->code != "$a") return std::nullopt;
  return std::get<float>(formula->scalars[0]);
}

// GELU's gate, 1 + erf(x / c), or null. The sum needs no relative accuracy near zero and no exact
// quotient, which saves more than half of the instructions.
Expression GateOf(const Expression& one, const Expression& erf) {
  if (ImmediateValue(one) != 1 || MadeBy(erf, "erf") == nullptr) return nullptr;
  Expression x = MadeBy(erf, "erf")->operands[0];
  if (const Formula* quotient = MadeBy(x, "div")) {
    const float reciprocal = 1 / ImmediateValue(quotient->operands[1]).value_or(0);
    if (std::isnormal(reciprocal)) {
      x = Apply(CType::kFloat, "$0 * $a", {quotient->operands[0]}, {reciprocal});
    }
  }
  return Apply(CType::kFloat, "math_one_plus_erf$W($0)", {x});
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

// A division, a rounding and a conversion would each take a GPU's slow unit, so all three are
// multiply-adds here.
Expression Quantize(Expression number, const ElementType& type) {
  float scale = ScaleOf(type);
  if (scale < 0x1p-100F || scale > 0x1p100F) {  // The steps below would leave float's range.
    number = Apply(CType::kFloat, "$0 / $a", {number}, {std::exchange(scale, 1)});
  }
  const DTypeTraits& traits = Traits(type.dtype);
  const auto real = [&](double code) { return static_cast<float>(code - type.zero_point) * scale; };
  number = Apply(CType::kFloat, "clamp($0, $a, $b)", {number},
                 {real(traits.lowest), real(traits.highest)});
  if (scale != 1) {  // The exact remainder corrects a product with the reciprocal.
    const Expression guess = Apply(CType::kFloat, "$0 * $a", {number}, {1 / scale});
    number = Apply(CType::kFloat, "($0 - $1 * $a) * $b + $1", {number, guess}, {scale, 1 / scale});
  }
  // Adding 1.5 * 2^23 leaves the nearest integer added to that number's bits.
  const int32_t shift = type.zero_point - std::bit_cast<int32_t>(0x1.8p23F);
  return Narrow(StorageOf(type.dtype),
                Apply(CType::kInt, "as_int$W($0 + 0x1.8p23f) + $a", {number}, {shift}));
}

Expression FromReal(const Expression& real, const ElementType& type) {
  if (type.type_class() == TypeClass::kFloat) return real;
  const Expression number = Apply(CType::kFloat, "$0 == $0 ? $0 : 0", {real});
  return IsWhole(type) ? Saturate(StorageOf(type.dtype), number) : Quantize(number, type);
}

Expression Compute(const Elementwise& op, std::vector<Expression> operands,
                   absl::Span<const ElementType> types) {
  const ElementwiseRow& row = *op.row;
  const ElementType& type = types[row.first_value()];
  if (row.name == "add" && type.type_class() == TypeClass::kFloat) {
    for (const int one : {0, 1}) {
      if (Expression gate = GateOf(operands[one], operands[1 - one])) return gate;
    }
  }
  if (row.name == "relu" && type.type_class() == TypeClass::kQuantized) {
    const Expression code = Convert(CType::kInt, operands[0]);
    return Narrow(operands[0]->type,
                  Apply(CType::kInt, "$0 < $a ? $a : $0", {code}, {type.zero_point}));
  }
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
