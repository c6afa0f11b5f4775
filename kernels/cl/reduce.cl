// Folds each row, or each piece of it, to one element. Any set of axes is such a matrix to its
// loader, and so is a thin matrix product.
//
// The host includes team.cl and fold.cl, as `fold`, and defines Sum as its type and the epilogue
// over (row, piece).

KERNEL reduce(KERNEL_PARAMETERS) {
  ENTER(cx);
  local VEC(Sum, RESULT_WIDTH) board[GROUP_SIZE];
  FOR_GROUP_UNITS(block, cx->arg.blocks) {
    const Seat seat = take_seat(cx, block);
    const VEC(Sum, RESULT_WIDTH) total = fold(cx, seat, board, 0);
    if (seat.member == 0 && seat.rows > 0) {
      const uint4 at = (uint4)(seat.row, seat.piece, 0, 0);
      finish(cx, at, result_lanes(seat), fetch(cx, at, result_lanes(seat)), total);
    }
  }
}
