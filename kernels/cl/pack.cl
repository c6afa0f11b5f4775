// Copies a batch of matrices into the layout that a main loop wants, with zeros in added columns.
// For the constants of a registered graph it runs once, at load.
//
// A unit is A_WIDTH columns of one row. The host includes a row loader, and defines the epilogue
// over (batch, row, padded column) and the arguments units, row_units, rows and columns.

KERNEL pack(KERNEL_PARAMETERS) {
  ENTER(cx);
  FOR_UNITS(unit, cx->arg.units) {
    uint batch = unit;
    const uint column = take_digit(&batch, cx->arg.row_units) * A_WIDTH;
    const uint row = take_digit(&batch, cx->arg.rows);
    const int lanes = (int)(cx->arg.columns - column);
    VEC(Sum, A_WIDTH) value = 0;
    if (lanes >= A_WIDTH) {
      value = load_row(cx, locate_row(cx, batch, row), locate_column(cx, column), A_WIDTH);
    } else if (lanes > 0) {
      value = load_row(cx, locate_row(cx, batch, row), locate_column(cx, column), lanes);
      value = KEEP(Sum, A_WIDTH, value, lanes, 0);
    }
    const uint4 at = (uint4)(batch, row, column, 0);
    finish(cx, at, A_WIDTH, fetch(cx, at, A_WIDTH), value);
  }
}
