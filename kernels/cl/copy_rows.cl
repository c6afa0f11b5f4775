// Copies a slice of a tile of A to shared memory, 16 bytes at a time, by 128 work-items. A row of a
// slice is ROW_BYTES of k. Neighbours share one, and each serves every kRowStep'th.
//
// The host includes rows_gather.cl with GATHER. It defines those, Element, TILE_M, a_data,
// a_offset, KEEP_IN_L1 (neighbouring windows overlap), and with PADDING_PIXEL `padding`, the
// channels that stand for all outside the image. Otherwise those are zero. A tile reads TAPS - 1
// rows past its own, and none past the argument last_row. With SHORT_TAP, a line's last tap has
// only its first short_tap bytes, and then zeros.

enum {
  kDepth = ROW_BYTES / sizeof(Element),
  kRowPieces = ROW_BYTES / 16,
  kRowStep = 128 / kRowPieces,
  kOwnRows = CEIL_DIV(TILE_M + TAPS - 1, kRowStep),
};

// The place of a row's piece in a tile. The same piece of eight rows in a run covers every bank.
INLINE uint swizzled(uint row, uint piece) {
  return row * ROW_BYTES + (piece ^ row * ROW_BYTES / 128 % kRowPieces) * 16;
}

typedef struct {
  uint4 places[kOwnRows];
  uint offsets[kOwnRows];
} OwnRows;

// Past the last row they repeat it.
INLINE void locate_own_rows(const Context* cx, OwnRows* rows, uint4 tile, uint item) {
  REPEAT(i, kOwnRows) {
    const uint row = min(tile.y + item / kRowPieces + i * kRowStep, cx->arg.last_row);
#if GATHER
    rows->places[i] = locate_row(cx, tile.x, row);
#else
    rows->places[i] = (uint4)(tile.x, row, 0, 0);
#endif
    rows->offsets[i] = a_offset(cx, rows->places[i]);
  }
}

INLINE void copy_own_rows(const Context* cx, const OwnRows* rows, uint to, uint k0, uint item) {
  const uint k = k0 + item % kRowPieces * (kDepth / kRowPieces);
#if GATHER
  const Column column = locate_column(cx, k);
  const uint offset = a_offset(cx, column);
#else
  const uint offset = k;
#endif
  to += swizzled(item / kRowPieces, item % kRowPieces);
  REPEAT(i, kOwnRows) {
    global const void* from = (global const Element*)a_data(cx) + (rows->offsets[i] + offset);
    bool valid = k < cx->arg.k;
#if PADDING_PIXEL
    if (!in_image(cx, rows->places[i] + column)) from = padding(cx) + column.w;
#elif GATHER
    valid &= in_image(cx, rows->places[i] + column);
#endif
#if SHORT_TAP
    const bool last = column.z == (cx->arg.taps_x.size - 1) * cx->arg.dilation_x.size;
    const uint bytes = last ? cx->arg.short_tap : 16;
    copy_first_bytes(to + i * kRowStep * ROW_BYTES, from, valid ? bytes : 0, KEEP_IN_L1);
#else
    copy_16_bytes(to + i * kRowStep * ROW_BYTES, from, valid, KEEP_IN_L1);
#endif
  }
}
