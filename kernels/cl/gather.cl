// Looks indices up in data[outer][size][inner], for a result of [outer][count][inner].
//
// A unit is WIDTH elements along `inner`, which share an index. The host defines WIDTH, load_index
// and the epilogue over the result, load_data, and the arguments units, inner_units, inner, count
// and size.

KERNEL gather(KERNEL_PARAMETERS) {
  ENTER(cx);
  FOR_UNITS(unit, cx->arg.units) {
    uint outer = unit;
    const uint inner = take_digit(&outer, cx->arg.inner_units) * WIDTH;
    const uint place = take_digit(&outer, cx->arg.count);
    const uint4 at = (uint4)(outer, place, inner, 0);
    const int lanes = min((uint)WIDTH, cx->arg.inner - inner);
    const long size = cx->arg.size, index = load_index(cx, at, 1);
    const uint source = clamp(index < 0 ? index + size : index, 0L, size - 1);
    finish(cx, at, lanes, fetch(cx, at, lanes),
           load_data(cx, (uint4)(outer, source, inner, 0), lanes));
  }
}
