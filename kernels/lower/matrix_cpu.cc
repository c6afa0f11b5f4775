// Tiles for matrix_cpu.cl.

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "kernels/lower/lower.h"
#include "kernels/lower/matrix.h"

namespace fuseline {
namespace {

// A block's sums and its slice of A take 360 KB in F32, which stays in any current L2.
constexpr int kMaxRows = 120;
constexpr int kMaxColumns = 512;
constexpr int kMaxCopiedDepth = 256;
constexpr int kMaxTaps = 49;

struct RegisterBlock {
  int strip;    // Rows.
  int vectors;  // Of `width` columns.
  int width;

  int columns() const { return vectors * width; }
};

// Two multiply-add units with a latency of four want at least eight sums in flight. Twelve fit
// 16 registers, and twenty-four the 32 that come with 512-bit vectors. Other blocks than the usual
// one are for where that would be much padding.
RegisterBlock ChooseRegisters(const Target& target, CType sum, int64_t m, int64_t n) {
  const int width = std::clamp(target.vector_floats * 4 / BytesOf(sum), 4, 16);
  const int64_t vectors = CeilDiv(n, width);
  if (vectors == 1) return {8, 1, width};
  if (vectors == 3) return {4, 3, width};
  const bool five = m > 30 && RoundUp(m, 5) * 20 < RoundUp(m, 6) * 19;
  return {five ? 5 : 6, target.vector_floats == 16 && vectors > 2 ? 4 : 2, width};
}

Shape DomainOf(const Matrices& a) {
  return a.gather ? a.gather->sliding.image.ToShape(ImageLayout::kNhwc) : a.shape();
}

// The distance between neighbouring channels or columns, if the kernel can read A where it lies.
std::optional<int64_t> StrideInPlace(const Matrices& a, CType sum) {
  const Access* load = a.value->access();
  if (load == nullptr || load->storage != sum) return std::nullopt;
  const auto axes = load->map.Split(DomainOf(a));
  if (!axes || axes->back().size() > 1) return std::nullopt;
  const int64_t stride = axes->back().empty() ? 1 : axes->back()[0].stride;
  if (!a.gather) return stride == 1 ? std::optional(stride) : std::nullopt;
  // A tap's offset is added to a window's, so each axis needs a single stride.
  const bool linear = std::ranges::all_of(*axes, [](const Layout& l) { return l.size() <= 1; });
  // Planes are as good as pixels where there are few, but the padding's zeros must span them.
  const bool few_planes = a.gather->channels < 4 && stride > 0 && stride <= 1 << 20;
  if (!linear || a.gather->locally_connected || (stride != 1 && !few_planes)) return std::nullopt;
  return stride;
}

// Without a copy to hold, slices are as deep as keeps a block's rows in L2. They take whole taps,
// or whole cache lines.
int64_t DepthInPlace(const Matrices& a) {
  constexpr int64_t kDepth = 1024;
  const int64_t unit = a.gather ? a.gather->channels : 16;
  const int64_t units = CeilDiv(a.columns, unit);
  const int64_t most = std::clamp<int64_t>(kDepth / unit, 1, a.gather ? kMaxTaps : kDepth);
  return CeilDiv(units, CeilDiv(units, most)) * unit;
}

// A work-item's part of the result.
struct Block {
  int64_t strips;
  int64_t panels;
};

// The block with which the last core ends soonest. In units of one strip by one panel, fetching a
// panel costs about a half, and finding a strip a quarter, or two if it is copied.
Block ChooseBlock(int64_t batch, Block all, Block most, bool copies, int cores) {
  Block best = most;
  double soonest = HUGE_VAL;
  for (int64_t strips = std::min(all.strips, most.strips); strips > 0; --strips) {
    for (int64_t panels = std::min(all.panels, most.panels); panels > 0; --panels) {
      const int64_t blocks = batch * CeilDiv(all.strips, strips) * CeilDiv(all.panels, panels);
      const int64_t quarters = 4 * strips * panels + 2 * panels + (copies ? 8 : 1) * strips;
      const auto end = static_cast<double>(CeilDiv(blocks, cores) * quarters);
      if (end < soonest) soonest = end, best = {strips, panels};
    }
  }
  return best;
}

// At least this many bytes, in a size that many plans share.
BufferId AddZeros(int64_t bytes, Draft& draft) {
  const auto words =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(bytes / 4, 4096)));
  const Access zeros = {draft.AddBuffer(words * 4, /*resident=*/true), CType::kInt, {}};
  LowerElementwise({{zeros}, {Apply(CType::kInt, "0", {})}}, words, draft);
  return zeros.buffer;
}

void DefineInPlace(const Matrices& a, int64_t stride, Draft& draft, KernelWriter& writer) {
  const Access& load = *a.value->access();
  writer.Data("a_data", load.buffer);
  writer.Offset("a_offset", load.map, DomainOf(a));
  if (!a.gather) return;
  const int64_t channels = a.gather->channels;
  writer.Define("FEW_CHANNELS", channels < 4 ? channels : 0);
  writer.Unsigned("channel_stride", stride);
  writer.Data("zeros", AddZeros(((channels - 1) * stride + 1) * BytesOf(load.storage), draft));
}

}  // namespace

void LowerOnCpuLoop(const MatrixProduct& p, Draft& draft) {
  const CType sum = p.b.value->type;
  const RegisterBlock registers = ChooseRegisters(draft.target, sum, p.m(), p.n());
  const Matrices b = Pack(p.b.Transposed(), sum, registers.columns(), /*panels=*/true, draft);
  const std::optional<int64_t> stride = StrideInPlace(p.a, sum);
  const int64_t depth = stride ? DepthInPlace(p.a) : kMaxCopiedDepth;
  const Block all = {CeilDiv(p.m(), registers.strip), CeilDiv(p.n(), registers.columns())};
  const Block most = {kMaxRows / registers.strip, kMaxColumns / registers.columns()};
  const Block block = ChooseBlock(p.batch(), all, most, !stride, draft.target.compute_units);
  const int64_t row_blocks = CeilDiv(all.strips, block.strips);
  const int64_t panel_blocks = CeilDiv(all.panels, block.panels);

  // Shallow products are bound by their stores, which want long rows. So as many panels as stay
  // in L2 make a band.
  constexpr int64_t kBandBytes = 128 << 10;
  const int64_t step_bytes = int64_t{registers.columns()} * BytesOf(sum);
  const int64_t band = depth < p.k() ? 1 : CeilDiv(kBandBytes, p.k() * step_bytes);

  KernelWriter writer(draft);
  writer.Define("WIDTH", registers.width);
  writer.Define("STRIP", registers.strip);
  writer.Define("VECTORS", registers.vectors);
  writer.Define("MAX_DEPTH", kMaxCopiedDepth);
  writer.Define("MAX_TAPS", kMaxTaps);
  writer.Define("MAX_ROWS", kMaxRows);
  writer.Define("MAX_PANELS", most.panels);
  writer.DefineFlag("IN_PLACE", stride.has_value());
  writer.DefineFlag("GATHER", p.a.gather.has_value());
  writer.Unsigned("depth", depth);
  writer.Unsigned("block_rows", block.strips * registers.strip);
  writer.Unsigned("block_panels", block.panels);
  writer.Unsigned("band_panels", band);
  writer.Unsigned("pace", CeilDiv(4 * step_bytes, block.strips));  // One band during the last.
  writer.Divisor("row_blocks", row_blocks);
  writer.Divisor("panel_blocks", panel_blocks);
  writer.Data("packed_b", b.value->access()->buffer);
  p.DefineIn(registers.width, writer);
  p.a.DefineRows(registers.width, /*whole=*/false, writer);
  if (stride) DefineInPlace(p.a, *stride, draft, writer);
  std::move(writer).Launch("matrix_cpu", p.batch() * row_blocks * panel_blocks,
                           absl::StrCat(registers.strip, "x", registers.columns(), " in registers",
                                        stride ? "" : ", copying A"));
}

}  // namespace fuseline
