// As window.cl, for the usual small windows, whose sizes are known here. A block of BLOCK_Y by
// BLOCK_X pixels loads each tap and each weight once. Taps in the padding count as IDENTITY.
//
// On a GPU a unit is WIDTH channels of a block. On a CPU it is all of them, which share the work of
// finding their taps. The host also defines TAPS, STRIDE and the arguments last_y and last_x, of
// the result. WIDTH divides the channels. SNUG_Y and SNUG_X say that no block reaches more than
// half a window past the image along that axis.

enum {
  kSpanY = (BLOCK_Y - 1) * STRIDE + TAPS,
  kSpanX = (BLOCK_X - 1) * STRIDE + TAPS,
  kPixels = BLOCK_Y * BLOCK_X,
};
typedef VEC(Sum, WIDTH) Vector;

// Whether the tap at this place in a block's span can lie outside the image.
INLINE bool is_exposed(int place, int span, bool snug) {
  return !snug || place < TAPS / 2 || place >= span - TAPS / 2;
}

INLINE Vector load_tap(const Context* cx, uint4 at, bool exposed_y, bool exposed_x) {
  const bool inside = (!exposed_y || at.y < cx->arg.height) && (!exposed_x || at.z < cx->arg.width);
  if (GROUP_SIZE == 1) return inside ? load_x(cx, at, WIDTH) : (Vector)IDENTITY;
  // A branch would hold up the loads after it.
  if (exposed_y) at.y = min(at.y, cx->arg.height - 1);
  if (exposed_x) at.z = min(at.z, cx->arg.width - 1);
  const Vector tap = load_x(cx, at, WIDTH);
  return inside ? tap : (Vector)IDENTITY;
}

INLINE int count_inside(int start, int taps, int size) {
  return min(start + taps, size) - max(start, 0);
}

INLINE void fold_block(const Context* cx, uint4 first, int top, int left, bool near_edge) {
  Vector total[kPixels];
  REPEAT(p, kPixels) total[p] = IDENTITY;
  // A larger window is faster as a loop over the lines inside the image. Its block is one row.
#if TAPS <= 3
  REPEAT(i, kSpanY) {
    const bool exposed_y = near_edge && is_exposed(i, kSpanY, SNUG_Y);
#else
  NO_UNROLL for (int i = max(-top, 0); i < min(TAPS, (int)cx->arg.height - top); ++i) {
    const bool exposed_y = false;
#endif
    Vector taps[kSpanX];
    REPEAT(j, kSpanX) {
      taps[j] = load_tap(cx, (uint4)(first.x, top + i, left + j, first.w), exposed_y,
                         near_edge && is_exposed(j, kSpanX, SNUG_X));
    }
    REPEAT(step, kPixels * TAPS) {
      const int x = step % BLOCK_X, v = step / BLOCK_X % TAPS, y = step / BLOCK_X / TAPS;
      const int u = i - y * STRIDE, p = y * BLOCK_X + x;
      if (BLOCK_Y > 1 && (u < 0 || u >= TAPS)) continue;
#if WEIGHTED
      total[p] += taps[x * STRIDE + v] * load_weights(cx, (uint4)(first.x, u, v, first.w), WIDTH);
#else
      total[p] = COMBINE(total[p], taps[x * STRIDE + v]);
#endif
    }
  }

  // All before any store, so that the pixels share the load of a bias.
#define PIXEL(p) (first + (uint4)(0, p / BLOCK_X, p % BLOCK_X, 0))
  const uint4 last = (uint4)(first.x, cx->arg.last_y, cx->arg.last_x, first.w);
  Operands operands[kPixels];
  REPEAT(p, kPixels) operands[p] = fetch(cx, p == 0 ? first : min(PIXEL(p), last), WIDTH);
  REPEAT(p, kPixels) {
    if (p > 0 && (PIXEL(p).y > last.y || PIXEL(p).z > last.z)) continue;
    const int visited = count_inside(top + p / BLOCK_X * STRIDE, TAPS, cx->arg.height) *
                        count_inside(left + p % BLOCK_X * STRIDE, TAPS, cx->arg.width);
    finish(cx, PIXEL(p), WIDTH, operands[p], total[p], (float)visited);
  }
}

KERNEL window_block(KERNEL_PARAMETERS) {
  ENTER(cx);
  FOR_UNITS(unit, cx->arg.units) {
    const uint4 first = locate_pixel(cx, unit) * (uint4)(1, BLOCK_Y, BLOCK_X, 1);
    const int top = first.y * STRIDE - cx->arg.pad_y, left = first.z * STRIDE - cx->arg.pad_x;
#if GROUP_SIZE > 1
    fold_block(cx, first, top, left, true);
#else
#define FOLD_CHANNELS(near_edge)                               \
  NO_UNROLL for (uint c = 0; c < cx->arg.channels; c += WIDTH) \
      fold_block(cx, (uint4)(first.xyz, c), top, left, near_edge)
    if (count_inside(top, kSpanY, cx->arg.height) == kSpanY &&
        count_inside(left, kSpanX, cx->arg.width) == kSpanX) {
      FOLD_CHANNELS(false);
    } else {
      FOLD_CHANNELS(true);
    }
#endif
  }
}
