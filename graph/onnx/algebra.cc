#include "graph/onnx/algebra.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "graph/onnx/evaluate.h"

namespace fuseline::onnx_import {

Var Numbers(Trace& trace, DType dtype, const Shape& shape, absl::Span<const double> values) {
  return trace.AddConstant(FromNumbers({{dtype}, shape}, values));
}

// Long ones are sums of short ones, so that neither the host nor a constant holds every element.
Var Iota(Trace& trace, DType dtype, const Shape& shape) {
  constexpr int64_t kRun = 4096;
  const auto steps = [&](int64_t count, int64_t step, const Shape& as) {
    trace.Spend(count);
    std::vector<double> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = static_cast<double>(i * step);
    return Numbers(trace, dtype, as, values);
  };
  const int64_t count = Product(shape);
  if (count <= kRun) return steps(count, 1, shape);
  if (count > kMaxElements)
    Refuse(Reason::kTooLarge, "shape ", ShapeToString(shape), " is too large");
  const int64_t runs = CeilDiv(count, kRun);
  const Var all = Reshaped(steps(runs, kRun, {runs, 1}) + steps(kRun, 1, {kRun}), {runs * kRun});
  return Reshaped(Sliced(all, 0, 0, count), shape);
}

Shape Integers(Var x) {
  Shape numbers;
  for (const double value : x.trace->Known(x)) {
    numbers.push_back(
        std::isnan(value) ? 0 : static_cast<int64_t>(std::clamp<double>(value, -kFar, kFar)));
  }
  return numbers;
}

double OnlyElement(Var x) {
  if (x.count() != 1)
    Refuse(Reason::kShapeMismatch, "expects one element, but has ", x.type().ToString());
  return x.trace->Known(x)[0];
}

Var Map(std::string_view name, const std::vector<Arg>& args) {
  Var like;
  for (const Arg& arg : args) like = arg.var.trace == nullptr ? like : arg.var;
  std::vector<Var> operands;
  operands.reserve(args.size());
  for (const Arg& arg : args)
    operands.push_back(arg.var.trace == nullptr ? ScalarLike(like, arg.number) : arg.var);
  return like.trace->Add(Elementwise{FindElementwise(name)}, std::move(operands));
}

Var CastTo(DType dtype, Var x) { return x.dtype() == dtype ? x : x.trace->Add(Cast{{dtype}}, {x}); }

Var Reshaped(Var x, Shape shape) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }) ||
      Product(shape) != x.count()) {
    Refuse(Reason::kShapeMismatch, "shape ", ShapeToString(shape), " does not fit ",
           x.type().ToString());
  }
  if (x.count() == 0) return x.trace->AddConstant(Tensor{{x.type().element, shape}});
  if (x.MadeBy<Reshape>() != nullptr) x = x.operand(0);
  if (shape == x.shape()) return x;
  if (!shape.empty() && x.rank() > 0 && shape[0] == x.size(0)) shape[0] = 0;
  return x.trace->Add(Reshape{std::move(shape)}, {x});
}

Var Expanded(Var x, Shape shape) {
  if (Broadcast(x.shape(), shape) == x.shape()) return x;
  if (x.rank() > 0 && std::ssize(shape) == x.rank() && shape[0] == x.size(0)) shape[0] = 1;
  return x.trace->Add(Expand{std::move(shape)}, {x});
}

Var Regrouped(Var x, int begin, int end, const Shape& sizes) {
  if (begin < 0 || begin > end || end > x.rank()) {
    Refuse(Reason::kRankMismatch, "an axis is out of range for ", x.type().ToString());
  }
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + begin, shape.begin() + end), sizes.begin(), sizes.end());
  return Reshaped(x, std::move(shape));
}

Var AlongAxis(Var vector, int axis, int rank) {
  if (vector.count() == 1 && vector.rank() == 0) return vector;
  if (vector.count() != 1 && axis >= rank) {
    Refuse(Reason::kShapeMismatch, "has ", vector.count(), " parameters for axis ", axis,
           ", but an input of rank ", rank);
  }
  Shape shape(vector.count() == 1 ? 0 : rank - axis, 1);
  if (!shape.empty()) shape[0] = vector.count();
  return Reshaped(vector, std::move(shape));
}

Var Transposed(Var x, Shape perm) { return x.trace->Add(Transpose{std::move(perm)}, {x}); }

Var MovedAxis(Var x, int64_t from, int64_t to) {
  Shape perm = AxesBetween(0, x.rank());
  perm.erase(perm.begin() + x.Axis(from));
  perm.insert(perm.begin() + x.Axis(to), x.Axis(from));
  return Transposed(x, std::move(perm));
}

Var Sliced(Var x, int64_t axis, int64_t start, int64_t size, int64_t step) {
  if (start == 0 && size == x.size(axis) && (step == 1 || size == 1)) return x;
  return x.trace->Add(Slice{x.Axis(axis), start, size, size > 1 ? step : 1}, {x});
}

Var Joined(std::vector<Var> parts, int64_t axis) {
  const Var first = parts.at(0);
  std::erase_if(parts, [&](Var part) {
    return part.count() == 0 && (part.rank() != first.rank() || part.size(axis) == 0);
  });
  if (parts.size() < 2) return parts.empty() ? first : parts[0];
  return first.trace->Add(Concat{parts[0].Axis(axis)}, parts);
}

Var Padded(Var x, int64_t axis, int64_t before, int64_t after, Var fill) {
  const int64_t cut = std::max<int64_t>(-before, 0);
  const Var middle = Sliced(x, axis, cut, x.size(axis) - cut + std::min<int64_t>(after, 0));
  const auto margin = [&](int64_t size) {
    Shape shape = x.shape();
    if (middle.count() > 0) shape[0] = 1;  // It repeats for each row of a batch.
    shape[x.Axis(axis)] = std::max<int64_t>(size, 0);
    return Expanded(fill, std::move(shape));
  };
  return before > 0 || after > 0 ? Joined({margin(before), middle, margin(after)}, axis) : middle;
}

Var Gathered(Var data, Var indices, int64_t axis, bool by_element) {
  return data.trace->Add(Gather{data.Axis(axis), by_element}, {data, indices});
}

Var Reduced(Reduce::Kind kind, Var x, const Shape& axes, bool keep_dims) {
  if (axes.empty()) return kind == Reduce::Kind::kSumSquare ? x * x : x;
  Shape resolved;
  for (const int64_t axis : axes) resolved.push_back(x.Axis(axis));
  const bool bools = x.dtype() == DType::kBool;
  const Var result =
      x.trace->Add(Reduce{kind, resolved, keep_dims}, {bools ? CastTo(DType::kU8, x) : x});
  return bools && result.dtype() == DType::kU8 ? CastTo(DType::kBool, result) : result;
}

Shape AxesBetween(int begin, int end) {
  Shape axes(std::max(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

template <typename Op>
Var AddProduct(Op op, std::vector<Var> operands) {
  Trace& trace = *operands[0].trace;
  const DType dtype = operands[0].dtype();
  op.allow_tf32 = trace.precision() == Precision::kTf32 && dtype == DType::kF32;
  if (trace.precision() == Precision::kF16 && dtype == DType::kF32) {
    for (Var& operand : operands) operand = CastTo(DType::kF16, operand);
  }
  return CastTo(dtype, trace.Add(op, std::move(operands)));
}

template Var AddProduct(Gemm, std::vector<Var>);
template Var AddProduct(Conv2d, std::vector<Var>);

}  // namespace fuseline::onnx_import
