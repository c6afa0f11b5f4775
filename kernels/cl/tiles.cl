// What the tensor-core loops share: the order of tiles, and the way from a warp's sums to the
// epilogue.
//
// A warp holds BLOCKS blocks of 16 x WARP_COLUMNS sums, BLOCK_STEP rows apart. A long k may be cut
// into parts of `span`, each a tile of its own, which a later launch adds up.
//
// The host defines those, TILE_M, TILE_N, BAND, TAPS, Sum, ROW_SUMS (the epilogue also takes the
// sum of each row of A), FETCH_AHEAD (there are registers for a second piece's operands), the
// epilogue over (batch, row, column, part) with RUN lanes, which divide n, DOWN_ROWS (its stores
// run that way), and the arguments m, n, k, span, parts, tiles, backwards, row_tiles, matrix_tiles,
// band_tiles and last_band.

// Sums leave in pieces of 16 x 64, each in passes of RUN columns a lane.
enum {
  kBlockPieces = WARP_COLUMNS / 64,
  kPieces = BLOCKS * kBlockPieces,
  kPasses = 16 * 64 / (32 * RUN),
  kTrayQuads = 16 * 64 / 4,
};

// The tile's (batch, first row, first column, part). Tiles go down bands of BAND rows, so that
// those in flight together share operands in L2.
INLINE uint4 locate_tile(const Context* cx, uint tile) {
  if (cx->arg.backwards) tile = cx->arg.tiles - 1 - tile;
  const uint part = take_digit(&tile, cx->arg.parts);
  uint band = take_digit(&tile, cx->arg.matrix_tiles);
  uint column = take_digit(&band, cx->arg.band_tiles);
  const bool whole = (band + 1) * BAND <= cx->arg.row_tiles;
  const uint row = whole ? column % BAND : take_digit(&column, cx->arg.last_band);
  return (uint4)(tile, (band * BAND + row) * TILE_M, (whole ? column / BAND : column) * TILE_N,
                 part);
}

INLINE uint first_k(const Context* cx, uint4 tile) { return tile.w * cx->arg.span; }
INLINE uint end_k(const Context* cx, uint4 tile) {
  return min(cx->arg.k, first_k(cx, tile) + cx->arg.span);
}

// Of each 8 columns, lane l has 2 * (l % 4) and the next, in row l / 4 and then 8 rows lower.
typedef struct {
  Sum of[BLOCKS][WARP_COLUMNS / 2];
  Sum of_rows[BLOCKS][4];
} Sums;

INLINE void clear(Sums* sums) {
  REPEAT(i, BLOCKS * WARP_COLUMNS / 2) sums->of[i % BLOCKS][i / BLOCKS] = 0;
  REPEAT(i, BLOCKS * 4) sums->of_rows[i / 4][i % 4] = 0;
}

// Where a piece starts, if the warp's sums start at `origin`.
INLINE uint4 locate_piece(uint4 origin, int piece) {
  return origin + (uint4)(0, piece / kBlockPieces * BLOCK_STEP, piece % kBlockPieces * 64, 0);
}

// Where this lane's run lies. One past an edge repeats the last, which costs less than a branch.
INLINE uint4 locate_run(const Context* cx, uint4 piece, int pass) {
  const uint lane = get_local_id(0) % 32, runs = 64 / RUN;
  const uint row = DOWN_ROWS ? lane % 16 : pass * 32 / runs + lane / runs;
  const uint run = DOWN_ROWS ? pass * 2 + lane / 16 : pass * 32 % runs + lane % runs;
  return (uint4)(piece.x, min(piece.y + row, cx->arg.m - 1),
                 min(piece.z + run * RUN, cx->arg.n - RUN), piece.w);
}

// With TAPS above 1, rows are the pixels of lines that are longer than the result's. Moves a run to
// its row of the result, or to a neighbour if it has none, and says which.
INLINE bool place_in_result(const Context* cx, uint4* at) {
#if TAPS > 1
  uint line = at->y;
  const uint x = take_digit(&line, cx->arg.out_width);
  at->y = line * cx->arg.result_width + min(x, cx->arg.result_width - 1);
  return x < cx->arg.result_width;
#else
  return true;
#endif
}

typedef struct {
  Operands of[kPasses];
} Fetched;

INLINE void fetch_piece(const Context* cx, Fetched* fetched, uint4 piece) {
  REPEAT(pass, kPasses) {
    uint4 at = locate_run(cx, piece, pass);
    place_in_result(cx, &at);
    fetched->of[pass] = fetch(cx, at, RUN);
  }
}

// In the tray the tensor cores' pairs of columns become runs, so that a row's loads and stores are
// whole lines. This order lets both its writes and its reads use all banks.
typedef VEC(Sum, 4) Quad;

INLINE local Sum* in_tray(local Quad* tray, uint row, uint column) {
  return (local Sum*)tray + row * 64 + (column ^ row % 4 * 8 ^ column / 32 * 4);
}

INLINE VEC(Sum, RUN) read_run(local Quad* tray, uint row, uint column) {
#if RUN == 8
  return (VEC(Sum, 8))(*(local Quad*)in_tray(tray, row, column),
                       *(local Quad*)in_tray(tray, row, column + 4));
#else
  return *in_tray(tray, row, column);
#endif
}

INLINE void store_piece(const Context* cx, local Quad* tray, const Sum* pairs, const Sum* of_rows,
                        const Fetched* fetched, uint4 piece) {
  const uint lane = get_local_id(0) % 32;
  REPEAT(i, 16) {
    *(local VEC(Sum, 2)*)in_tray(tray, lane / 4 + i % 2 * 8, i / 2 * 8 + lane % 4 * 2) =
        (VEC(Sum, 2))(pairs[i * 2], pairs[i * 2 + 1]);
  }
  sync_warp();
  VEC(Sum, RUN) runs[kPasses];
  REPEAT(pass, kPasses) {
    const uint4 within = locate_run(cx, piece, pass) - piece;
    runs[pass] = read_run(tray, within.y, within.z);
  }
  REPEAT(pass, kPasses) {
    uint4 at = locate_run(cx, piece, pass);
    Sum of_row = 0;
    if (ROW_SUMS) {
      const uint row = at.y - piece.y;
      const Sum upper = from_lane(of_rows[0], row % 8 * 4),
                lower = from_lane(of_rows[2], row % 8 * 4);
      of_row = row < 8 ? upper : lower;
    }
    if (place_in_result(cx, &at)) finish(cx, at, RUN, fetched->of[pass], runs[pass], of_row);
  }
  sync_warp();
}

// With FETCH_AHEAD, `ahead` has the first piece's operands.
INLINE void store_sums(const Context* cx, local Quad* tray, const Sums* sums, Fetched* ahead,
                       uint4 origin) {
  REPEAT(i, kPieces) {
    const uint4 piece = locate_piece(origin, i);
    if (!FETCH_AHEAD) fetch_piece(cx, ahead, piece);
    const Fetched fetched = *ahead;
    if (FETCH_AHEAD && i + 1 < kPieces) fetch_piece(cx, ahead, locate_piece(origin, i + 1));
    if (piece.y < cx->arg.m && piece.z < cx->arg.n) {
      store_piece(cx, tray, sums->of[i / kBlockPieces] + i % kBlockPieces * 32,
                  sums->of_rows[i / kBlockPieces], &fetched, piece);
    }
  }
}
