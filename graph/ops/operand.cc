#include "graph/ops/operand.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "absl/strings/str_join.h"

namespace fuseline {

absl::Status ExpectClass(std::string_view role, const Operand& operand,
                         std::initializer_list<TypeClass> classes) {
  if (std::ranges::count(classes, operand.element().type_class()) > 0) return absl::OkStatus();
  static constexpr auto kNames =
      std::to_array<std::string_view>({"float", "integer", "fixed-point", "quantized", "bool"});
  const std::string allowed = absl::StrJoin(classes, " or ", [](std::string* out, TypeClass c) {
    out->append(kNames[static_cast<size_t>(c)]);
  });
  return Invalid(Reason::kUnsupportedType, role, " must be ", allowed, ", but is ", operand);
}

absl::Status ExpectElement(std::string_view role, const Operand& operand,
                           const ElementType& element) {
  if (operand.element() == element) return absl::OkStatus();
  return Invalid(Reason::kTypeMismatch, role, " must be ", element.ToString(), ", but is ",
                 operand);
}

absl::Status ExpectRank(std::string_view role, const Operand& operand, int rank) {
  if (operand.rank() == rank) return absl::OkStatus();
  return Invalid(Reason::kRankMismatch, role, " must have rank ", rank, ", but is ", operand);
}

absl::Status ExpectShape(std::string_view role, const Operand& operand, const Shape& shape) {
  if (operand.shape() == shape) return absl::OkStatus();
  return Invalid(
      operand.shape().size() == shape.size() ? Reason::kShapeMismatch : Reason::kRankMismatch, role,
      " must have shape ", ShapeToString(shape), ", but is ", operand);
}

absl::Status CheckElementType(const ElementType& element) {
  const DTypeTraits& traits = Traits(element.dtype);
  const auto invalid = [&](const auto&... parts) {
    return Invalid(Reason::kBadQuantization, traits.name, parts...);
  };
  if (traits.type_class == TypeClass::kQuantized) {
    if (!std::isnormal(element.scale) || element.scale < 0) {
      return invalid(" needs a positive, finite scale, but has ", element.scale);
    }
    if (element.zero_point < traits.lowest || element.zero_point > traits.highest) {
      return invalid(" needs a zero point from ", traits.lowest, " to ", traits.highest,
                     ", but has ", element.zero_point);
    }
  } else if (element.scale != 0 || element.zero_point != 0) {
    return invalid(" takes no scale or zero point");
  }
  if (traits.type_class == TypeClass::kFixedPoint) {
    const int most = element.dtype == DType::kQS8 ? 6 : 13;
    if (element.fraction_bits < 1 || element.fraction_bits > most) {
      return invalid(" needs 1 to ", most, " fraction bits, but has ", element.fraction_bits);
    }
  } else if (element.fraction_bits != 0) {
    return invalid(" takes no fraction bits");
  }
  return absl::OkStatus();
}

absl::StatusOr<int> ResolveAxis(int64_t axis, const Operand& operand) {
  if (axis < -operand.rank() || axis >= operand.rank()) {
    return Invalid(Reason::kBadAttribute, "axis ", axis, " is out of range for ", operand);
  }
  return static_cast<int>(axis < 0 ? axis + operand.rank() : axis);
}

std::optional<Shape> Broadcast(absl::Span<const int64_t> a, absl::Span<const int64_t> b) {
  if (a.size() < b.size()) std::swap(a, b);
  Shape result(a.begin(), a.end());
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = result[a.size() - b.size() + i];
    if (size == 1) size = b[i];
    if (b[i] != 1 && b[i] != size) return std::nullopt;
  }
  return result;
}

bool BroadcastKeepsRowsApart(const Operand& operand, int result_rank) {
  if (operand.batched) return operand.rank() == result_rank;
  return operand.rank() < result_rank || operand.shape()[0] == 1;
}

bool OnlyFirstIsBatched(Operands operands) {
  return operands[0].batched && std::ranges::none_of(operands.subspan(1), &Operand::batched);
}

}  // namespace fuseline
