// A function that folds a seat's elements with its team, and gives every member the result.
// A kernel includes this file, after team.cl, once for each fold that it makes.
//
// The host defines, and this file undefines:
//   FOLD           The function's name.
//   Total          The type of the running result.
//   IDENTITY       Its value for no elements.
//   COMBINE(a, b)  An associative and commutative operation, for scalars and vectors.
//   ELEMENTS       A loader over (row, position), which takes an earlier fold's result, if any.
//   WITH_POSITION  Whether to put the complement of its position in each element's low 32 bits.

#if WITH_POSITION
#define READ(position, lanes)                                        \
  (ELEMENTS(cx, (uint4)(seat.row, position, 0, 0), lanes, earlier) | \
   (long)(UINT_MAX - (position)) - IOTA(long, WIDTH) * (long)ALONG_ROW)
#else
#define READ(position, lanes) ELEMENTS(cx, (uint4)(seat.row, position, 0, 0), lanes, earlier)
#endif

INLINE VEC(Total, RESULT_WIDTH)
    FOLD(const Context* cx, Seat seat, local VEC(Total, RESULT_WIDTH) * board,
         VEC(float, WIDTH) earlier) {
  // Several running results keep several loads in flight, and shorten each chain of roundings.
  enum { kChains = 4 };
  VEC(Total, WIDTH) chain[kChains];
  REPEAT(i, kChains) chain[i] = IDENTITY;
  const uint stride = seat.team * kStep;
  uint position = seat.begin;
  for (; position + (kChains - 1) * stride + kStep <= seat.end; position += kChains * stride) {
    VEC(Total, WIDTH) next[kChains];
    const int lanes = ALONG_ROW ? WIDTH : result_lanes(seat);
    REPEAT(i, kChains) next[i] = READ(position + i * stride, lanes);
    REPEAT(i, kChains) chain[i] = COMBINE(chain[i], next[i]);
  }
  NO_UNROLL for (; position < seat.end; position += stride) {
    const int lanes = lanes_at(seat, position);
    VEC(Total, WIDTH) next = READ(position, lanes);
    if (ALONG_ROW) next = KEEP(Total, WIDTH, next, lanes, IDENTITY);
    chain[0] = COMBINE(chain[0], next);
  }
  REPEAT(i, 2) chain[i] = COMBINE(chain[i], chain[i + 2]);
  LANES(Total, WIDTH) mine = {COMBINE(chain[0], chain[1])};

#if ALONG_ROW
  UNROLL for (int gap = WIDTH / 2; gap > 0; gap /= 2) {
    REPEAT(l, WIDTH / 2) if (l < gap) mine.lane[l] = COMBINE(mine.lane[l], mine.lane[l + gap]);
  }
  Total total = mine.lane[0];
#else
  VEC(Total, WIDTH) total = mine.all;
#endif

#if GROUP_SIZE > 1
  const uint item = get_local_id(0);
  board[item] = total;
  for (uint gap = (1 << cx->arg.team_shift) / 2; gap > 0; gap /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (seat.member < gap) {
      const VEC(Total, RESULT_WIDTH) other = board[item + gap * seat.spacing];
      board[item] = total = COMBINE(total, other);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  total = board[item - seat.member * seat.spacing];
#endif
  return total;
}

#undef READ
#undef FOLD
#undef Total
#undef IDENTITY
#undef COMBINE
#undef ELEMENTS
#undef WITH_POSITION
