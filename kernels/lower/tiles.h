// What the host defines for tiles.cl and copy_rows.cl, which both tensor-core loops include.

#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "kernels/lower/tensor_operands.h"

namespace fuseline {

struct Tiling {
  Tile tile;
  int row_bytes = 0;  // Of k, in a slice.
  int64_t parts = 1;  // Of k. None is empty.
  // A warp's share of a tile.
  int blocks = 1;
  int block_step = 0;
  int warp_columns = 0;
  int spare_registers = 0;  // Of a work-item, beside what the main loop needs.

  int64_t CountIn(const MatrixProduct& p) const { return tile.CountIn(p) * parts; }
};

// How the sums leave for an epilogue.
struct Draining {
  int run = 1;
  bool down_rows = false;
  int registers = 0;  // For a piece's operands, and the values on the way.
  double effort = 0;  // For each element: the bytes that it moves, or their worth in arithmetic.

  static Draining Of(const TensorOperands& operands, int64_t parts);
};

// The most parts, up to `wanted`, that a product's k can be cut into.
int64_t PartsOf(const TensorOperands& operands, int row_bytes, int64_t wanted);

// Calls `launch` with a writer that has all that the two files and tensor_cores.cl need, and with
// a_data, a_offset, b_data and b_offset. Then adds up the parts, if there are several.
void LowerInTiles(const TensorOperands& operands, const Tiling& tiling, int group_size,
                  Draft& draft, absl::FunctionRef<void(KernelWriter, std::string detail)> launch);

}  // namespace fuseline
