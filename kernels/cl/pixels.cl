// How kernels that work channel by channel share out their result: a unit is WIDTH channels of one
// pixel. A channels-first tensor comes here as many images of one channel.
//
// The host defines WIDTH, RAGGED_CHANNELS (WIDTH does not divide them), DOWN_COLUMNS (the
// order of the pixels), and the arguments units, channels, channel_units, out_width and out_height.

// The unit's (image, y, x, first channel).
INLINE uint4 locate_pixel(const Context* cx, uint unit) {
  const uint channel = take_digit(&unit, cx->arg.channel_units) * WIDTH;
  const uint first = take_digit(&unit, DOWN_COLUMNS ? cx->arg.out_height : cx->arg.out_width);
  const uint second = take_digit(&unit, DOWN_COLUMNS ? cx->arg.out_width : cx->arg.out_height);
  return (uint4)(unit, DOWN_COLUMNS ? (uint2)(first, second) : (uint2)(second, first), channel);
}

INLINE int lanes_of(const Context* cx, uint4 at) {
  return RAGGED_CHANNELS ? min((uint)WIDTH, cx->arg.channels - at.w) : WIDTH;
}
