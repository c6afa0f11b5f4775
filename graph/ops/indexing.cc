#include "graph/ops/indexing.h"

#include <algorithm>

#include "absl/status/status_macros.h"

namespace fuseline {

absl::StatusOr<TensorType> Concat::Infer(Operands operands) const {
  RETURN_IF_ERROR(ResolveAxis(axis, operands[0]).status());
  TensorType result = *operands[0].type;
  int64_t length = 0;
  for (const Operand& part : operands) {
    RETURN_IF_ERROR(ExpectElement("each operand", part, result.element));
    RETURN_IF_ERROR(ExpectRank("each operand", part, result.rank()));
    if (result.shape[0] == 1) result.shape[0] = part.shape()[0];
    Shape wanted = result.shape;
    if (part.shape()[0] == 1) wanted[0] = 1;
    wanted[axis] = part.shape()[axis];
    RETURN_IF_ERROR(ExpectShape("an operand", part, wanted));
    length += part.shape()[axis];
  }
  result.shape[axis] = length;
  return result;
}

bool Concat::KeepsRowsApart(Operands operands, const TensorType& result) const {
  return axis != 0 && std::ranges::all_of(operands, [&](const Operand& part) {
           return BroadcastKeepsRowsApart(part, result.rank());
         });
}

absl::StatusOr<TensorType> Gather::Infer(Operands operands) const {
  const Operand& data = operands[0];
  const Operand& indices = operands[1];
  RETURN_IF_ERROR(ResolveAxis(axis, data).status());
  RETURN_IF_ERROR(ExpectClass("indices", indices, {TypeClass::kInteger}));
  if (data.shape()[axis] == 0 && indices.type->count() > 0) {
    return Invalid(Reason::kShapeMismatch, "axis ", axis, " of ", data, " has nothing to pick");
  }
  TensorType result = *data.type;
  if (by_element) {
    RETURN_IF_ERROR(ExpectRank("indices", indices, data.rank()));
    result.shape[axis] = indices.shape()[axis];
    RETURN_IF_ERROR(ExpectShape("indices", indices, result.shape));
  } else {
    result.shape.insert(result.shape.erase(result.shape.begin() + axis), indices.shape().begin(),
                        indices.shape().end());
  }
  return result;
}

bool Gather::KeepsRowsApart(Operands operands, const TensorType& /*result*/) const {
  if (by_element) return axis != 0 && operands[0].batched && operands[1].batched;
  return axis == 0 ? !operands[0].batched : !operands[1].batched;
}

}  // namespace fuseline
