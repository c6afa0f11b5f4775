// ONNX's operators that make tensors or rearrange them in ways that do not depend on the elements.

#include <algorithm>
#include <cmath>

#include "graph/onnx/node.h"

namespace fuseline::onnx_import {
namespace {

Var List(Trace& trace, absl::Span<const int64_t> numbers) {
  return Numbers(trace, DType::kS64, {std::ssize(numbers)},
                 std::vector<double>(numbers.begin(), numbers.end()));
}

// As Python resolves the end of a slice.
int64_t Clamped(int64_t index, int64_t size, int64_t low, int64_t high) {
  return std::min(std::max(index < 0 ? index + size : index, low), high);
}

Results ConstantNode(OnnxNode& n) {
  for (const char* name : {"value", "value_int", "value_ints", "value_float", "value_floats"}) {
    if (n.Has(name)) return n.TensorValue(name);
  }
  Refuse(Reason::kUnsupportedType, "holds neither a dense tensor nor numbers");
}

Results ConcatNode(OnnxNode& n) {
  const Var joined = Joined(n.Inputs(), n.Int("axis"));
  for (const Var& part : n.Inputs()) {  // The primitive would repeat a single row.
    if (part.count() > 0 && joined.Axis(n.Int("axis")) != 0 && part.size(0) != joined.size(0)) {
      Refuse(Reason::kShapeMismatch, part.type().ToString(), " does not have ", joined.size(0),
             " rows");
    }
  }
  return joined;
}

Results ConstantOfShape(OnnxNode& n) {
  const Var value =
      n.Has("value") ? n.TensorValue("value") : Numbers(n.trace(), DType::kF32, {}, {0});
  return Expanded(Reshaped(value, {}), Integers(n[0]));
}

Results ShapeOf(OnnxNode& n) {
  const int rank = n[0].rank();
  const int64_t start = Clamped(n.Int("start"), rank, 0, rank);
  const int64_t end = Clamped(n.Int("end", rank), rank, start, rank);
  return List(n.trace(), absl::MakeSpan(n[0].shape()).subspan(start, end - start));
}

Results Range(OnnxNode& n) {
  n.Accept("stash_type");  // The steps are never narrower than F32.
  const double steps = std::ceil((OnlyElement(n[1]) - OnlyElement(n[0])) / OnlyElement(n[2]));
  if (std::isnan(steps) || steps > kMaxElements)
    Refuse(Reason::kTooLarge, "has no end within the limit on elements");
  const DType dtype = n[0].is_float() ? DType::kF32 : DType::kS64;
  const auto scalar = [&](int i) { return CastTo(dtype, Reshaped(n[i], {})); };
  const Var places = Iota(n.trace(), dtype, {static_cast<int64_t>(std::max(steps, 0.0))});
  return CastTo(n[0].dtype(), scalar(0) + places * scalar(2));
}

Results ReshapeNode(OnnxNode& n) {
  const Var x = n[0];
  const bool zero_copies = !n.Flag("allowzero");
  Shape shape = Integers(n[1]);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && zero_copies) shape[axis] = x.size(axis);
  }
  if (auto* rest = std::ranges::find(shape, -1); rest != shape.end()) {
    *rest = 1;
    *rest = Product(shape) > 0 ? x.count() / Product(shape) : -1;
  }
  return Reshaped(x, shape);
}

Results Flatten(OnnxNode& n) {
  const absl::Span<const int64_t> shape = n[0].shape();
  const int axis = n.Int("axis") == n[0].rank() ? n[0].rank() : n[0].Axis(n.Int("axis"));
  return Reshaped(n[0], {Product(shape.first(axis)), Product(shape.subspan(axis))});
}

Results Squeeze(OnnxNode& n) {
  const Var x = n[0];
  Shape axes = n.IntsOrInput("axes", 1);
  for (int64_t& axis : axes) axis = x.Axis(axis);
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes.empty() ? x.size(axis) != 1 : std::ranges::count(axes, axis) == 0)
      shape.push_back(x.size(axis));
  }
  return Reshaped(x, shape);
}

Results Unsqueeze(OnnxNode& n) {
  Shape axes = n.IntsOrInput("axes", 1);
  const int64_t rank = n[0].rank() + std::ssize(axes);
  for (int64_t& axis : axes) axis = std::clamp<int64_t>(axis < 0 ? axis + rank : axis, -1, rank);
  std::ranges::sort(axes);
  Var x = n[0];
  for (const int64_t axis : axes) x = Unsqueezed(x, static_cast<int>(axis));
  return x;
}

Results SliceNode(OnnxNode& n) {
  const Shape starts = n.IntsOrInput("starts", 1);
  const Shape ends = n.IntsOrInput("ends", 2);
  Shape axes = n.IntsOrInput("axes", 3);
  if (axes.empty()) axes = AxesBetween(0, static_cast<int>(starts.size()));
  const Shape steps = n.Has(4) ? Integers(n[4]) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size() || std::ranges::count(steps, 0) > 0) {
    Refuse(Reason::kBadAttribute, "needs as many ends, axes and non-zero steps as starts");
  }
  Var x = n[0];
  if (std::ssize(axes) > x.rank())
    Refuse(Reason::kBadAttribute, "cannot slice ", axes.size(), " axes of ", x.type().ToString());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = x.size(axes[i]);
    const int64_t back = steps[i] < 0 ? 1 : 0;
    const int64_t start = Clamped(starts[i], size, 0, size - back);
    const int64_t distance = (Clamped(ends[i], size, -back, size - back) - start) * (1 - 2 * back);
    x = Sliced(x, axes[i], start, CeilDiv(std::max<int64_t>(distance, 0), std::abs(steps[i])),
               steps[i]);
  }
  return x;
}

Results Split(OnnxNode& n) {
  const int64_t axis = n.Int("axis");
  const int64_t size = n[0].size(axis);
  Shape sizes = n.IntsOrInput("split", 1);
  const int64_t parts = n.Int("num_outputs", n.outputs());
  if (sizes.empty() && parts == n.outputs()) {
    sizes.assign(parts, CeilDiv(size, parts));
    sizes.back() = size - (parts - 1) * sizes[0];
  }
  Results results;
  int64_t start = 0;
  for (const int64_t part : sizes) {
    results.push_back(Sliced(n[0], axis, start, part));
    start += part;
  }
  if (start != size || std::ssize(sizes) != n.outputs()) {
    Refuse(Reason::kShapeMismatch, "parts of ", ShapeToString(sizes), " do not make ", size, " in ",
           n.outputs(), " outputs");
  }
  return results;
}

Results Tile(OnnxNode& n) {
  Var x = n[0];
  const Shape repeats = Integers(n[1]);
  if (std::ssize(repeats) != x.rank())
    Refuse(Reason::kRankMismatch, "needs one count for each axis");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape copies(x.rank() + 1, 1);
    copies[axis] = repeats[axis];
    const Var all = Expanded(Unsqueezed(x, axis), copies);
    x = Regrouped(all, axis, axis + 2, {repeats[axis] * x.size(axis)});
  }
  return x;
}

int64_t BlockSize(OnnxNode& n) {
  const int64_t size = n.Int("blocksize");
  if (n[0].rank() != 4 || size < 1 || size > 1 << 15)
    Refuse(Reason::kBadAttribute, "needs an image and a positive blocksize");
  return size;
}

Results DepthToSpace(OnnxNode& n) {
  const int64_t b = BlockSize(n);
  const Var x = n[0];
  const int64_t channels = x.size(1) / (b * b);
  const Var moved = n.Choice("mode", {"DCR", "CRD"}) == "DCR"
                        ? Transposed(Regrouped(x, 1, 2, {b, b, channels}), {0, 3, 4, 1, 5, 2})
                        : Transposed(Regrouped(x, 1, 2, {channels, b, b}), {0, 1, 4, 2, 5, 3});
  return Regrouped(moved, 2, 6, {x.size(2) * b, x.size(3) * b});
}

Results SpaceToDepth(OnnxNode& n) {
  const int64_t b = BlockSize(n);
  const Var x = n[0];
  const Var blocks = Regrouped(x, 2, 4, {x.size(2) / b, b, x.size(3) / b, b});
  return Regrouped(Transposed(blocks, {0, 3, 5, 1, 2, 4}), 1, 4, {x.size(1) * b * b});
}

}  // namespace

Decompositions Shapes() {
  return {
      {"Concat", ConcatNode},
      {"Constant", ConstantNode},
      {"ConstantOfShape", ConstantOfShape},
      {"DepthToSpace", DepthToSpace},
      {"Expand", ONNX_IS(Expanded(n[0], Integers(n[1])))},
      {"Flatten", Flatten},
      {"Range", Range},
      {"Reshape", ReshapeNode},
      {"Shape", ShapeOf},
      {"Size", ONNX_IS(Reshaped(List(n.trace(), {n[0].count()}), {}))},
      {"Slice", SliceNode},
      {"SpaceToDepth", SpaceToDepth},
      {"Split", Split},
      {"Squeeze", Squeeze},
      {"Tile", Tile},
      {"Transpose", ONNX_IS(Transposed(n[0], n.Ints("perm")))},
      {"Unsqueeze", Unsqueeze},
  };
}

}  // namespace fuseline::onnx_import
