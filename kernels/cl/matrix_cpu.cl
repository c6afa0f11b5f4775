// The matrix main loop for CPUs: register blocks of explicit vectors, with no barriers.
//
// A work-item owns a block of the result, and takes k a slice at a time. Each strip of STRIP rows
// of A meets a band of B's panels, one panel at a time, in STRIP x VECTORS vector registers. Sums
// run in the order of k, as fixed point needs.
//
// A row's slice is a list of runs. With IN_PLACE they point into A: one for a matrix, and with
// GATHER one for each tap, or to zeros for a tap in the padding. Otherwise the slice is first
// copied, converted and gathered, to the stack.
//
// The host includes a row loader, and defines Sum, MULTIPLY_ADD, WIDTH, STRIP, VECTORS, MAX_DEPTH,
// MAX_TAPS, MAX_ROWS, MAX_PANELS, the epilogue over (batch, row, column), packed_b as
// [batch][panel][k][VECTORS * WIDTH], and the arguments m, n, k, depth, block_rows, block_panels,
// band_panels, pace, row_blocks and panel_blocks. For IN_PLACE it defines a_data and a_offset, and
// for GATHER also zeros, the argument channel_stride and FEW_CHANNELS, their number if below four.

typedef VEC(Sum, WIDTH) Vector;
typedef Vector Sums[VECTORS];  // Of one row and one panel.
enum { kPanelColumns = VECTORS * WIDTH };

#if defined(__x86_64__) || defined(__aarch64__)
#define PREFETCH(address) __builtin_prefetch(address, /*write=*/0, /*into L2*/ 2)
#else
#define PREFETCH(address)
#endif

// Rows holds a block's runs for one slice. find_strip sets those of the strip at row `first`.

#if !IN_PLACE
typedef const Sum* Run;
typedef struct {
  Sum copy[MAX_ROWS][MAX_DEPTH] __attribute__((aligned(64)));
  Run runs[MAX_ROWS][1];
} Rows;

INLINE void find_strip(const Context* cx, Rows* a, int first, const Row* rows, uint k0, int depth) {
  typedef VEC(Sum, A_WIDTH) Piece;
  Sum(*const to)[MAX_DEPTH] = a->copy + first;
  REPEAT(i, STRIP) a->runs[first + i][0] = to[i];
  int p = 0;
  for (; p + A_WIDTH <= depth; p += A_WIDTH) {
    const Column column = locate_column(cx, k0 + p);
    REPEAT(i, STRIP) * (Piece*)&to[i][p] = load_row(cx, rows[i], column, A_WIDTH);
  }
  if (A_WIDTH == 1 || p == depth) return;
  NO_UNROLL for (int i = 0; i < STRIP; ++i) {
    *(Piece*)&to[i][p] = load_row(cx, rows[i], locate_column(cx, k0 + p), depth - p);
  }
}
#elif !GATHER
typedef global const Sum* Run;
typedef struct {
  Run runs[MAX_ROWS][1];
} Rows;

INLINE void find_strip(const Context* cx, Rows* a, int first, const Row* rows, uint k0, int depth) {
  REPEAT(i, STRIP) a->runs[first + i][0] = (Run)a_data(cx) + a_offset(cx, (uint4)(rows[i], k0, 0));
}
#else
typedef global const Sum* Run;
typedef struct {
  Column taps[MAX_TAPS];
  uint offsets[MAX_TAPS];  // From a window's corner.
  Run runs[MAX_ROWS][MAX_TAPS];
} Rows;

INLINE void find_strip(const Context* cx, Rows* a, int first, const Row* rows, uint k0, int depth) {
  const int taps = divide(depth, cx->arg.channels);
  for (int t = 0; first == 0 && t < taps; ++t) {
    a->taps[t] = locate_column(cx, k0 + t * cx->arg.channels.size);
    a->offsets[t] = a_offset(cx, a->taps[t]) - a_offset(cx, 0);
  }
  const Run image = (Run)a_data(cx);
  const Column last_tap = locate_column(cx, cx->arg.k - 1);
  NO_UNROLL for (int i = 0; i < STRIP; ++i) {
    const uint corner = a_offset(cx, rows[i]);
    Run* const runs = a->runs[first + i];
    for (int t = 0; t < taps; ++t) runs[t] = image + (corner + a->offsets[t]);
    if (in_image(cx, rows[i]) && in_image(cx, rows[i] + last_tap)) continue;
    for (int t = 0; t < taps; ++t) {
      runs[t] = in_image(cx, rows[i] + a->taps[t]) ? runs[t] : (Run)zeros(cx);
    }
  }
}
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
#if IN_PLACE && GATHER
  const int taps = divide(depth, cx->arg.channels);
  const long length = FEW_CHANNELS ? FEW_CHANNELS : cx->arg.channels.size;
  const long stride = FEW_CHANNELS ? cx->arg.channel_stride : 1;
#else
  const long taps = 1, length = depth, stride = 1;
#endif
  Vector sum[STRIP][VECTORS];
  REPEAT(i, STRIP) REPEAT(j, VECTORS) sum[i][j] = before ? before[i][j] : (Vector)0;
  NO_UNROLL for (int t = 0; t < taps; ++t) {
    Run run[STRIP];
    REPEAT(i, STRIP) run[i] = a->runs[first + i][t];
    long p = 0;
    NO_UNROLL for (; p + 4 <= length; p += 4, b += 4 * VECTORS) {
      PREFETCH(ahead->next);
      ahead->next += ahead->pace;
      REPEAT(u, 4) STEP(u, p + u);
    }
    for (; p < length; ++p, b += VECTORS) STEP(0, p * stride);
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
  uint batch = get_global_id(0);
  const uint first_row = take_digit(&batch, cx->arg.row_blocks) * cx->arg.block_rows;
  const uint first_panel = take_digit(&batch, cx->arg.panel_blocks) * cx->arg.block_panels;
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
