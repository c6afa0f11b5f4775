#include "graph/ops/attention.h"

#include <algorithm>

#include "absl/status/status_macros.h"

namespace fuseline {

absl::StatusOr<TensorType> Attention::Infer(Operands operands) {
  const Operand& q = operands[0];
  const Operand& v = operands[2];
  for (size_t i = 0; i < operands.size(); ++i) {
    RETURN_IF_ERROR(
        ExpectClass("an operand", operands[i], {i < 4 ? TypeClass::kFloat : TypeClass::kBool}));
  }
  if (q.rank() < 3) return Invalid(Reason::kRankMismatch, "q needs a batch axis, but is ", q);
  RETURN_IF_ERROR(ExpectRank("v", v, q.rank()));
  const int rows = q.rank() - 2;
  const int64_t keys = v.shape()[rows];
  Shape shape = q.shape();
  shape[rows] = keys;
  RETURN_IF_ERROR(ExpectShape("k", operands[1], shape));
  shape.back() = v.shape().back();
  RETURN_IF_ERROR(ExpectShape("v", v, shape));
  const int64_t depth = q.shape().back();
  if (keys == 0 || depth == 0 || std::max(depth, shape.back()) > kMaxDepth) {
    return Invalid(Reason::kShapeMismatch, "needs keys, and heads of 1 to ", kMaxDepth,
                   " elements, but q is ", q, " and v is ", v);
  }
  shape[rows] = q.shape()[rows];
  Shape scores = shape;
  scores.back() = keys;
  for (const Operand& mask : operands.subspan(3)) {
    if (Broadcast(scores, mask.shape()) == scores) continue;
    return Invalid(Reason::kShapeMismatch, mask, " must broadcast to ", ShapeToString(scores));
  }
  return TensorType{v.element(), shape};
}

bool Attention::KeepsRowsApart(Operands operands, const TensorType& result) {
  return std::ranges::all_of(operands.first(3), &Operand::batched) &&
         std::ranges::all_of(operands.subspan(3), [&](const Operand& mask) {
           return BroadcastKeepsRowsApart(mask, result.rank());
         });
}

// Each key is met in a score, which the elements of a row share, and in the sum of values.
int64_t Attention::Terms(Operands operands) {
  const Shape& v = operands[2].shape();
  const int64_t scores = CeilDiv(operands[0].shape().back(), std::max<int64_t>(v.back(), 1));
  return v[v.size() - 2] * (scores + 1);
}

}  // namespace fuseline
