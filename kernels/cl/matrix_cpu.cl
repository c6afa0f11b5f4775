// The matrix main loop for CPUs: register blocks of explicit vectors, with no barriers.
//
// A work-item owns a block of the result, and takes k a slice at a time. Each strip of STRIP rows
// of A meets a band of B's panels, one panel at a time, in STRIP x VECTORS vector registers. Sums
// run in the order of k, as fixed point needs.
//
// The host includes cpu_runs.cl, and defines MULTIPLY_ADD, WIDTH, VECTORS, MAX_PANELS, the epilogue
// over (batch, row, column), packed_b as [batch][panel][k][VECTORS * WIDTH], and the arguments m,
// n, k, depth, block_rows, block_panels, band_panels, pace, batches and row_blocks.

typedef VEC(Sum, WIDTH) Vector;
typedef Vector Sums[VECTORS];  // Of one row and one panel.
enum { kPanelColumns = VECTORS * WIDTH };

#if defined(__x86_64__) || defined(__aarch64__)
#define PREFETCH(address) __builtin_prefetch(address, /*write=*/0, /*into L2*/ 2)
#else
#define PREFETCH(address)
#endif

// The panels to come, which few rows would otherwise wait for. Each four steps fetch `pace` bytes.
typedef struct {
  global const char* next;
  size_t pace;
} Lookahead;

#define STEP(p, at)                                                                \
  REPEAT(i, STRIP) REPEAT(j, VECTORS) {                                            \
    sum[i][j] = MULTIPLY_ADD(sum[i][j], (Vector)run[i][at], b[(p) * VECTORS + j]); \
  }

// Sums start at zero where there are none `before`.
INLINE void multiply(const Context* cx, Sums* after, const Sums* before, const Rows* a, int first,
                     global const Vector* b, int depth, Lookahead* ahead) {
  const Walk walk = walk_of(cx, a, first, depth);
  Vector sum[STRIP][VECTORS];
  REPEAT(i, STRIP) REPEAT(j, VECTORS) sum[i][j] = before ? before[i][j] : (Vector)0;
  NO_UNROLL for (int t = 0; t < walk.taps; t += walk.span) {
    Run run[STRIP];
    REPEAT(i, STRIP) run[i] = run_of(a, first, i, t);
    long p = 0;
    NO_UNROLL for (; p + 4 <= walk.length; p += 4, b += 4 * VECTORS) {
      PREFETCH(ahead->next);
      ahead->next += ahead->pace;
      REPEAT(u, 4) STEP(u, p + u);
    }
    for (; p < walk.length; ++p, b += VECTORS) STEP(0, p * walk.stride);
  }
  REPEAT(i, STRIP) REPEAT(j, VECTORS) after[i][j] = sum[i][j];
}

INLINE void store_strip(const Context* cx, const Sums* sums, uint batch, uint row, uint column) {
  const int rows = min((uint)STRIP, cx->arg.m - row);
  const int columns = min((uint)kPanelColumns, cx->arg.n - column);
  NO_UNROLL for (int j = 0; j * WIDTH < columns; ++j) {
    const int lanes = RAGGED_N ? min(WIDTH, columns - j * WIDTH) : WIDTH;
    NO_UNROLL for (int i = 0; i < rows; ++i) {
      const uint4 at = (uint4)(batch, row + i, column + j * WIDTH, 0);
      finish(cx, at, lanes, fetch(cx, at, lanes), sums[i][j]);
    }
  }
}

KERNEL matrix_cpu(KERNEL_PARAMETERS) {
  ENTER(cx);
  const uint k = cx->arg.k, all_panels = CEIL_DIV(cx->arg.n, kPanelColumns);
  uint block = get_global_id(0);
  const uint batch = take_digit(&block, cx->arg.batches);  // Groups share their pixels' lines.
  const uint first_row = take_digit(&block, cx->arg.row_blocks) * cx->arg.block_rows;
  const uint first_panel = block * cx->arg.block_panels;
  const int rows = min(cx->arg.block_rows, cx->arg.m - first_row);
  const int panels = min(cx->arg.block_panels, all_panels - first_panel);
  const int band = cx->arg.band_panels;
  global const Vector* const b =
      (global const Vector*)packed_b(cx) + ((size_t)batch * all_panels + first_panel) * k * VECTORS;

  Rows a;
  Sums partial[MAX_PANELS][MAX_ROWS], whole[STRIP];
  for (uint k0 = 0; k0 < k; k0 += cx->arg.depth) {
    const int depth = min(cx->arg.depth, k - k0);
    const bool last = k0 + depth == k;
    for (int row = 0; row < rows; row += STRIP) {
      Row strip[STRIP];
      REPEAT(i, STRIP) strip[i] = locate_row(cx, batch, min(first_row + row + i, cx->arg.m - 1));
      find_strip(cx, &a, row, strip, k0, depth);
    }
    for (int left = 0; left < panels; left += band) {
      const size_t next = left + band < panels ? (size_t)(left + band) * k + k0 : k0 + depth;
      Lookahead ahead = {(global const char*)(b + next * VECTORS), cx->arg.pace};
      for (int row = 0; row < rows; row += STRIP) {
        for (int panel = left; panel < min(left + band, panels); ++panel) {
          Sums* const kept = partial[panel] + row;
          multiply(cx, last ? whole : kept, k0 > 0 ? kept : 0, &a, row,
                   b + ((size_t)panel * k + k0) * VECTORS, depth, &ahead);
          if (!last) continue;
          store_strip(cx, whole, batch, first_row + row, (first_panel + panel) * kPanelColumns);
        }
      }
    }
  }
}
