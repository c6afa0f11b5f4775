// How kernels that work channel by channel share out their result: a unit is WIDTH channels of one
// pixel. A channels-first tensor comes here as many images of one channel.
//
// The host defines WIDTH, RAGGED_CHANNELS (WIDTH does not divide them), and the arguments units,
// channels, channel_units, out_width and out_height.

// The unit's (image, y, x, first channel).
INLINE uint4 locate_pixel(const Context* cx, uint unit) {
  const uint channel = take_digit(&unit, cx->arg.channel_units) * WIDTH;
  const uint x = take_digit(&unit, cx->arg.out_width);
  const uint y = take_digit(&unit, cx->arg.out_height);
  return (uint4)(unit, y, x, channel);
}

INLINE int lanes_of(const Context* cx, uint4 at) {
  return RAGGED_CHANNELS ? min((uint)WIDTH, cx->arg.channels - at.w) : WIDTH;
}
