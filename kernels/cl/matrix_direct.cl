// A convolution of few channels to few on a GPU, where a tile of a matrix would be almost empty.
//
// A work-item owns all OUTPUTS channels of ROWS pixels, one below another. For each column of the
// filter and each channel it loads the inputs under them once, and slides the weights down.
//
// The host includes rows_gather.cl with one lane. It defines Sum, MULTIPLY_ADD, OUTPUTS, TAPS_Y,
// STRIDE_Y, ROWS, load_b over (group, k, column) and the epilogue over (group, row, column), both
// with 4 lanes, and the arguments units, groups and strips.

enum { kInputs = (ROWS - 1) * STRIDE_Y + TAPS_Y, kQuads = CEIL_DIV(OUTPUTS, 4) };

typedef LANES(Sum, 4) Quad;

// Adds the products of one column of the filter, in one channel. Its first weight is at `k`.
INLINE void slide(const Context* cx, Quad (*sums)[kQuads], uint group, Row top, Column column,
                  uint k) {
  Sum inputs[kInputs];
  REPEAT(y, kInputs) inputs[y] = load_row(cx, top, column + (uint4)(0, y, 0, 0), 1);
  REPEAT(i, TAPS_Y * kQuads) {
    const int tap = i / kQuads, quad = i % kQuads;
    const uint line = cx->arg.taps_x.size * cx->arg.channels.size;
    const Quad weights = {load_b(cx, (uint4)(group, k + tap * line, quad * 4, 0), 4)};
    REPEAT(j, ROWS * 4) {
      Sum* const sum = &sums[j / 4][quad].lane[j % 4];
      if (quad * 4 + j % 4 >= OUTPUTS) continue;
      *sum = MULTIPLY_ADD(*sum, inputs[j / 4 * STRIDE_Y + tap], weights.lane[j % 4]);
    }
  }
}

KERNEL matrix_direct(KERNEL_PARAMETERS) {
  ENTER(cx);
  FOR_UNITS(unit, cx->arg.units) {
    uint image = unit;
    const uint group = take_digit(&image, cx->arg.groups);
    const uint x = take_digit(&image, cx->arg.out_width);
    const uint y = take_digit(&image, cx->arg.strips) * ROWS;
    const uint first = (image * cx->arg.out_height.size + y) * cx->arg.out_width.size + x;
    const Row top = locate_row(cx, group, first);

    Quad sums[ROWS][kQuads];
    REPEAT(i, ROWS * kQuads) sums[i / kQuads][i % kQuads].all = 0;
    NO_UNROLL for (uint k = 0; k < cx->arg.taps_x.size * cx->arg.channels.size; ++k) {
      slide(cx, sums, group, top, locate_column(cx, k), k);
    }

    REPEAT(i, ROWS * kQuads) {
      const int row = i / kQuads, quad = i % kQuads, lanes = min(4, OUTPUTS - quad * 4);
      const uint4 at = (uint4)(group, first + row * cx->arg.out_width.size, quad * 4, 0);
      if (y + row < cx->arg.out_height.size) {
        finish(cx, at, lanes, fetch(cx, at, lanes), sums[row][quad].all);
      }
    }
  }
}
