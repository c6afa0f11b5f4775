// One way of combining values, and of combining those of a team's members. A kernel includes this
// file, after team.cl, once for each fold that it makes.
//
// The host defines, and this file undefines:
//   FOLD           The prefix of the functions' names.
//   Total          The type of the values.
//   IDENTITY       The result for no values.
//   COMBINE(a, b)  An associative and commutative operation, for scalars and vectors.

#define Totals VEC(Total, WIDTH)
#define Result VEC(Total, RESULT_WIDTH)

INLINE Totals VEC(FOLD, _start)(void) { return IDENTITY; }

// Takes in `next`, but for its first `repeated` steps along the row.
INLINE Totals VEC(FOLD, _step)(Totals total, Totals next, uint repeated) {
  if (ALONG_ROW && (GROUP_SIZE > 1 ? OVERLAPPING : repeated > 0)) {
    next = KEEP(Total, WIDTH, (Totals)IDENTITY, min(repeated, (uint)WIDTH), next);
  } else if (repeated > 0) {
    next = IDENTITY;
  }
  return COMBINE(total, next);
}

#if SHUFFLES
INLINE Result VEC(FOLD, _warp)(Seat seat, Result total) {
  for (uint gap = seat.spacing; gap < min(seat.spacing * seat.team, (uint)kWarp); gap *= 2) {
    LANES(Total, RESULT_WIDTH) other = {total};
    REPEAT(l, RESULT_WIDTH) {
      union {
        Total lane;
        uint word[CEIL_DIV(sizeof(Total), 4)];
      } bits = {other.lane[l]};
      bits.word[0] = exchange(bits.word[0], gap);
      if (sizeof(Total) == 8)
        bits.word[sizeof bits / 8] = exchange(bits.word[sizeof bits / 8], gap);
      other.lane[l] = bits.lane;
    }
    total = COMBINE(total, other.all);
  }
  return total;
}
#endif

INLINE Total VEC(FOLD, _lanes)(Totals all) {
  LANES(Total, WIDTH) mine = {all};
  UNROLL for (int l = WIDTH - 1; l > 0; --l) {  // As a tree, in which l's parent lacks its top bit.
    const int parent = l - (l >= 8 ? 8 : l >= 4 ? 4 : l >= 2 ? 2 : 1);
    mine.lane[parent] = COMBINE(mine.lane[parent], mine.lane[l]);
  }
  return mine.lane[0];
}

// Gives every member the fold of their totals. The whole work-group must call it.
INLINE Result VEC(FOLD, _members)(Seat seat, local Result* board, Result total) {
#if GROUP_SIZE > 1
  const uint item = get_local_id(0), leader = item - seat.member * seat.spacing;
#endif
#if SHUFFLES
  total = VEC(FOLD, _warp)(seat, total);
  if (seat.team > 1 && seat.spacing * seat.team > kWarp) {
    // The members in one warp share out the results of the team's warps, and exchange again.
    const uint together = max(kWarp / seat.spacing, 1u), mine = seat.member & (together - 1);
    board[item] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    total = IDENTITY;
    for (uint member = mine * together + mine; member < seat.team; member += together * together) {
      const Result other = board[leader + member * seat.spacing];
      total = COMBINE(total, other);
    }
    total = VEC(FOLD, _warp)(seat, total);
  }
#elif GROUP_SIZE > 1
  board[item] = total;
  for (uint gap = seat.team / 2; gap > 0; gap /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (seat.member < gap) {
      const Result other = board[item + gap * seat.spacing];
      board[item] = total = COMBINE(total, other);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  total = board[leader];
#endif
  return total;
}

// The same, from their vectors of elements.
INLINE Result VEC(FOLD, _team)(Seat seat, local Result* board, Totals all) {
#if ALONG_ROW
  return VEC(FOLD, _members)(seat, board, VEC(FOLD, _lanes)(all));
#else
  return VEC(FOLD, _members)(seat, board, all);
#endif
}

#undef Totals
#undef Result
#undef FOLD
#undef Total
#undef IDENTITY
#undef COMBINE
