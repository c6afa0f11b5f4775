// Attention with an online softmax: the scores exist only in registers, four keys at a time.
//
// A work-item owns WIDTH queries of one head, one in each lane, with their running maximum, sum and
// result. Its work-group stages KEYS keys and values at a time in local memory, from where each
// element serves every query at once. When a block raises the maximum, all so far is scaled down.
//
// The host defines WIDTH, KEYS, DEPTH, VALUE_DEPTH and ZERO_FOR_NAN; load_q, load_k, load_v and the
// epilogue over (head, row, depth) with RUN lanes; `masked`, which finishes scores, over (head,
// query, key) with WIDTH lanes along the queries; and the arguments units, query_blocks, queries
// and keys.

typedef VEC(float, WIDTH) Vector;
typedef LANES(float, WIDTH) Column;  // One element of depth, for each query.
typedef LANES(float, RUN) Run;

// A GPU keeps a query in registers only if every index is a constant. A CPU keeps it in L1.
#if GROUP_SIZE > 1
#define FOR_DEPTH REPEAT
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#else
#define FOR_DEPTH(d, count) _Pragma("unroll 2") for (int d = 0; d < (count); ++d)
#define SYNC()
#endif

// Rows past the last key are zero, so that a weight of zero can meet nothing but zero.
#define STAGE(rows, depth, load)                                                     \
  for (uint slot = get_local_id(0); slot < KEYS * depth / RUN; slot += GROUP_SIZE) { \
    const uint row = slot / (depth / RUN), d = slot % (depth / RUN) * RUN;           \
    VEC(float, RUN) run = 0;                                                         \
    if (k0 + row < cx->arg.keys) run = load(cx, (uint4)(head, k0 + row, d, 0), RUN); \
    *(local VEC(float, RUN)*)&rows[row][d] = run;                                    \
  }

KERNEL attention(KERNEL_PARAMETERS) {
  ENTER(cx);
  local float keys[KEYS][DEPTH] __attribute__((aligned(64)));
  local float values[KEYS][VALUE_DEPTH] __attribute__((aligned(64)));
  FOR_GROUP_UNITS(unit, cx->arg.units) {
    uint head = unit;
    const uint wanted =
        (take_digit(&head, cx->arg.query_blocks) * GROUP_SIZE + get_local_id(0)) * WIDTH;
    // A work-item past the last query repeats it, since it must still stage and meet the barriers.
    const uint first = min(wanted, cx->arg.queries - 1);
    const int lanes = WIDTH == 1 ? 1 : min((uint)WIDTH, cx->arg.queries - first);

    Column q[DEPTH], out[VALUE_DEPTH];
    FOR_DEPTH(d, DEPTH) q[d].all = 0;
    FOR_DEPTH(d, VALUE_DEPTH) out[d].all = 0;
    for (int l = 0; l < lanes; ++l) {
      Run runs[DEPTH / RUN];
      FOR_DEPTH(r, DEPTH / RUN) runs[r].all = load_q(cx, (uint4)(head, first + l, r * RUN, 0), RUN);
      FOR_DEPTH(d, DEPTH) q[d].lane[WIDTH == 1 ? 0 : l] = runs[d / RUN].lane[d % RUN];
    }

    Vector top = -INFINITY, total = 0;
    for (uint k0 = 0; k0 < cx->arg.keys; k0 += KEYS) {
      SYNC();
      STAGE(keys, DEPTH, load_k);
      STAGE(values, VALUE_DEPTH, load_v);
      SYNC();
      NO_UNROLL for (int j = 0; j < KEYS && k0 + j < cx->arg.keys; j += 4) {
        Vector score[4] = {(Vector)0, (Vector)0, (Vector)0, (Vector)0};
        FOR_DEPTH(d, DEPTH) {
          score[0] += q[d].all * keys[j][d];
          score[1] += q[d].all * keys[j + 1][d];
          score[2] += q[d].all * keys[j + 2][d];
          score[3] += q[d].all * keys[j + 3][d];
        }
        Vector new_top = top;
        REPEAT(b, 4) {
          const uint key = k0 + j + b;
          score[b] = key < cx->arg.keys ? masked(cx, (uint4)(head, first, key, 0), lanes, score[b])
                                        : (Vector)(-INFINITY);
          new_top = score[b] > new_top ? score[b] : new_top;
        }
        const Vector base = new_top == -INFINITY ? 0 : new_top, decay = exp(top - base);
        top = new_top;
        total *= decay;
        REPEAT(b, 4) total += score[b] = exp(score[b] - base);
        FOR_DEPTH(d, VALUE_DEPTH) {
          out[d].all = out[d].all * decay + score[0] * values[j][d] + score[1] * values[j + 1][d] +
                       score[2] * values[j + 2][d] + score[3] * values[j + 3][d];
        }
      }
    }

    const Vector scale = 1 / total;
    FOR_DEPTH(d, VALUE_DEPTH) {
      out[d].all *= scale;
      if (ZERO_FOR_NAN) out[d].all = total > 0 ? out[d].all : 0;
    }
    for (int l = 0; l < lanes && wanted == first; ++l) {
      FOR_DEPTH(r, VALUE_DEPTH / RUN) {
        const uint4 at = (uint4)(head, first + l, r * RUN, 0);
        Run run;
        REPEAT(i, RUN) run.lane[i] = out[r * RUN + i].lane[WIDTH == 1 ? 0 : l];
        finish(cx, at, RUN, fetch(cx, at, RUN), run.all);
      }
    }
  }
}
