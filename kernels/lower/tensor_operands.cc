#include "kernels/lower/tensor_operands.h"

#include <algorithm>
#include <utility>

#include "graph/limits.h"
#include "kernels/lower/fold.h"
#include "kernels/lower/tensor_windows.h"

namespace fuseline {
namespace {

using enum CType;

// An operand as it is in memory, with its zero point.
Expression Stored(const Expression& value) {
  const Access load = LoadsOf({value})[0];
  return Load(load.buffer, load.storage, load.map);
}

Matrices MakeCopyable(const Matrices& matrices, Draft& draft) {
  if (!matrices.gather && IsCopyable(matrices.value, matrices.shape(), 1)) return matrices;
  return Pack(matrices, StorageIn(matrices.value), PieceOf(matrices.value), /*panels=*/false,
              draft);
}

Arithmetic ArithmeticOf(const MatrixProduct& product) {
  // From here on, the short terms' error is within three times that of summing in F32.
  constexpr int64_t kLongSum = 512;
  if (product.zero_points) return Arithmetic::kBytes;
  if (StorageIn(Stored(product.b.value)) == kHalf) return Arithmetic::kHalf;
  if (product.allow_tf32) return Arithmetic::kTf32;
  return product.k() >= kLongSum ? Arithmetic::kShortSplit : Arithmetic::kSplit;
}

// Padding or a broadcast can make a copy many times its source, or put it past the kernels' limit.
bool IsWorthCopying(const Expression& value, int64_t runs, int64_t run, const Draft& draft) {
  const Access source = LoadsOf({value})[0];
  const int64_t count = Product({runs, RoundUp(run, PieceOf(Stored(value)))});
  const int64_t source_count = draft.buffers[source.buffer].bytes / BytesOf(source.storage);
  return count <= std::min<int64_t>(kMaxElements, std::max<int64_t>(1 << 26, 8 * source_count));
}

// Over (batch, m, n). It is computed at load if B is constant.
Expression ColumnSums(const MatrixProduct& p, Draft& draft) {
  const bool folding = std::exchange(draft.folding, draft.folding || p.b.IsConstant(draft));
  const int64_t count = p.batch() * p.n();
  const Access sums = {draft.AddBuffer(count * BytesOf(kUint)), kUint, {}};
  LowerFold({Monoid::Sum(), p.b.value}, {count, p.k()}, {{sums}, {FromLoop(kUint)}}, draft);
  draft.folding = folding;
  return Load(sums.buffer, kUint,
              IndexMap::Broadcast({p.batch(), 1, p.n()}, {p.batch(), p.m(), p.n()}));
}

// Tensor cores multiply the codes themselves, and the epilogue takes the zero points out:
//   sum((a - za) * (b - zb)) = sum(a * b) - zb * sum(a) - za * sum(b - zb)
void UseCodes(const ZeroPoints& zero, TensorOperands& operands, Draft& draft) {
  MatrixProduct& p = operands.product;
  Expression sum = FromLoop(kUint);
  operands.row_sums = zero.b != nullptr;
  if (zero.b != nullptr) sum = Apply(kUint, "$0 - $1 * $2", {sum, zero.b, FromLoop(kUint, 1)});
  if (zero.a != 0) sum = Apply(kUint, "$0 - $a * $1", {sum, ColumnSums(p, draft)}, {zero.a});
  p.epilogue = p.epilogue.Given({sum});
  p.a.value = Stored(p.a.value);
  p.b.value = Stored(p.b.value);
}

Matrices SplitPlanes(const Matrices& b, bool short_terms, Draft& draft) {
  constexpr int kPiece = 4;
  const Shape planes = {b.batch, 2, b.rows * RoundUp(b.columns, kPiece)};
  const BufferId buffer = AddPackedBuffer(b, planes, kFloat, draft);
  KernelWriter writer(draft);
  writer.DefineFlag("SHORT_TERMS", short_terms);
  writer.Include("tensor_cores");
  writer.Include("split_planes");
  const Epilogue epilogue = {{{buffer, kFloat, IndexMap::Slice(planes, 1, 0, 1)},
                              {buffer, kFloat, IndexMap::Slice(planes, 1, 1, 1)}},
                             {Apply(kFloat, "high_plane($0)", {FromLoop(kFloat)}),
                              Apply(kFloat, "low_plane($0)", {FromLoop(kFloat)})}};
  LaunchPack(b, kPiece, epilogue, draft.target, std::move(writer));
  return {b.batch, 2 * b.rows, RoundUp(b.columns, kPiece), Load(buffer, kFloat)};
}

}  // namespace

bool IsCopyable(const Expression& load, const Shape& shape, size_t first_plain) {
  const auto axes = load->access()->map.Split(shape);
  const int piece = PieceOf(load);
  const int64_t start = load->access()->map.start();
  // A gather adds a row's offset to a column's, which would count the start twice.
  if (first_plain == 0 ? start != 0 : start % piece != 0) return false;
  if (!axes || axes->back() != Layout{{shape.back(), 1}} || shape.back() % piece != 0) return false;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    const Layout& layout = (*axes)[axis];
    const bool plain = layout.empty() || (layout.size() == 1 && layout[0].stride > 0);
    const auto aligned = [&](Digit digit) { return digit.stride % piece == 0; };
    if ((axis >= first_plain && !plain) || !std::ranges::all_of(layout, aligned)) return false;
  }
  return true;
}

std::string TensorOperands::Types() const {
  if (arithmetic == Arithmetic::kHalf) return "f32.f16.f16";
  if (arithmetic != Arithmetic::kBytes) return "f32.tf32.tf32";
  const auto name = [](const Matrices& x) { return StorageIn(x.value) == kChar ? ".s8" : ".u8"; };
  return absl::StrCat("s32", name(product.a), name(b));
}

bool SuitsTensorCores(const MatrixProduct& p, const Draft& draft) {
  if (!draft.target.has_tensor_cores() || (p.b.value->type != kFloat && !p.zero_points))
    return false;
  const Windows* const windows =
      p.a.gather && !p.a.gather->locally_connected ? &*p.a.gather : nullptr;
  const int64_t run = windows != nullptr ? windows->channels : p.k();
  const int64_t a_runs = windows != nullptr ? Product(p.a.domain()) / run : p.batch() * p.m();
  const bool split = ArithmeticOf(p) >= Arithmetic::kSplit;
  const bool a_lies_well = !p.a.gather && IsCopyable(Stored(p.a.value), p.a.shape(), 1);
  if (!a_lies_well && !IsWorthCopying(p.a.value, a_runs, run, draft)) return false;
  const int64_t b_runs = Product({split ? 2 : 1, p.batch(), p.n(), p.k() / run});
  if (!IsWorthCopying(p.b.value, b_runs, run, draft)) return false;
  // A small product does not repay the launches that prepare its operands.
  const bool small = p.k() <= 128 && Product({p.batch(), p.m(), p.n(), p.k()}) < (1 << 24);
  if (split) return draft.target.loop == MainLoop::kHopper && !small;
  const bool b_ready = p.b.IsConstant(draft) || !p.zero_points;
  return !small || ((a_lies_well || windows != nullptr) && b_ready);
}

TensorOperands PrepareOperands(const MatrixProduct& product, Draft& draft) {
  TensorOperands operands = {ArithmeticOf(product), product};
  MatrixProduct& p = operands.product;
  if (product.zero_points) UseCodes(*product.zero_points, operands, draft);
  if (p.a.gather && !p.a.gather->locally_connected) {
    MakeGatherable(operands, *p.a.gather, draft);
  } else {
    p.a = MakeCopyable(p.a, draft);
  }
  // The tensor cores read F16 either way round, so it is transposed only where that is free.
  operands.b_along_k =
      operands.arithmetic != Arithmetic::kHalf || !p.b.IsContiguous(1) || p.b.IsConstant(draft);
  operands.b = operands.split()
                   ? SplitPlanes(p.b, operands.arithmetic == Arithmetic::kShortSplit, draft)
                   : MakeCopyable(operands.b_along_k ? p.b : p.b.Transposed(), draft);
  return operands;
}

}  // namespace fuseline
