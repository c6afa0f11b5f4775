// The left operand of a product, where it is a matrix in memory.
//
// Main loops locate each Row and each Column once, and then load at their crossings; rows_gather.cl
// has the same interface. The host defines Sum, A_WIDTH, and load_a over (batch, row, column).

typedef uint2 Row;
typedef uint Column;

INLINE Row locate_row(const Context* cx, uint batch, uint row) { return (uint2)(batch, row); }

INLINE Column locate_column(const Context* cx, uint column) { return column; }

INLINE VEC(Sum, A_WIDTH) load_row(const Context* cx, Row row, Column column, int lanes) {
  return load_a(cx, (uint4)(row, column, 0), lanes);
}
