// Tiles for matrix_portable.cl.

#include <utility>

#include "kernels/lower/matrix.h"

namespace fuseline {
namespace {

// 8 x 8 sums a work-item halve the reads of local memory for each multiply, but need a problem
// that fills the device with large tiles.
Tile ChooseTile(const MatrixProduct& p, const Target& target) {
  if (p.n() <= 16) return {128, 16};
  const Tile large = {128, 128};
  if (p.m() > 64 && p.n() > 64 && large.CountIn(p) >= target.compute_units) return large;
  return {64, 64};
}

}  // namespace

void LowerOnPortableLoop(const MatrixProduct& p, Draft& draft) {
  const Tile tile = ChooseTile(p, draft.target);
  const bool along_k = !p.b.IsContiguous(1);
  const int b_width = (along_k ? p.k() : p.n()) % 4 == 0 ? 4 : 1;
  const int blocks = tile.n == 128 ? 2 : 1;
  KernelWriter writer(draft, tile.m * tile.n / (16 * blocks * blocks));
  writer.Define("TILE_M", tile.m);
  writer.Define("TILE_N", tile.n);
  writer.Define("BLOCKS", blocks);
  writer.DefineFlag("B_ALONG_K", along_k);
  writer.Define("B_WIDTH", b_width);
  writer.Divisor("row_tiles", CeilDiv(p.m(), tile.m));
  writer.Divisor("column_tiles", CeilDiv(p.n(), tile.n));
  p.DefineIn(4, writer);
  p.a.DefineRows(4, /*whole=*/true, writer);
  writer.Loader("load_b", p.b.value, {p.b.shape(), along_k ? 2 : 1, b_width});
  std::move(writer).Launch("matrix_portable", tile.CountIn(p),
                           absl::StrCat(tile.m, "x", tile.n, " tiles"));
}

}  // namespace fuseline
