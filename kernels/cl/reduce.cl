// Folds each row, or each piece of it, to one element. Any set of axes is such a matrix to its
// loader, and so is a thin matrix product.
//
// The host includes team.cl, fold.cl as `fold` and elements.cl, and defines IN_FLIGHT, the loads
// that a work-item starts before it uses any, and the epilogue over (row, piece).

// Takes in the member's next IN_FLIGHT vectors, which only in the `last` round may not fit.
INLINE VEC(Sum, WIDTH)
    fold_round(const Context* cx, Seat seat, VEC(Sum, WIDTH) mine, uint first, bool last) {
  VEC(Sum, WIDTH) next[IN_FLIGHT];
  uint repeated[IN_FLIGHT];
  REPEAT(i, IN_FLIGHT) {
    const uint position = first + i * seat.team * kStep;
    repeated[i] = last ? position - start_for(seat, position) : 0;
    next[i] = read_elements(cx, seat.row, position - repeated[i], WIDTH);
  }
  REPEAT(i, IN_FLIGHT) mine = fold_step(mine, next[i], repeated[i]);
  return mine;
}

KERNEL reduce(KERNEL_PARAMETERS) {
  ENTER(cx);
  local VEC(Sum, RESULT_WIDTH) board[GROUP_SIZE];
  FOR_GROUP_UNITS(block, cx->arg.blocks) {
    const Seat seat = take_seat(cx, block);
    const uint round = IN_FLIGHT * seat.team * kStep, reach = round - seat.member * kStep;
    VEC(Sum, WIDTH) mine = fold_start();
    uint position = seat.begin;
    NO_UNROLL for (; position + reach <= seat.end; position += round) {
      mine = fold_round(cx, seat, mine, position, false);
    }
    if (position < seat.end) mine = fold_round(cx, seat, mine, position, true);
    const VEC(Sum, RESULT_WIDTH) total = fold_team(seat, board, mine);
    if (seat.member == 0 && seat.rows > 0) {
      const uint4 at = (uint4)(seat.row, seat.piece, 0, 0);
      finish(cx, at, result_lanes(seat), fetch(cx, at, result_lanes(seat)), total);
    }
  }
}
