// Attention for CPUs, with an online softmax: two matrix products in blocks of vector registers.
//
// A unit is a block of one head's queries. It copies KEYS keys, transposed, and their values to the
// stack. Then each strip of STRIP queries scores them, and weighs the values while the scores are
// still in L1. When a stage raises a query's maximum, all that it has so far is scaled down.
//
// The host defines STRIP, KEYS, MAX_QUERIES, DEPTH, VALUE_DEPTH and ZERO_FOR_NAN; with 16 lanes
// along the last axis, load_q, load_k, load_v and the epilogue over (head, row, depth), and over
// (head, query, key) `masked`, which finishes scores, and `weight`, their exponential; and the
// arguments units, query_blocks, block_queries, queries and keys.

enum {
  kRuns = CEIL_DIV(DEPTH, 16),  // Of 16 lanes.
  kValueRuns = CEIL_DIV(VALUE_DEPTH, 16),
  kKeyRuns = KEYS / 16,
};

typedef LANES(float, 16) Run;

typedef struct {
  Run keys[kKeyRuns][kRuns * 16];
  Run values[kValueRuns][KEYS];
} Stage;

typedef struct {
  Run q[STRIP][kRuns];
  float16 out[STRIP][kValueRuns];
  float16 total[STRIP];  // Its lanes are yet to be added.
  float top[STRIP];
} Strip;

INLINE int lanes_in(int run, int count) { return min(16, count - run * 16); }

#define ACROSS_LANES(name, combine)                  \
  INLINE float name(float16 x) {                     \
    const float8 eight = combine(x.lo, x.hi);        \
    const float4 four = combine(eight.lo, eight.hi); \
    const float2 two = combine(four.lo, four.hi);    \
    return combine(two.x, two.y);                    \
  }
#define LARGER(a, b) ((b) > (a) ? (b) : (a))  // It passes over a NaN in b.
#define PLUS(a, b) ((a) + (b))
ACROSS_LANES(largest, LARGER)
ACROSS_LANES(sum_of, PLUS)

// sums += a @ b, where a's rows are `pitch` runs apart.
INLINE void multiply(float16* sums, const float* a, int pitch, const Run* b, int length) {
  _Pragma("unroll 4") for (long p = 0; p < length; ++p) {
    REPEAT(i, STRIP) sums[i] += a[i * pitch * 16 + p] * b[p].all;
  }
}

// Lanes past the last key repeat it, and are masked.
INLINE void fill(const Context* cx, Stage* stage, uint head, uint k0, int keys) {
  for (int j = 0; j < CEIL_DIV(keys, 16) * 16; ++j) {
    const uint key = k0 + min(j, keys - 1);
    for (int r = 0; r < kRuns; ++r) {
      const Run run = {load_k(cx, (uint4)(head, key, r * 16, 0), lanes_in(r, DEPTH))};
      REPEAT(l, 16) stage->keys[j / 16][r * 16 + l].lane[j % 16] = run.lane[l];
    }
    for (int r = 0; r < kValueRuns; ++r) {
      stage->values[r][j].all = load_v(cx, (uint4)(head, key, r * 16, 0), lanes_in(r, VALUE_DEPTH));
    }
  }
}

// Rows past the last query repeat it, and are never stored.
INLINE uint query_of(const Context* cx, uint row) { return min(row, cx->arg.queries - 1); }

// A mask that is the same for every query leaves this loop.
INLINE void mask(const Context* cx, Run (*scores)[kKeyRuns], int run, uint4 at, int lanes) {
  NO_UNROLL for (int i = 0; i < STRIP; ++i) {
    const uint4 here = (uint4)(at.x, query_of(cx, at.y + i), at.z, 0);
    const float16 score = masked(cx, here, lanes, scores[i][run].all);
    scores[i][run].all = KEEP(float, 16, score, lanes, -INFINITY);
  }
}

INLINE void attend(const Context* cx, Strip* my, const Stage* stage, uint head, uint first, uint k0,
                   int keys) {
  const int runs = CEIL_DIV(keys, 16), whole = keys / 16;
  Run scores[STRIP][kKeyRuns];
  for (int r = 0; r < runs; ++r) {
    float16 sums[STRIP];
    REPEAT(i, STRIP) sums[i] = 0;
    multiply(sums, (const float*)my->q, kRuns, stage->keys[r], DEPTH);
    REPEAT(i, STRIP) scores[i][r].all = sums[i];
  }
  for (int r = 0; r < whole; ++r) mask(cx, scores, r, (uint4)(head, first, k0 + r * 16, 0), 16);
  if (whole < runs) mask(cx, scores, whole, (uint4)(head, first, k0 + whole * 16, 0), keys % 16);

  Run base = {(float16)0}, fall = {(float16)0};  // A lane for each row.
  NO_UNROLL for (int i = 0; i < STRIP; ++i) {
    float16 top = my->top[i];
    for (int r = 0; r < runs; ++r) top = LARGER(top, scores[i][r].all);
    const float most = largest(top);
    base.lane[i] = most == -INFINITY ? 0 : most;
    fall.lane[i] = my->top[i] - base.lane[i];
    my->top[i] = most;
  }
  const Run decay = {weight(cx, 0, 16, fall.all)};
  NO_UNROLL for (int i = 0; i < STRIP; ++i) {
    float16 total = my->total[i] * decay.lane[i];
    for (int r = 0; r < runs; ++r) {
      total += scores[i][r].all = weight(cx, 0, 16, scores[i][r].all - base.lane[i]);
    }
    my->total[i] = total;
  }

  for (int r = 0; r < kValueRuns; ++r) {
    float16 sums[STRIP];
    REPEAT(i, STRIP) sums[i] = my->out[i][r] * decay.lane[i];
    multiply(sums, (const float*)scores, kKeyRuns, stage->values[r], keys);
    REPEAT(i, STRIP) my->out[i][r] = sums[i];
  }
}

KERNEL attention_cpu(KERNEL_PARAMETERS) {
  ENTER(cx);
  Stage stage;
  Strip strips[MAX_QUERIES / STRIP];
  FOR_UNITS(unit, cx->arg.units) {
    uint head = unit;
    const uint first = take_digit(&head, cx->arg.query_blocks) * cx->arg.block_queries;
    const int rows = min(cx->arg.block_queries, cx->arg.queries - first);
    for (int row = 0; row < CEIL_DIV(rows, STRIP) * STRIP; ++row) {
      Strip* const my = &strips[row / STRIP];
      const int i = row % STRIP;
      for (int r = 0; r < kRuns; ++r) {
        const uint4 at = (uint4)(head, query_of(cx, first + row), r * 16, 0);
        my->q[i][r].all = load_q(cx, at, lanes_in(r, DEPTH));
      }
      for (int r = 0; r < kValueRuns; ++r) my->out[i][r] = 0;
      my->total[i] = 0;
      my->top[i] = -INFINITY;
    }

    for (uint k0 = 0; k0 < cx->arg.keys; k0 += KEYS) {
      const int keys = min((uint)KEYS, cx->arg.keys - k0);
      fill(cx, &stage, head, k0, keys);
      for (int row = 0; row < rows; row += STRIP) {
        attend(cx, &strips[row / STRIP], &stage, head, first + row, k0, keys);
      }
    }

    for (int row = 0; row < rows; ++row) {
      const Strip* const my = &strips[row / STRIP];
      const float total = sum_of(my->total[row % STRIP]), scale = 1 / total;
      for (int r = 0; r < kValueRuns; ++r) {
        const uint4 at = (uint4)(head, first + row, r * 16, 0);
        const int lanes = lanes_in(r, VALUE_DEPTH);
        const float16 run = ZERO_FOR_NAN && !(total > 0) ? 0 : my->out[row % STRIP][r] * scale;
        finish(cx, at, lanes, fetch(cx, at, lanes), run);
      }
    }
  }
}
