// Attention for any GPU, with an online softmax: the scores exist only in registers, four keys at a
// time.
//
// A work-item owns one query of one head, with its running maximum, sum and result. Its work-group
// stages KEYS keys and values at a time in local memory, from where each element serves every query
// at once. When a block raises the maximum, all so far is scaled down.
//
// The host defines KEYS, DEPTH, VALUE_DEPTH and ZERO_FOR_NAN; load_q, load_k, load_v and the
// epilogue over (head, row, depth) with RUN lanes; `masked`, which finishes a score, over (head,
// query, key); and the arguments query_blocks, queries and keys.

typedef LANES(float, RUN) Run;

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
  uint head = get_group_id(0);
  const uint wanted = take_digit(&head, cx->arg.query_blocks) * GROUP_SIZE + get_local_id(0);
  // A work-item past the last query repeats it, since it must still stage and meet the barriers.
  const uint query = min(wanted, cx->arg.queries - 1);

  Run runs[DEPTH / RUN];
  float q[DEPTH], out[VALUE_DEPTH];
  REPEAT(r, DEPTH / RUN) runs[r].all = load_q(cx, (uint4)(head, query, r * RUN, 0), RUN);
  REPEAT(d, DEPTH) q[d] = runs[d / RUN].lane[d % RUN];
  REPEAT(d, VALUE_DEPTH) out[d] = 0;

  float top = -INFINITY, total = 0;
  uint k0 = 0;
  do {  // With a path around the barriers, PoCL takes the branches after them to be uniform.
    barrier(CLK_LOCAL_MEM_FENCE);
    STAGE(keys, DEPTH, load_k);
    STAGE(values, VALUE_DEPTH, load_v);
    barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (int j = 0; j < KEYS && k0 + j < cx->arg.keys; j += 4) {
      float score[4] = {0};
      REPEAT(d, DEPTH) {
        score[0] += q[d] * keys[j][d];
        score[1] += q[d] * keys[j + 1][d];
        score[2] += q[d] * keys[j + 2][d];
        score[3] += q[d] * keys[j + 3][d];
      }
      float new_top = top;
      REPEAT(b, 4) {
        const uint key = k0 + j + b;
        score[b] =
            key < cx->arg.keys ? masked(cx, (uint4)(head, query, key, 0), 1, score[b]) : -INFINITY;
        new_top = score[b] > new_top ? score[b] : new_top;
      }
      const float base = new_top == -INFINITY ? 0 : new_top, decay = exp(top - base);
      top = new_top;
      total *= decay;
      REPEAT(b, 4) total += score[b] = exp(score[b] - base);
      REPEAT(d, VALUE_DEPTH) {
        out[d] = out[d] * decay + score[0] * values[j][d] + score[1] * values[j + 1][d] +
                 score[2] * values[j + 2][d] + score[3] * values[j + 3][d];
      }
    }
  } while ((k0 += KEYS) < cx->arg.keys);

  const float scale = 1 / total;
  REPEAT(d, VALUE_DEPTH) out[d] = ZERO_FOR_NAN && !(total > 0) ? 0 : out[d] * scale;
  REPEAT(r, VALUE_DEPTH / RUN) {
    const uint4 at = (uint4)(head, query, r * RUN, 0);
    Run run;
    REPEAT(i, RUN) run.lane[i] = out[r * RUN + i];
    if (wanted == query) finish(cx, at, RUN, fetch(cx, at, RUN), run.all);
  }
}
