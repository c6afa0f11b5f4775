// Copies a batch of matrices into the layout that a main loop wants, with zeros in added columns.
// For the constants of a registered graph it runs once, at load.
//
// A unit is WIDTH columns of one row. Units go down the rows in strips, which are narrow if the
// source lies along its rows, so that neighbours both read and write whole sectors.
//
// The host includes a row loader, and defines WIDTH, the epilogue over (batch, row, padded column)
// and the arguments units, strip_units, strips, rows, columns and padded_columns.

INLINE VEC(Sum, A_WIDTH) load_padded(const Context* cx, Row row, uint column) {
  const int lanes = (int)(cx->arg.columns - column);
  if (GROUP_SIZE > 1 && A_WIDTH == 1) {  // Without a branch, which would hold up the next load.
    column = min(column, cx->arg.columns - 1);
    const VEC(Sum, A_WIDTH) value = load_row(cx, row, locate_column(cx, column), 1);
    return lanes > 0 ? value : (Sum)0;
  }
  if (lanes >= A_WIDTH) return load_row(cx, row, locate_column(cx, column), A_WIDTH);
  if (lanes <= 0) return 0;
  return KEEP(Sum, A_WIDTH, load_row(cx, row, locate_column(cx, column), lanes), lanes, 0);
}

KERNEL pack(KERNEL_PARAMETERS) {
  ENTER(cx);
  FOR_UNITS(unit, cx->arg.units) {
    uint batch = unit;
    const uint in_strip = take_digit(&batch, cx->arg.strip_units);
    const uint row = take_digit(&batch, cx->arg.rows);
    const uint strip = take_digit(&batch, cx->arg.strips);
    const uint4 at = (uint4)(batch, row, (strip * cx->arg.strip_units.size + in_strip) * WIDTH, 0);
    const Row source = locate_row(cx, batch, row);
    union {
      VEC(Sum, WIDTH) all;
      VEC(Sum, A_WIDTH) runs[WIDTH / A_WIDTH];
    } value;
    REPEAT(i, WIDTH / A_WIDTH) value.runs[i] = load_padded(cx, source, at.z + i * A_WIDTH);
    if (at.z < cx->arg.padded_columns) finish(cx, at, WIDTH, fetch(cx, at, WIDTH), value.all);
  }
}
