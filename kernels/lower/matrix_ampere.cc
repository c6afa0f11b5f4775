// Tiles for matrix_ampere.cl.

#include <utility>

#include "kernels/lower/tiles.h"

namespace fuseline {
namespace {

// Large tiles halve the reads of shared memory for each product, but only pay where they give every
// multiprocessor a work-group.
Tile ChooseTile(const MatrixProduct& p, const Target& target) {
  const Tile large = {128, p.n() > 64 ? 128 : 64};
  return p.m() > 64 && large.CountIn(p) >= target.compute_units ? large : Tile{64, 64};
}

}  // namespace

void LowerOnAmpereLoop(const MatrixProduct& product, Draft& draft) {
  constexpr int kRowBytes = 64;
  constexpr int kWarps = 4;
  const TensorOperands operands = PrepareOperands(product, draft);
  const MatrixProduct& p = operands.product;
  const Tile tile = ChooseTile(p, draft.target);
  // A part must be long enough to pay for the launch that adds them up.
  const int64_t parts = std::min(draft.target.compute_units / tile.CountIn(p),
                                 p.k() / operands.Elements(16 * kRowBytes));
  const int blocks = tile.m * tile.n / (kWarps * 16 * 64);
  const Tiling tiling = {.tile = tile,
                         .row_bytes = kRowBytes,
                         .parts = PartsOf(operands, kRowBytes, parts),
                         .blocks = blocks,
                         .block_step = 16,
                         .warp_columns = 64,
                         .spare_registers = 64};
  LowerInTiles(operands, tiling, 32 * kWarps, draft, [&](KernelWriter writer, std::string detail) {
    const std::string types = operands.Types();
    writer.Define("STAGES", 48 * 1024 / ((tile.m + tile.n) * kRowBytes));
    writer.Define("MMA_FORM", absl::StrCat("\"m16n8k", operands.Elements(32), ".row.col.", types,
                                           ".", types.substr(0, 3), "\""));
    std::move(writer).Launch("matrix_ampere", tiling.CountIn(p), std::move(detail));
  });
}

}  // namespace fuseline
