// Folds a window around each pixel, channel by channel: pooling and, with WEIGHTED, depthwise
// convolution. Taps in the padding are never visited.
//
// The host includes pixels.cl, and defines Sum, IDENTITY, COMBINE, the window's arguments, load_x
// over (image, y, x, channel), load_weights over (image, tap y, tap x, channel), and the epilogue,
// which also receives the number of taps visited.

// The taps [first, end) that fall inside an axis of `size`, where tap 0 lies at `start`.
INLINE int2 taps_inside(int start, uint size, uint taps, Divisor dilation) {
  const int last = (int)size - 1 - start;
  return (int2)(start < 0 ? divide(-start - 1, dilation) + 1 : 0,
                last < 0 ? 0 : min(taps, divide(last, dilation) + 1));
}

KERNEL window(KERNEL_PARAMETERS) {
  ENTER(cx);
  FOR_UNITS(unit, cx->arg.units) {
    const uint4 at = locate_pixel(cx, unit);
    const int lanes = lanes_of(cx, at);
    const int top = at.y * cx->arg.stride_y - cx->arg.pad_y;
    const int left = at.z * cx->arg.stride_x - cx->arg.pad_x;
    const int2 us = taps_inside(top, cx->arg.height, cx->arg.taps_y.size, cx->arg.dilation_y);
    const int2 vs = taps_inside(left, cx->arg.width, cx->arg.taps_x.size, cx->arg.dilation_x);

    VEC(Sum, WIDTH) total = IDENTITY;
    for (int u = us.x; u < us.y; ++u) {
      for (int v = vs.x; v < vs.y; ++v) {
        const uint y = top + u * cx->arg.dilation_y.size, x = left + v * cx->arg.dilation_x.size;
        VEC(Sum, WIDTH) tap = load_x(cx, (uint4)(at.x, y, x, at.w), lanes);
#if WEIGHTED
        tap *= load_weights(cx, (uint4)(at.x, u, v, at.w), lanes);
#endif
        total = COMBINE(total, tap);
      }
    }
    finish(cx, at, lanes, fetch(cx, at, lanes), total, (float)(us.y - us.x) * (vs.y - vs.x));
  }
}
