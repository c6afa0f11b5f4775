#include "graph/ops/view.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "graph/limits.h"

namespace fuseline {

absl::StatusOr<TensorType> Reshape::Infer(Operands operands) const {
  const Operand& x = operands[0];
  if (shape.size() > kMaxRank) {
    return Invalid(Reason::kTooLarge, "shape has rank ", shape.size(), ", but the limit is ",
                   kMaxRank);
  }
  TensorType result = {x.element(), shape};
  int64_t* rest = nullptr;
  for (int axis = 0; axis < result.rank(); ++axis) {
    int64_t& size = result.shape[axis];
    if (size == 0 && axis < x.rank()) {
      size = x.shape()[axis];
    } else if (size == -1 && rest == nullptr) {
      rest = &size;
      size = 1;
    } else if (size < 0) {
      return Invalid(Reason::kBadAttribute, "shape may hold one -1 and no other negative size, ",
                     "but is ", ShapeToString(shape));
    }
  }
  const int64_t known = result.count();
  if (rest != nullptr && known > 0) *rest = x.type->count() / known;
  if (result.count() != x.type->count() || (rest != nullptr && known == 0)) {
    return Invalid(Reason::kShapeMismatch, "shape ", ShapeToString(shape), " does not fit the ",
                   x.type->count(), " elements of ", x);
  }
  return result;
}

bool Reshape::KeepsRowsApart(Operands operands, const TensorType& result) const {
  // The first size must follow the batch, and no other may.
  if (shape.empty()) return false;
  return shape[0] == 0 || (shape[0] == -1 && result.shape[0] == operands[0].shape()[0]);
}

Shape Transpose::SourceAxes(int rank) const {
  Shape axes(rank);
  for (int i = 0; i < rank; ++i) axes[i] = perm.empty() ? rank - 1 - i : (perm[i] + rank) % rank;
  return axes;
}

absl::StatusOr<TensorType> Transpose::Infer(Operands operands) const {
  const Operand& x = operands[0];
  if (!perm.empty() && perm.size() != x.shape().size()) {
    return Invalid(Reason::kRankMismatch, "perm has ", perm.size(), " axes, but input is ", x);
  }
  for (const int64_t axis : perm) RETURN_IF_ERROR(ResolveAxis(axis, x).status());
  const Shape axes = SourceAxes(x.rank());
  TensorType result = {x.element(), {}};
  for (const int64_t axis : axes) {
    if (std::ranges::count(axes, axis) > 1) {
      return Invalid(Reason::kBadAttribute, "axis ", axis, " is named twice");
    }
    result.shape.push_back(x.shape()[axis]);
  }
  return result;
}

absl::StatusOr<TensorType> Slice::Infer(Operands operands) const {
  const Operand& x = operands[0];
  RETURN_IF_ERROR(ResolveAxis(axis, x).status());
  const auto inside = [&](int64_t index) { return index >= 0 && index < x.shape()[axis]; };
  if (size < 0 || size > x.shape()[axis] ||
      (size > 0 && !(inside(start) && inside(start + (size - 1) * step)))) {
    return Invalid(Reason::kShapeMismatch, size, " elements from ", start, " on leave axis ", axis,
                   " of ", x);
  }
  TensorType result = *x.type;
  result.shape[axis] = size;
  return result;
}

absl::StatusOr<TensorType> Expand::Infer(Operands operands) const {
  const std::optional<Shape> result = Broadcast(operands[0].shape(), shape);
  if (!result || std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    return Invalid(Reason::kShapeMismatch, operands[0], " does not broadcast with ",
                   ShapeToString(shape));
  }
  return TensorType{operands[0].element(), *result};
}

}  // namespace fuseline
