// The product of at most ROWS rows of A with a B that lies along k, which memory bounds. A team
// streams four rows of B, so that each vector it loads and converts serves several sums.
//
// The host includes team.cl, with 4 * ROWS results in a unit, and fold.cl as `fold`. It defines
// Sum, load_a and load_b over (batch, row, k), the epilogue over (batch, m, n) with four lanes, and
// the arguments m, n and column_units. Rows and columns that do not fit repeat earlier ones.

// A GPU has no vector arithmetic to lose by adding up the lanes at once, and saves registers.
#if GROUP_SIZE > 1
typedef Sum Partial;
#else
typedef VEC(Sum, WIDTH) Partial;
#endif

// Takes in the vectors at (batch, first row of B, k), but for their `repeated` lanes.
INLINE void multiply(const Context* cx, uint4 at, uint repeated, Partial* sums) {
  LANES(Sum, WIDTH) a[ROWS], b[4];
#define FRESH(value) KEEP(Sum, WIDTH, (VEC(Sum, WIDTH))0, repeated, value)
  REPEAT(j, 4) b[j].all = FRESH(load_b(cx, at + (uint4)(0, j, 0, 0), WIDTH));
  REPEAT(i, ROWS) {
    a[i].all = FRESH(load_a(cx, (uint4)(at.x, min((uint)i, cx->arg.m - 1), at.zw), WIDTH));
  }
#if GROUP_SIZE > 1
  REPEAT(step, RESULT_WIDTH * WIDTH) {
    const int s = step % RESULT_WIDTH, l = step / RESULT_WIDTH;
    sums[s] += a[s / 4].lane[l] * b[s % 4].lane[l];
  }
#else
  REPEAT(s, RESULT_WIDTH) sums[s] += a[s / 4].all * b[s % 4].all;
#endif
}

KERNEL few_rows(KERNEL_PARAMETERS) {
  ENTER(cx);
  local VEC(Sum, RESULT_WIDTH) board[GROUP_SIZE];
  FOR_GROUP_UNITS(block, cx->arg.blocks) {
    const Seat seat = take_seat(cx, block);
    uint batch = seat.row / RESULT_WIDTH;
    const uint column = min(take_digit(&batch, cx->arg.column_units) * 4, cx->arg.n - 4);
    Partial sums[RESULT_WIDTH];
    REPEAT(s, RESULT_WIDTH) sums[s] = 0;
    uint position = seat.begin;
    NO_UNROLL for (; position + WIDTH <= seat.end; position += seat.team * WIDTH) {
      multiply(cx, (uint4)(batch, column, position, 0), 0, sums);
    }
    if (OVERLAPPING && position < seat.end) {
      const uint start = start_for(seat, position);
      multiply(cx, (uint4)(batch, column, start, 0), position - start, sums);
    }

    LANES(Sum, RESULT_WIDTH) results;
#if GROUP_SIZE > 1
    REPEAT(s, RESULT_WIDTH) results.lane[s] = sums[s];
#else
    REPEAT(s, RESULT_WIDTH) results.lane[s] = fold_lanes(sums[s]);
#endif
    results.all = fold_members(seat, board, results.all);
    REPEAT(i, ROWS) {
      if (seat.member > 0 || seat.rows == 0 || i >= cx->arg.m) continue;
      const uint4 at = (uint4)(batch, i, column, 0);
#define SUM(j) results.lane[4 * i + j]
      finish(cx, at, 4, fetch(cx, at, 4), (VEC(Sum, 4))(SUM(0), SUM(1), SUM(2), SUM(3)));
    }
  }
}
