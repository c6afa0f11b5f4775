// Any graph of elementwise nodes and views: an epilogue with no main loop before it.
//
// A unit is WIDTH consecutive elements. The host defines WIDTH, the epilogue over (element), and
// the argument `count`.

KERNEL elementwise(KERNEL_PARAMETERS) {
  ENTER(cx);
  FOR_UNITS(unit, CEIL_DIV(cx->arg.count, WIDTH)) {
    const uint4 at = (uint4)(unit * WIDTH, 0, 0, 0);
    if (at.x + WIDTH <= cx->arg.count) {
      finish(cx, at, WIDTH, fetch(cx, at, WIDTH));
    } else {
      const int lanes = cx->arg.count - at.x;
      finish(cx, at, lanes, fetch(cx, at, lanes));
    }
  }
}
