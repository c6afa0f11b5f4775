// The matrix main loop for CPUs: register blocks of explicit vectors, with no barriers.
//
// A work-item owns a block of the result. For each slice of DEPTH steps of k it copies the block's
// part of A, converted and gathered, to its stack. Then each panel of B, which stays in L1, meets
// each strip of STRIP rows in STRIP x VECTORS vector registers. Sums run in the order of k, as
// fixed point needs.
//
// The host includes a row loader, and defines Sum, MULTIPLY_ADD, WIDTH, STRIP, VECTORS, DEPTH,
// MAX_ROWS, MAX_PANELS, the epilogue over (batch, row, column), packed_b as
// [batch][panel][k][VECTORS * WIDTH], and the arguments m, n, k, block_rows, block_panels,
// row_blocks and panel_blocks.

typedef VEC(Sum, WIDTH) Vector;
enum { kPanelColumns = VECTORS * WIDTH };

INLINE void put_run(Sum* to, VEC(Sum, A_WIDTH) run) { *(VEC(Sum, A_WIDTH)*)to = run; }

INLINE void copy_strip(const Context* cx, Sum (*to)[DEPTH], uint batch, uint first_row, uint k0,
                       int depth) {
  Row rows[STRIP];
  REPEAT(i, STRIP) rows[i] = locate_row(cx, batch, min(first_row + i, cx->arg.m - 1));
  int p = 0;
  for (; p + A_WIDTH <= depth; p += A_WIDTH) {
    const Column column = locate_column(cx, k0 + p);
    REPEAT(i, STRIP) put_run(&to[i][p], load_row(cx, rows[i], column, A_WIDTH));
  }
  if (A_WIDTH == 1 || p == depth) return;
  NO_UNROLL for (int i = 0; i < STRIP; ++i) {
    put_run(&to[i][p], load_row(cx, rows[i], locate_column(cx, k0 + p), depth - p));
  }
}

INLINE void multiply(const Context* cx, Vector (*sums)[VECTORS], Sum (*a)[DEPTH],
                     global const Vector* b, int depth, bool first) {
  Vector sum[STRIP][VECTORS];
  REPEAT(i, STRIP) REPEAT(j, VECTORS) sum[i][j] = first ? (Vector)0 : sums[i][j];
  _Pragma("unroll 4") for (long p = 0; p < depth; ++p) {
    REPEAT(i, STRIP) REPEAT(j, VECTORS) {
      sum[i][j] = MULTIPLY_ADD(sum[i][j], (Vector)a[i][p], b[p * VECTORS + j]);
    }
  }
  REPEAT(i, STRIP) REPEAT(j, VECTORS) sums[i][j] = sum[i][j];
}

KERNEL matrix_cpu(KERNEL_PARAMETERS) {
  ENTER(cx);
  const uint n = cx->arg.n, k = cx->arg.k, all_panels = CEIL_DIV(n, kPanelColumns);
  uint batch = get_global_id(0);
  const uint first_row = take_digit(&batch, cx->arg.row_blocks) * cx->arg.block_rows;
  const uint first_panel = take_digit(&batch, cx->arg.panel_blocks) * cx->arg.block_panels;
  const int rows = min(cx->arg.block_rows, cx->arg.m - first_row);
  const int panels = min(cx->arg.block_panels, all_panels - first_panel);
  global const Vector* const b =
      (global const Vector*)packed_b(cx) + ((size_t)batch * all_panels + first_panel) * k * VECTORS;

  Sum a[MAX_ROWS][DEPTH] __attribute__((aligned(64)));
  Vector sums[MAX_PANELS][MAX_ROWS][VECTORS];
  for (uint k0 = 0; k0 < k; k0 += DEPTH) {
    const int depth = min((uint)DEPTH, k - k0);
    for (int row = 0; row < rows; row += STRIP) {
      copy_strip(cx, a + row, batch, first_row + row, k0, depth);
    }
    for (int panel = 0; panel < panels; ++panel) {
      for (int row = 0; row < rows; row += STRIP) {
        multiply(cx, sums[panel] + row, a + row, b + ((size_t)panel * k + k0) * VECTORS, depth,
                 k0 == 0);
      }
    }
  }

  const uint first_column = first_panel * kPanelColumns;
  const uint columns = min((uint)panels * kPanelColumns, n - first_column);
  for (int row = 0; row < rows; ++row) {
    for (uint j = 0; j * WIDTH < columns; ++j) {
      const uint4 at = (uint4)(batch, first_row + row, first_column + j * WIDTH, 0);
      const int lanes = min((uint)WIDTH, columns - j * WIDTH);
      finish(cx, at, lanes, fetch(cx, at, lanes), sums[j / VECTORS][row][j % VECTORS]);
    }
  }
}
