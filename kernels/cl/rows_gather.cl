// The left operand of a product, where each row is a window of an image: an implicit im2col.
//
// In a convolution, the batch is the group, a row is (image, y, x) and a column is (tap, channel).
// With LOCALLY_CONNECTED, the batch is (y, x), a row is the image and a column is (channel, tap).
//
// The host defines the window's arguments. For load_row it defines Sum, load_a over (image, y, x,
// channel), and an A_WIDTH that keeps each vector within one tap.

// Both are (image, y, x, channel), and their sum is the element's place. Padding lies at negative
// or too large y and x, which are alike once unsigned.
typedef uint4 Row;
typedef uint4 Column;

INLINE Row locate_row(const Context* cx, uint batch, uint row) {
  uint pixel = LOCALLY_CONNECTED ? batch : row;
  const uint x = take_digit(&pixel, cx->arg.out_width) * cx->arg.stride_x - cx->arg.pad_x;
  const uint y = take_digit(&pixel, cx->arg.out_height) * cx->arg.stride_y - cx->arg.pad_y;
  return LOCALLY_CONNECTED ? (uint4)(row, y, x, 0)
                           : (uint4)(pixel, y, x, batch * cx->arg.channels.size);
}

INLINE Column locate_column(const Context* cx, uint column) {
  uint channel = LOCALLY_CONNECTED ? 0 : take_digit(&column, cx->arg.channels);
  const uint x = take_digit(&column, cx->arg.taps_x) * cx->arg.dilation_x.size;
  const uint y = (LOCALLY_CONNECTED ? take_digit(&column, cx->arg.taps_y) : column);
  if (LOCALLY_CONNECTED) channel = column;
  return (uint4)(0, y * cx->arg.dilation_y.size, x, channel);
}

INLINE bool in_image(const Context* cx, uint4 at) {
  return at.y < cx->arg.height && at.z < cx->arg.width;
}

#ifdef A_WIDTH
INLINE VEC(Sum, A_WIDTH) load_row(const Context* cx, Row row, Column column, int lanes) {
  uint4 at = row + column;
  const bool inside = in_image(cx, at);
  if (GROUP_SIZE == 1) return inside ? load_a(cx, at, A_WIDTH) : (Sum)0;
  // A branch would hold up the loads after it.
  at.yz = min(at.yz, (uint2)(cx->arg.height, cx->arg.width) - 1);
  const VEC(Sum, A_WIDTH) value = load_a(cx, at, A_WIDTH);
  return inside ? value : (Sum)0;
}
#endif
