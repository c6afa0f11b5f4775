#include "graph/ops/gemm.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"

namespace fuseline {
namespace {

Shape SwapLastTwo(Shape shape) {
  std::swap(shape[shape.size() - 2], shape.back());
  return shape;
}

}  // namespace

Shape Gemm::LeftMatrices(const Shape& a) const {
  if (a.size() == 1) return {1, a[0]};
  return transpose_a ? SwapLastTwo(a) : a;
}

Shape Gemm::RightMatrices(const Shape& b) const {
  if (b.size() == 1) return {b[0], 1};
  return transpose_b ? SwapLastTwo(b) : b;
}

absl::StatusOr<TensorType> Gemm::Infer(Operands operands) const {
  using enum TypeClass;
  const Operand& a = operands[kLeft];
  const Operand& b = operands[kRight];
  RETURN_IF_ERROR(ExpectClass("a", a, {kFloat, kInteger, kFixedPoint, kQuantized}));
  if (a.element().type_class() == kInteger && (alpha != 1 || (beta != 0 && beta != 1))) {
    return Invalid(Reason::kBadAttribute,
                   "for integers alpha must be 1, and beta 0 or 1, but they are ", alpha, " and ",
                   beta);
  }
  if (!std::isfinite(alpha) || !std::isfinite(beta)) {
    return Invalid(Reason::kBadAttribute, "alpha and beta must be finite, but are ", alpha, " and ",
                   beta);
  }
  if (a.rank() == 0 || b.rank() == 0) {
    return Invalid(Reason::kRankMismatch, "a and b must not be scalars, but are ", a, " and ", b);
  }
  const Shape left = LeftMatrices(a.shape());
  const Shape right = RightMatrices(b.shape());
  if (const int64_t rows = right[right.size() - 2]; left.back() != rows) {
    return Invalid(Reason::kShapeMismatch, "a ", a, " has ", left.back(), " columns, but b ", b,
                   " has ", rows, " rows");
  }
  std::optional<Shape> shape = Broadcast(absl::MakeSpan(left).first(left.size() - 2),
                                         absl::MakeSpan(right).first(right.size() - 2));
  if (!shape) {
    return Invalid(Reason::kShapeMismatch, "batch axes must broadcast, but a is ", a, " and b is ",
                   b);
  }
  if (a.rank() > 1) shape->push_back(left[left.size() - 2]);
  if (b.rank() > 1) shape->push_back(right.back());

  ASSIGN_OR_RETURN(const ElementType element,
                   InferProductElement(operands, {"b", "c"}, output, right.back()));
  if (operands.size() > kAddend && Broadcast(*shape, operands[kAddend].shape()) != shape) {
    return Invalid(Reason::kShapeMismatch, "c must broadcast to ", ShapeToString(*shape),
                   ", but is ", operands[kAddend]);
  }
  return TensorType{element, *shape};
}

bool Gemm::KeepsRowsApart(Operands operands, const TensorType& result) const {
  const Operand& a = operands[kLeft];
  const Operand& b = operands[kRight];
  // The result's axis 0 is a batch axis of the product, or else the rows of a.
  const int rank = std::max(a.rank(), b.rank());
  const bool factors = rank > 2 ? BroadcastKeepsRowsApart(a, rank) &&
                                      BroadcastKeepsRowsApart(b, rank) && (a.batched || b.batched)
                                : a.batched && !b.batched && a.rank() == 2 && !transpose_a;
  if (!factors || operands.size() <= kAddend) return factors;
  return BroadcastKeepsRowsApart(operands[kAddend], result.rank()) &&
         std::ranges::none_of(operands.subspan(kChannelScales), &Operand::batched);
}

}  // namespace fuseline
