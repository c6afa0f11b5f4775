// Copies an image of few channels so that each run of JOINED neighbouring pixels is one vector of
// WIDTH elements, which zeros fill up. Runs start `step` pixels apart, from `left` before a line.
//
// The host defines those, CHANNELS, Element, load_x over (line, x, channel), the epilogue over
// (run, element), and the arguments units, runs (in a line), width and `outside`, the value there.

KERNEL join_pixels(KERNEL_PARAMETERS) {
  ENTER(cx);
  FOR_UNITS(unit, cx->arg.units) {
    uint line = unit;
    const uint first = take_digit(&line, cx->arg.runs) * cx->arg.step - cx->arg.left;
    LANES(Element, WIDTH) run = {(VEC(Element, WIDTH))0};
    REPEAT(i, JOINED * CHANNELS) {
      // A branch would hold up the loads after it.
      const uint x = first + i / CHANNELS;
      const Element element =
          load_x(cx, (uint4)(line, min(x, cx->arg.width - 1), i % CHANNELS, 0), 1);
      run.lane[i] = x < cx->arg.width ? element : (Element)cx->arg.outside;
    }
    const uint4 at = (uint4)(unit, 0, 0, 0);
    finish(cx, at, WIDTH, fetch(cx, at, WIDTH), run.all);
  }
}
