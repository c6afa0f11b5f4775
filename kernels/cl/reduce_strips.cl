// As reduce.cl, on a CPU and across rows. A walk down one cache line's worth of rows would defeat
// the prefetcher, so a unit is a strip of many rows, whose running results stay in the first cache.
//
// The host defines what reduce.cl needs, with `row_blocks` as the number of strips, and STRIP, the
// most vectors in one, and the argument `strip`, its rows.

KERNEL reduce_strips(KERNEL_PARAMETERS) {
  ENTER(cx);
  FOR_UNITS(unit, cx->arg.blocks) {
    uint piece = unit;
    const uint first = take_digit(&piece, cx->arg.row_blocks) * cx->arg.strip;
    const uint rows = min(cx->arg.strip, cx->arg.rows - first), whole = rows / WIDTH;
    const uint end = min(cx->arg.length, (piece + 1) * cx->arg.piece);
    VEC(Sum, WIDTH) totals[STRIP];
    for (uint v = 0; v * WIDTH < rows; ++v) totals[v] = fold_start();

#define STEP(total, v, at, lanes) \
  total = fold_step(total, read_elements(cx, first + v * WIDTH, at, lanes), 0)
    for (uint position = piece * cx->arg.piece; position < end;) {
      const uint steps = end - position >= IN_FLIGHT ? IN_FLIGHT : 1;
      if (steps == 1) {
        NO_UNROLL for (uint v = 0; v < whole; ++v) STEP(totals[v], v, position, WIDTH);
      } else {
        NO_UNROLL for (uint v = 0; v < whole; ++v) {
          VEC(Sum, WIDTH) total = totals[v];
          REPEAT(i, IN_FLIGHT) STEP(total, v, position + i, WIDTH);
          totals[v] = total;
        }
      }
      NO_UNROLL for (uint i = 0; i < steps && rows % WIDTH > 0; ++i) {
        STEP(totals[whole], whole, position + i, rows % WIDTH);
      }
      position += steps;
    }
    NO_UNROLL for (uint v = 0; v * WIDTH < rows; ++v) {
      const uint4 at = (uint4)(first + v * WIDTH, piece, 0, 0);
      const int lanes = min((uint)WIDTH, rows - v * WIDTH);
      finish(cx, at, lanes, fetch(cx, at, lanes), totals[v]);
    }
  }
}
