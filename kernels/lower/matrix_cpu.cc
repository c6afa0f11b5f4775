// Tiles for matrix_cpu.cl.

#include <algorithm>
#include <utility>

#include "kernels/lower/matrix.h"

namespace fuseline {
namespace {

// A block's sums and its slice of A take 300 KB in F32, which stays in any current L2.
constexpr int kMaxRows = 96;
constexpr int kMaxColumns = 512;
constexpr int kDepth = 256;

struct RegisterBlock {
  int strip;    // Rows.
  int vectors;  // Of `width` columns.
  int width;

  int columns() const { return vectors * width; }
};

// Two multiply-add units with a latency of four want at least eight sums in flight. Twelve fit
// 16 registers, and twenty-four the 32 that come with 512-bit vectors.
RegisterBlock ChooseRegisters(const Target& target, CType sum, int64_t n) {
  const int width = std::clamp(target.vector_floats * 4 / BytesOf(sum), 4, 16);
  if (n <= width) return {12, 1, width};
  return {6, target.vector_floats == 16 && n > 2 * int64_t{width} ? 4 : 2, width};
}

}  // namespace

void LowerOnCpuLoop(const MatrixProduct& p, Draft& draft) {
  const CType sum = p.b.value->type;
  const RegisterBlock block = ChooseRegisters(draft.target, sum, p.n());
  const Matrices b = Pack(p.b.Transposed(), sum, block.columns(), /*panels=*/true, draft);

  // The fewest blocks that fit, and then more until they keep every core busy to the end. Columns
  // are cut last, because each block of them copies A again.
  const int64_t strips = CeilDiv(p.m(), block.strip);
  const int64_t panels = CeilDiv(p.n(), block.columns());
  int64_t row_blocks = CeilDiv(p.m(), kMaxRows);
  int64_t panel_blocks = CeilDiv(p.n(), kMaxColumns);
  const int cores = draft.target.compute_units;
  const auto unbalanced = [&] {
    const int64_t blocks = p.batch() * row_blocks * panel_blocks;
    return RoundUp(blocks, cores) * 10 > blocks * 11;
  };
  while (unbalanced() && (row_blocks + 1) * 4 <= strips) ++row_blocks;
  while (unbalanced() && panel_blocks < panels) ++panel_blocks;
  const int64_t block_rows = CeilDiv(strips, row_blocks) * block.strip;
  const int64_t block_panels = CeilDiv(panels, panel_blocks);
  row_blocks = CeilDiv(p.m(), block_rows);
  panel_blocks = CeilDiv(panels, block_panels);

  KernelWriter writer(draft);
  writer.Define("WIDTH", block.width);
  writer.Define("STRIP", block.strip);
  writer.Define("VECTORS", block.vectors);
  writer.Define("DEPTH", kDepth);
  writer.Define("MAX_ROWS", kMaxRows);
  writer.Define("MAX_PANELS", kMaxColumns / block.columns());
  writer.Unsigned("block_rows", block_rows);
  writer.Unsigned("block_panels", block_panels);
  writer.Divisor("row_blocks", row_blocks);
  writer.Divisor("panel_blocks", panel_blocks);
  writer.Data("packed_b", b.value->access()->buffer);
  p.DefineIn(block.width, writer);
  p.a.DefineRows(block.width, /*whole=*/false, writer);
  std::move(writer).Launch("matrix_cpu", p.batch() * row_blocks * panel_blocks,
                           absl::StrCat(block.strip, "x", block.columns(), " in registers"));
}

}  // namespace fuseline
