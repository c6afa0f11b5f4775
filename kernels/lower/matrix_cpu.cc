// Tiles for matrix_cpu.cl.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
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
constexpr int kDepthInPlace = 1024;  // A strip then stays in L1.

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
  if (n <= 4) return {8, 1, 4};
  const int64_t vectors = CeilDiv(n, width);
  if (vectors == 1) return {8, 1, width};
  if (vectors == 3) return {4, 3, width};
  const bool five = m > 30 && RoundUp(m, 5) * 20 < RoundUp(m, 6) * 19;
  return {five ? 5 : 6, target.vector_floats == 16 && vectors > 2 ? 4 : 2, width};
}

// How the kernel reads A where it lies.
struct InPlace {
  int64_t stride = 1;  // Between channels.
  int64_t span = 1;    // Taps that lie end to end.
  int64_t depth = 0;   // Of a slice.
};

// Equal slices of whole units.
int64_t SliceDepth(int64_t k, int64_t unit, int64_t most_units) {
  const int64_t units = CeilDiv(k, unit);
  return CeilDiv(units, CeilDiv(units, std::clamp<int64_t>(kDepthInPlace / unit, 1, most_units))) *
         unit;
}

std::optional<InPlace> FindInPlace(const Matrices& a, CType sum) {
  const Access* load = a.value->access();
  if (load == nullptr || load->storage != sum) return std::nullopt;
  const auto axes = load->map.Split(a.domain());
  if (!axes || axes->back().size() > 1) return std::nullopt;
  const auto stride_of = [](const Layout& axis) { return axis.empty() ? 1 : axis[0].stride; };
  const int64_t stride = stride_of(axes->back());
  if (!a.gather) {
    if (stride != 1) return std::nullopt;
    return InPlace{.depth = SliceDepth(a.columns, /*unit=*/16, kDepthInPlace)};
  }

  const auto& [sliding, channels, locally_connected] = *a.gather;
  // A tap's offset is added to a window's, so each axis needs a single stride.
  const bool linear = std::ranges::all_of(*axes, [](const Layout& l) { return l.size() <= 1; });
  // Planes are as good as pixels where there are few, but the padding's zeros must span them.
  const bool few_planes = channels < 4 && stride > 0 && stride <= 1 << 20;
  if (!linear || locally_connected || (stride != 1 && !few_planes)) return std::nullopt;
  const bool joined = stride == 1 &&
                      stride_of((*axes)[2]) * sliding.window.dilation[1] == channels &&
                      sliding.taps[1] <= std::min<int64_t>(kMaxTaps, kDepthInPlace / channels);
  const int64_t span = joined ? sliding.taps[1] : 1;
  return InPlace{stride, span, SliceDepth(a.columns, span * channels, kMaxTaps / span)};
}

// Where windows overlap and their channels do not lie in whole vectors, each pixel would be copied
// element by element for every tap. So a large image is copied once, and then read in place.
Matrices WithFastWindows(Matrices a, Draft& draft) {
  constexpr int64_t kLeastCopies = 1 << 16;  // That repay a launch.
  const CType sum = a.value->type;
  if (!a.gather || FindInPlace(a, sum)) return a;
  const auto& [sliding, channels, locally_connected] = *a.gather;
  const bool overlap = Product(sliding.taps) >= 2 * Product(sliding.window.stride);
  const bool vectors = channels % 4 == 0 && LoadsOf({a.value})[0].map.RunAlong(a.domain(), 3) > 0;
  if (locally_connected || !overlap || vectors || Product(a.shape()) < kLeastCopies) return a;
  const int64_t all = sliding.image.channels;
  const auto unpadded = static_cast<int>(std::gcd(all, 16));
  a.value =
      Pack({1, Product(a.domain()) / all, all, a.value}, sum, unpadded, /*panels=*/false, draft)
          .value;
  return a;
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

void DefineInPlace(const Matrices& a, const InPlace& place, Draft& draft, KernelWriter& writer) {
  const Access& load = *a.value->access();
  writer.Data("a_data", load.buffer);
  writer.Offset("a_offset", load.map, a.domain());
  if (!a.gather) return;
  const int64_t channels = a.gather->channels;
  writer.Define("PLANES", place.stride == 1 ? 0 : channels);
  writer.Unsigned("span", place.span);
  writer.Unsigned("channel_stride", place.stride);
  const int64_t reach = (channels - 1) * place.stride + 1;
  writer.Data("zeros", AddZeros(reach * BytesOf(load.storage), draft));
}

}  // namespace

void LowerOnCpuLoop(const MatrixProduct& product, Draft& draft) {
  MatrixProduct p = product;
  p.a = WithFastWindows(p.a, draft);
  const CType sum = p.b.value->type;
  const RegisterBlock registers = ChooseRegisters(draft.target, sum, p.m(), p.n());
  const Matrices b = Pack(p.b.Transposed(), sum, registers.columns(), /*panels=*/true, draft);
  const std::optional<InPlace> place = FindInPlace(p.a, sum);
  const int64_t depth = place ? place->depth : kMaxCopiedDepth;
  const Block all = {CeilDiv(p.m(), registers.strip), CeilDiv(p.n(), registers.columns())};
  const Block most = {kMaxRows / registers.strip, kMaxColumns / registers.columns()};
  const Block block = ChooseBlock(p.batch(), all, most, !place, draft.target.compute_units);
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
  writer.DefineFlag("IN_PLACE", place.has_value());
  writer.DefineFlag("GATHER", p.a.gather.has_value());
  writer.Unsigned("depth", depth);
  writer.Unsigned("block_rows", block.strips * registers.strip);
  writer.Unsigned("block_panels", block.panels);
  writer.Unsigned("band_panels", band);
  writer.Unsigned("pace", CeilDiv(4 * step_bytes, block.strips));  // One band during the last.
  writer.Divisor("row_blocks", row_blocks);
  writer.Divisor("batches", p.batch());
  writer.Data("packed_b", b.value->access()->buffer);
  p.DefineIn(registers.width, writer);
  p.a.DefineRows(registers.width, /*whole=*/false, writer);
  if (place) DefineInPlace(p.a, *place, draft, writer);
  writer.Include("cpu_runs");
  std::move(writer).Launch("matrix_cpu", p.batch() * row_blocks * panel_blocks,
                           absl::StrCat(registers.strip, "x", registers.columns(), " in registers",
                                        place ? "" : ", copying A"));
}

}  // namespace fuseline
