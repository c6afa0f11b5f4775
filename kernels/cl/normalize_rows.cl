// Softmax and layer normalization, as normalization.cc states them. A team reads its row once, and
// holds it: in registers on a GPU, and in cache on a CPU.
//
// The host includes team.cl, and fold.cl as `centre` and `sum`. It defines HELD, the most vectors
// of one work-item; CENTRED, BY_MEAN and STAGGERED; load_x and the epilogue over (row, position);
// and deviation, term and factor. With PIECES, the epilogue is over (row, piece) instead, and gets
// each piece's centre, sum and length.

typedef VEC(float, WIDTH) Vector;

// Rows of an odd length start anywhere. With STAGGERED, a row's vectors after the first move back
// to where they are aligned in memory.
#define IN_STEP(i) (seat.begin + i * seat.team * kStep)
#define SKEWED(i) (IN_STEP(i) - (STAGGERED && IN_STEP(i) > 0 ? seat.row * seat.end % WIDTH : 0))
#define POSITION(i) (STAGGERED && IN_STEP(i) == WIDTH ? WIDTH : SKEWED(i))
#define INSIDE(i) (POSITION(i) < seat.end)
#define AT(i) (uint4)(seat.row, start_for(seat, SKEWED(i)), 0, 0)
#define REPEATED(i) (POSITION(i) - start_for(seat, SKEWED(i)))
#if GROUP_SIZE > 1
#define FOR_HELD(i) REPEAT(i, HELD)
#else
#define FOR_HELD(i) NO_UNROLL for (uint i = 0; INSIDE(i); ++i)
#endif

KERNEL normalize_rows(KERNEL_PARAMETERS) {
  ENTER(cx);
  local VEC(float, RESULT_WIDTH) boards[2][GROUP_SIZE];
  FOR_GROUP_UNITS(block, cx->arg.blocks) {
    // Pieces go backwards, so that the launch that reads them again finds the first in cache.
    const Seat seat = take_seat(cx, PIECES && GROUP_SIZE > 1 ? cx->arg.blocks - 1 - block : block);
    const int lanes = element_lanes(seat);
    const uint4 nowhere = 0;
    const float length = min(cx->arg.piece, cx->arg.length - seat.piece * cx->arg.piece);
    Vector held[HELD], mine = centre_start();
    if (INSIDE(0)) {
      FOR_HELD(i) {
        held[i] = load_x(cx, AT(i), lanes);
        mine = centre_step(mine, held[i], REPEATED(i));
      }
    }
    VEC(float, RESULT_WIDTH) centre = CENTRED ? centre_team(seat, boards[0], mine) : 0;
    if (BY_MEAN) centre /= length;

    mine = sum_start();
    if (INSIDE(0)) {
      FOR_HELD(i) {
        held[i] = deviation(cx, nowhere, WIDTH, held[i] - centre);
        mine = sum_step(mine, term(cx, nowhere, WIDTH, held[i]), REPEATED(i));
      }
    }
    const VEC(float, RESULT_WIDTH) sum = sum_team(seat, boards[1], mine);

#if PIECES
    if (seat.member == 0 && seat.rows > 0) {
      const uint4 at = (uint4)(seat.row, seat.piece, 0, 0);
      finish(cx, at, result_lanes(seat), fetch(cx, at, result_lanes(seat)), centre, sum, length);
    }
#else
    const Vector common = factor(cx, nowhere, RESULT_WIDTH, sum);
#if GROUP_SIZE > 1
    if (!INSIDE(0)) return;
    // No load can pass a store, so a scale or a shift is fetched a few vectors ahead.
    enum { kAhead = 8 / WIDTH };
    Operands operands[HELD];
    REPEAT(i, HELD + kAhead) {
      if (i < HELD) operands[i] = fetch(cx, AT(i), lanes);
      const int j = i - kAhead;
      if (j >= 0 && INSIDE(j)) finish(cx, AT(j), lanes, operands[j], held[j], common);
    }
#else
    FOR_HELD(i) finish(cx, AT(i), lanes, fetch(cx, AT(i), lanes), held[i], common);
#endif
#endif
  }
}
