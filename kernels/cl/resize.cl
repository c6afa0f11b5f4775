// Samples an image at another size, from the nearest pixel or, with BILINEAR, the four around.
//
// Output pixel i lies at (i * step + start) / denominator in the input. That is worked out in
// integers, so no rounding can pick the wrong pixel.
//
// The host includes pixels.cl, and defines load_x over (image, y, x, channel), the epilogue, and
// for each of y and x the arguments step, start, denominator and last (the input's last pixel).

typedef VEC(float, WIDTH) Vector;

typedef struct {
  uint before;
  uint after;
  float weight;  // Of `after`.
} Sample;

INLINE Sample locate_sample(uint i, uint step, int start, uint denominator, uint last) {
  const ulong position = max((long)i * step + start, 0L), whole = position / denominator;
  if (whole >= last) return (Sample){last, last, 0};
  return (Sample){whole, whole + 1, (float)(uint)(position - whole * denominator) / denominator};
}

// A neighbour of weight zero is left out, and with it any NaN or infinity that it holds.
INLINE Vector blend(Vector before, Vector after, float weight) {
  return weight == 0 ? before : before * (1 - weight) + after * weight;
}

KERNEL resize(KERNEL_PARAMETERS) {
  ENTER(cx);
  FOR_UNITS(unit, cx->arg.units) {
    const uint4 at = locate_pixel(cx, unit);
    const int lanes = lanes_of(cx, at);
    const Sample y =
        locate_sample(at.y, cx->arg.step_y, cx->arg.start_y, cx->arg.denominator_y, cx->arg.last_y);
    const Sample x =
        locate_sample(at.z, cx->arg.step_x, cx->arg.start_x, cx->arg.denominator_x, cx->arg.last_x);
#define PIXEL(row, column) load_x(cx, (uint4)(at.x, y.row, x.column, at.w), lanes)
    Vector value = PIXEL(before, before);
    if (BILINEAR) {
      value = blend(blend(value, PIXEL(before, after), x.weight),
                    blend(PIXEL(after, before), PIXEL(after, after), x.weight), y.weight);
    }
    finish(cx, at, lanes, fetch(cx, at, lanes), value);
  }
}
