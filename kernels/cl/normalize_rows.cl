// Folds each row twice and then rewrites it with both results, as softmax does with its maximum and
// its sum. The second and third sweeps find the row in cache.
//
// The host includes team.cl and fold.cl, as `first_fold` and `second_fold` of float, and defines
// the epilogue over (row, position). Rows are not cut into pieces.

KERNEL normalize_rows(KERNEL_PARAMETERS) {
  ENTER(cx);
  local VEC(float, RESULT_WIDTH) boards[2][GROUP_SIZE];
  FOR_GROUP_UNITS(block, cx->arg.blocks) {
    const Seat seat = take_seat(cx, block);
    const VEC(float, WIDTH) first = first_fold(cx, seat, boards[0], 0);
    const VEC(float, WIDTH) second = second_fold(cx, seat, boards[1], first);
    for (uint position = seat.begin; position < seat.end; position += seat.team * kStep) {
      const uint4 at = (uint4)(seat.row, position, 0, 0);
      const int lanes = lanes_at(seat, position);
      finish(cx, at, lanes, fetch(cx, at, lanes), first, second);
    }
  }
}
