// Where matrix_cpu.cl finds a block's rows of A, for one slice of k: each as a list of runs.
//
// With IN_PLACE the runs point into A: one for a matrix, and with GATHER one for each tap, or to
// zeros for a tap in the padding. Otherwise the slice is copied, and so converted, to the stack.
// find_strip prepares the strip at row `first`. walk_of and run_of then describe it.
//
// The host includes a row loader, and defines Sum, STRIP, MAX_ROWS, MAX_DEPTH and MAX_TAPS. For
// IN_PLACE it defines a_data and a_offset, and for GATHER also zeros, PLANES (the channels, if they
// are not neighbours), and the arguments span and channel_stride.

// Of `taps`, each `span` start a run of `length` elements. Only one shorter than four has a stride.
typedef struct {
  int taps;
  int span;
  long length;
  long stride;
} Walk;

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
// A strip that is wholly inside the image keeps only its windows' corners, as their first runs.
// Each of its runs covers `span` taps.
typedef global const Sum* Run;
typedef struct {
  Column taps[MAX_TAPS];
  int offsets[MAX_TAPS];  // From a window's corner.
  Run runs[MAX_ROWS][MAX_TAPS];
  bool inside[MAX_ROWS];  // At each strip's first row.
} Rows;

INLINE void find_strip(const Context* cx, Rows* a, int first, const Row* rows, uint k0, int depth) {
  const int taps = divide(depth, cx->arg.channels);
  for (int t = 0; first == 0 && t < taps; ++t) {
    a->taps[t] = locate_column(cx, k0 + t * cx->arg.channels.size);
    a->offsets[t] = a_offset(cx, a->taps[t]) - a_offset(cx, 0);
  }
  const Column last_tap = locate_column(cx, cx->arg.k - 1);
  const Run image = (Run)a_data(cx);
  bool inside[STRIP], all = true;
  REPEAT(i, STRIP) all &= inside[i] = in_image(cx, rows[i]) & in_image(cx, rows[i] + last_tap);
  a->inside[first] = all;
  if (all) {
    REPEAT(i, STRIP) a->runs[first + i][0] = image + a_offset(cx, rows[i]);
    return;
  }
  NO_UNROLL for (int i = 0; i < STRIP; ++i) {
    const uint corner = a_offset(cx, rows[i]);
    Run* const runs = a->runs[first + i];
    for (int t = 0; t < taps; ++t) runs[t] = image + (corner + a->offsets[t]);
    for (int t = 0; !inside[i] && t < taps; ++t) {
      if (!in_image(cx, rows[i] + a->taps[t])) runs[t] = (Run)zeros(cx);
    }
  }
}

INLINE Walk walk_of(const Context* cx, const Rows* a, int first, int depth) {
  const int taps = divide(depth, cx->arg.channels), span = a->inside[first] ? cx->arg.span : 1;
  if (PLANES) return (Walk){taps, 1, PLANES, cx->arg.channel_stride};
  return (Walk){taps, span, span * cx->arg.channels.size, 1};
}

INLINE Run run_of(const Rows* a, int first, int i, int tap) {
  const bool inside = a->inside[first];
  return a->runs[first + i][inside ? 0 : tap] + (inside ? a->offsets[tap] : 0);
}
#endif

#if !(IN_PLACE && GATHER)
INLINE Walk walk_of(const Context* cx, const Rows* a, int first, int depth) {
  return (Walk){1, 1, depth, 1};
}

INLINE Run run_of(const Rows* a, int first, int i, int tap) { return a->runs[first + i][0]; }
#endif
