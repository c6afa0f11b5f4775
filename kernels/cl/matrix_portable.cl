// The matrix main loop for any GPU: plain OpenCL C 1.2 with local memory.
//
// A work-group owns a TILE_M x TILE_N tile of the result and walks k in slices of kDepth. While one
// slice is multiplied out of local memory, the next is on its way to registers. A work-item owns
// BLOCKS x BLOCKS blocks of 4 x 4 sums, spread over the tile so that neighbours read neighbouring
// vectors. Sums run in the order of k, as fixed point needs.
//
// The host includes a row loader, and defines Sum, MULTIPLY_ADD, TILE_M, TILE_N, BLOCKS, load_b
// over (batch, column, k) with B_WIDTH lanes along k if B_ALONG_K and else along the columns, the
// epilogue over (batch, row, column) with 4 lanes, RAGGED_N, and the arguments m, n, k, row_tiles
// and column_tiles. Each operand's width divides the size that its lanes run along.

typedef VEC(Sum, 4) Quad;

enum {
  kDepth = 16,
  kPadding = 4,  // Spreads a transposing store over the banks, and keeps rows aligned.
  kItemsAcross = TILE_N / BLOCKS / 4,
  // A slice of an operand is `lines` of `line` vectors, which the work-items load in turns.
  kLineA = kDepth / A_WIDTH,
  kLineB = (B_ALONG_K ? kDepth : TILE_N) / B_WIDTH,
  kLinesB = B_ALONG_K ? TILE_N : kDepth,
  kTurnsA = TILE_M * kLineA / GROUP_SIZE,
  kTurnsB = CEIL_DIV(kLinesB * kLineB, GROUP_SIZE),
};

typedef struct {
  LANES(Sum, A_WIDTH) a[kTurnsA];
  LANES(Sum, B_WIDTH) b[kTurnsB];
} Slice;

// Where this work-item's vector lies in a slice, as (row or column, k).
INLINE uint2 place_in_a(int turn) {
  const uint slot = get_local_id(0) + turn * GROUP_SIZE;
  return (uint2)(slot / kLineA, slot % kLineA * A_WIDTH);
}

INLINE uint2 place_in_b(int turn) {
  const uint slot = get_local_id(0) + turn * GROUP_SIZE;
  const uint2 place = (uint2)(slot / kLineB, slot % kLineB * B_WIDTH);
  return B_ALONG_K ? place : place.yx;
}

// Past the end of k both operands are zero. Past the last row or column they repeat it.
INLINE void load_slice(const Context* cx, Slice* slice, const Row* rows, uint batch,
                       uint first_column, uint k0) {
  const uint ka = k0 + place_in_a(0).y;
  const Column column = locate_column(cx, ka);
  REPEAT(turn, kTurnsA) {
    slice->a[turn].all = 0;
    if (ka < cx->arg.k) slice->a[turn].all = load_row(cx, rows[turn], column, A_WIDTH);
  }
  REPEAT(turn, kTurnsB) {
    const uint2 at = (uint2)(first_column, k0) + place_in_b(turn);
    const uint last = cx->arg.n - (B_ALONG_K ? 1 : B_WIDTH);
    slice->b[turn].all = 0;
    if (at.y < cx->arg.k) {
      slice->b[turn].all = load_b(cx, (uint4)(batch, min(at.x, last), at.y, 0), B_WIDTH);
    }
  }
}

INLINE void share_slice(const Slice* slice, local Sum (*a)[TILE_M + kPadding],
                        local Sum (*b)[TILE_N + kPadding]) {
  const uint2 first = place_in_a(0);
  REPEAT(i, kTurnsA * A_WIDTH) {
    const int turn = i / A_WIDTH, l = i % A_WIDTH;
    a[first.y + l][first.x + turn * (GROUP_SIZE / kLineA)] = slice->a[turn].lane[l];
  }
  REPEAT(turn, kTurnsB) {
    const uint2 at = place_in_b(turn);
    const bool in_slice = kLinesB * kLineB % GROUP_SIZE == 0 || (at.x < TILE_N && at.y < kDepth);
    if (in_slice && B_ALONG_K) {
      REPEAT(l, B_WIDTH) b[at.y + l][at.x] = slice->b[turn].lane[l];
    } else if (in_slice) {
      *(local VEC(Sum, B_WIDTH)*)&b[at.y][at.x] = slice->b[turn].all;
    }
  }
}

KERNEL matrix_portable(KERNEL_PARAMETERS) {
  ENTER(cx);
  local Sum a[kDepth][TILE_M + kPadding] __attribute__((aligned(16)));
  local Sum b[kDepth][TILE_N + kPadding] __attribute__((aligned(16)));
  uint batch = get_group_id(0);
  const uint first_column = take_digit(&batch, cx->arg.column_tiles) * TILE_N;
  const uint first_row = take_digit(&batch, cx->arg.row_tiles) * TILE_M;
  const uint my_row = (uint)get_local_id(0) / kItemsAcross * 4;
  const uint my_column = (uint)get_local_id(0) % kItemsAcross * 4;

  Row rows[kTurnsA];
  REPEAT(turn, kTurnsA) {
    rows[turn] = locate_row(cx, batch, min(first_row + place_in_a(turn).x, cx->arg.m - 1));
  }
  Quad sum[BLOCKS][4][BLOCKS];
  REPEAT(i, BLOCKS) REPEAT(r, 4) REPEAT(j, BLOCKS) sum[i][r][j] = 0;

  Slice slice;
  load_slice(cx, &slice, rows, batch, first_column, 0);
  for (uint k0 = 0; k0 < cx->arg.k; k0 += kDepth) {
    barrier(CLK_LOCAL_MEM_FENCE);
    share_slice(&slice, a, b);
    barrier(CLK_LOCAL_MEM_FENCE);
    load_slice(cx, &slice, rows, batch, first_column, k0 + kDepth);
    REPEAT(p, kDepth) {
      LANES(Sum, 4) left[BLOCKS];
      Quad right[BLOCKS];
      REPEAT(i, BLOCKS) left[i].all = *(local Quad*)&a[p][my_row + i * (TILE_M / BLOCKS)];
      REPEAT(j, BLOCKS) right[j] = *(local Quad*)&b[p][my_column + j * (TILE_N / BLOCKS)];
      REPEAT(i, BLOCKS) REPEAT(r, 4) REPEAT(j, BLOCKS) {
        sum[i][r][j] = MULTIPLY_ADD(sum[i][r][j], (Quad)left[i].lane[r], right[j]);
      }
    }
  }

  REPEAT(i, BLOCKS) REPEAT(r, 4) REPEAT(j, BLOCKS) {
    const uint4 at = (uint4)(batch, first_row + my_row + i * (TILE_M / BLOCKS) + r,
                             first_column + my_column + j * (TILE_N / BLOCKS), 0);
    if (at.y < cx->arg.m && at.z < cx->arg.n) {
      const int lanes = RAGGED_N ? min(4u, cx->arg.n - at.z) : 4;
      finish(cx, at, lanes, fetch(cx, at, lanes), sum[i][r][j]);
    }
  }
}
