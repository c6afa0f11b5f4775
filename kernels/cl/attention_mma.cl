// Attention on NVIDIA's tensor cores, with an online softmax. Factors are F16 with HALF, and else
// F32, as one TF32 product or with SPLIT as three. Sums are F32.
//
// A warp owns 16 queries of one head. Their elements, scores and results stay in its registers,
// where four lanes, a quad, share two rows that are eight apart. The work-group stages KEYS keys
// and values in local memory while it multiplies the last KEYS.
//
// A sum does not mind the order of its terms, so depths and keys are dealt to the tensor cores in
// whichever order gives each lane a run of neighbours to load.
//
// The host includes tensor_cores.cl, and defines HALF, SPLIT, KEYS, DEPTH, VALUE_DEPTH, KEY_PITCH,
// VALUE_PITCH and ZERO_FOR_NAN; over (head, row, depth), load_q with RUN lanes, which fill 16
// bytes, and the epilogue with 4; for k and v the same loaders, or with PLAIN their data and offset
// functions; `masked`, which finishes scores, over (head, query, key) with 4 lanes; and the
// arguments query_blocks, queries and keys.

enum {
  kChunks = CEIL_DIV(DEPTH, 4 * RUN),  // Of depth: a run for each lane of a quad.
  kSlabs = CEIL_DIV(VALUE_DEPTH, 16),  // Of the result's columns: two tiles each.
  kTiles = KEYS / 8,                   // Of scores.
  kKeyRuns = kChunks * 4,
  kValueRuns = kSlabs * 16 / RUN,
};

// Pitches count runs. With SPLIT, a Stage of high parts is followed by one of low parts.
typedef struct {
  uint4 keys[KEYS][KEY_PITCH];
  uint4 values[KEYS][VALUE_PITCH];
} Stage;

// A lane's part of 16 x 8 sums: two neighbours in its upper row, then two in its lower.
typedef float Tile[4];

INLINE float2 pair_of(const Tile tile, int row) {
  return (float2)(tile[2 * row], tile[2 * row + 1]);
}

typedef struct {
  uint4 q[2][kChunks];
  Tile out[2 * kSlabs];
  float top[2];
  float total[2];  // Of this lane's keys alone.
} Queries;

INLINE uint quad_index(void) { return get_local_id(0) % 32 / 4; }
INLINE uint place_in_quad(void) { return get_local_id(0) % 4; }

// The value of the lane whose number differs from this one's by these bits.
INLINE float exchange(float value, uint bits) {
  PTX("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(bits));
  return value;
}

// For x <= 0. Its error grows with -x, but never as fast as the result shrinks.
INLINE float decay_by(float x) {
  x *= M_LOG2E_F;
  __asm__("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// What differs by type. `score` gives q @ transpose(keys). `weigh` adds weights @ values to the
// results, once they have decayed. `run_of` gives four neighbouring results and their first column.

#if HALF
INLINE uint two_halves(float first, float second) {
  uint word;
  __asm__("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
  return word;
}

INLINE uint4 to_words(float8 x) {
  return (uint4)(two_halves(x.s0, x.s1), two_halves(x.s2, x.s3), two_halves(x.s4, x.s5),
                 two_halves(x.s6, x.s7));
}

INLINE void score(Tile* scores, const Queries* my, local const Stage* stage) {
  REPEAT(n, kTiles * 4) scores[n / 4][n % 4] = 0;
  REPEAT(n, kChunks * kTiles) {
    const int chunk = n / kTiles, tile = n % kTiles;
    const uint4 upper = my->q[0][chunk], lower = my->q[1][chunk];
    const uint4 k = stage->keys[tile * 8 + quad_index()][chunk * 4 + place_in_quad()];
    const uint a[] = {upper.x, lower.x, upper.y, lower.y, upper.z, lower.z, upper.w, lower.w};
    const uint b[] = {k.x, k.y, k.z, k.w};
    MMA_F16(scores[tile], a, b);
    MMA_F16(scores[tile], a + 4, b + 2);
  }
}

INLINE void weigh(Queries* my, Tile* weights, const float* decay, local const Stage* stage) {
  const uint lane = get_local_id(0) % 32;
  REPEAT(n, kSlabs * 8) my->out[n / 4][n % 4] *= decay[n % 4 / 2];
  REPEAT(n, kTiles / 2 * kSlabs) {
    const int tile = n / kSlabs * 2, slab = n % kSlabs;
    const float *const left = weights[tile], *const right = weights[tile + 1];
    const uint a[] = {two_halves(left[0], left[1]), two_halves(left[2], left[3]),
                      two_halves(right[0], right[1]), two_halves(right[2], right[3])};
    uint b[4];
    load_blocks(b, shared_address(&stage->values[tile * 8 + lane % 16][slab * 2 + lane / 16]),
                true);
    MMA_F16(my->out[2 * slab], a, b);
    MMA_F16(my->out[2 * slab + 1], a, b + 2);
  }
}

// Neighbouring lanes trade a pair, so that one has four columns of each tile.
INLINE float4 run_of(float2 left, float2 right, uint* column) {
  const bool odd = place_in_quad() % 2;
  const float2 given = odd ? left : right;
  const float2 got = (float2)(exchange(given.x, 1), exchange(given.y, 1));
  *column = odd * 8 + place_in_quad() / 2 * 4;
  return odd ? (float4)(got, right) : (float4)(left, got);
}
#else
INLINE uint4 to_words(float4 x) { return as_uint4(x); }

// The words of a run's high parts, and of its low ones.
typedef struct {
  uint4 high;
  uint4 low;
} Parts;

INLINE Parts parts_of(uint4 run) {
  if (!SPLIT) return (Parts){run, run};
  const float4 x = as_float4(run);
  const Split s[] = {split(x.x), split(x.y), split(x.z), split(x.w)};
  return (Parts){as_uint4((float4)(s[0].high, s[1].high, s[2].high, s[3].high)),
                 as_uint4((float4)(s[0].low, s[1].low, s[2].low, s[3].low))};
}

// The small products have sums of their own, so that they are not cut off at the large one's end.
typedef struct {
  Tile large;
  Tile small;
} Sums;

INLINE void multiply(Sums* sums, uint4 left, uint2 right_high, uint2 right_low) {
  const Parts a = parts_of(left);
  const uint a_high[] = {a.high.x, a.high.y, a.high.z, a.high.w};
  const uint a_low[] = {a.low.x, a.low.y, a.low.z, a.low.w};
  const uint b_high[] = {right_high.x, right_high.y}, b_low[] = {right_low.x, right_low.y};
  if (SPLIT) MMA_TF32(sums->small, a_low, b_high);
  MMA_TF32(sums->large, a_high, b_high);
  if (SPLIT) MMA_TF32(sums->small, a_high, b_low);
}

INLINE float sum_of(const Sums* sums, int i) {
  return SPLIT ? kSplitScale * (sums->large[i] + sums->small[i]) : sums->large[i];
}

INLINE void score(Tile* scores, const Queries* my, local const Stage* stage) {
  Sums sums[kTiles] = {0};
  REPEAT(n, kChunks * kTiles) {
    const int chunk = n / kTiles, tile = n % kTiles;
    const uint key = tile * 8 + quad_index(), run = chunk * 4 + place_in_quad();
    const uint4 high = stage->keys[key][run], low = stage[SPLIT].keys[key][run];
    const uint4 upper = my->q[0][chunk], lower = my->q[1][chunk];
    multiply(&sums[tile], (uint4)(upper.x, lower.x, upper.y, lower.y), high.xy, low.xy);
    multiply(&sums[tile], (uint4)(upper.z, lower.z, upper.w, lower.w), high.zw, low.zw);
  }
  REPEAT(n, kTiles * 4) scores[n / 4][n % 4] = sum_of(&sums[n / 4], n % 4);
}

// Two neighbouring columns of one value, and the same of the next.
INLINE uint4 square_of(local const Stage* stage, uint key, uint pair) {
  return (uint4)(((local const uint2*)stage->values[key])[pair],
                 ((local const uint2*)stage->values[key + 1])[pair]);
}

INLINE void add_decayed(Tile out, const float* decay, const Sums* sums) {
  REPEAT(i, 4) out[i] = out[i] * decay[i / 2] + sum_of(sums, i);
}

// A slab's first tile has its even columns, and its second the odd ones.
INLINE void weigh(Queries* my, Tile* weights, const float* decay, local const Stage* stage) {
  REPEAT(slab, kSlabs) {
    Sums even = {0}, odd = {0};
    REPEAT(tile, kTiles) {
      const uint key = tile * 8 + place_in_quad() * 2, pair = slab * 8 + quad_index();
      const uint4 high = square_of(stage, key, pair), low = square_of(stage + SPLIT, key, pair);
      const float* const w = weights[tile];
      const uint4 a = as_uint4((float4)(w[0], w[2], w[1], w[3]));
      multiply(&even, a, high.even, low.even);
      multiply(&odd, a, high.odd, low.odd);
    }
    add_decayed(my->out[2 * slab], decay, &even);
    add_decayed(my->out[2 * slab + 1], decay, &odd);
  }
}

INLINE float4 run_of(float2 even, float2 odd, uint* column) {
  *column = place_in_quad() * 4;
  return (float4)(even.x, odd.x, even.y, odd.y);
}
#endif

// Runs the body for each `run` of each `row` of a stage that this work-item fills.
#define FOR_MY_RUNS(runs, body)                              \
  REPEAT(pass, CEIL_DIV(KEYS*(runs), GROUP_SIZE)) {          \
    const uint slot = pass * GROUP_SIZE + get_local_id(0);   \
    const uint row = slot / (runs), run = slot % (runs);     \
    if (KEYS * (runs) % GROUP_SIZE == 0 || row < KEYS) body; \
  }

// What lies past the last key or the depth is zero, so that a weight of zero meets only zeros.
#if PLAIN
#define PUT(to, x, at, valid)                                                                \
  copy_16_bytes(shared_address(to),                                                          \
                x##_data(cx) + (valid ? (size_t)x##_offset(cx, at) * (16 / RUN) : 0), valid, \
                false)
#else
#define PUT(to, x, at, valid) *(to) = valid ? to_words(load_##x(cx, at, RUN)) : 0
#endif

// In each 16 rows, the two pairs that one lane will score hold four neighbouring keys.
INLINE uint4 source_of(uint head, uint k0, uint row, uint run) {
  return (uint4)(head, k0 + ((row & ~14) | (row << 1 & 12) | (row >> 2 & 2)), run * RUN, 0);
}

INLINE void fill(const Context* cx, local Stage* stage, uint head, uint k0) {
  FOR_MY_RUNS(kKeyRuns, {
    const uint4 at = source_of(head, k0, row, run);
    PUT(&stage->keys[row][run], k, at, at.y < cx->arg.keys && at.z < DEPTH);
  });
  FOR_MY_RUNS(kValueRuns, {
    const uint4 at = source_of(head, k0, row, run);
    PUT(&stage->values[row][run], v, at, at.y < cx->arg.keys && at.z < VALUE_DEPTH);
  });
}

#if SPLIT
// Here each number is split once, and not by every warp. The low parts go to the next Stage.
INLINE void split_run(local uint4* run) {
  const Parts parts = parts_of(*run);
  run[0] = parts.high;
  run[sizeof(Stage) / 16] = parts.low;
}

INLINE void complete(local Stage* stage) {
  FOR_MY_RUNS(kKeyRuns, split_run(&stage->keys[row][run]));
  FOR_MY_RUNS(kValueRuns, split_run(&stage->values[row][run]));
}
#else
INLINE void complete(local Stage* stage) {}
#endif

// Rows past the last query repeat it, and are never stored.
INLINE uint query_of(const Context* cx, uint first, int row) {
  return min(first + row * 8 + quad_index(), cx->arg.queries - 1);
}

// Takes in a stage, whose scores start at `origin`. Unless it is `full`, some of its keys are none.
INLINE void attend(const Context* cx, Queries* my, local const Stage* stage, uint4 origin,
                   bool full) {
  Tile scores[kTiles];
  float decay[2];
  score(scores, my, stage);
  REPEAT(row, 2) {
    float top = my->top[row];
    REPEAT(pair, kTiles / 2) {
      float *const left = scores[2 * pair], *const right = scores[2 * pair + 1];
      const uint key = origin.z + pair * 16 + place_in_quad() * 4;
      const int lanes = full ? 4 : min(4, (int)(cx->arg.keys - key));
      float4 run = (float4)(pair_of(left, row), pair_of(right, row));
      if (lanes > 0)
        run = masked(cx, (uint4)(origin.x, query_of(cx, origin.y, row), key, 0), lanes, run);
      run = KEEP(float, 4, run, lanes, -INFINITY);
      left[2 * row] = run.x, left[2 * row + 1] = run.y;
      right[2 * row] = run.z, right[2 * row + 1] = run.w;
      top = fmax(top, fmax(fmax(run.x, run.y), fmax(run.z, run.w)));
    }
    top = fmax(top, exchange(top, 1));
    top = fmax(top, exchange(top, 2));
    const float base = top == -INFINITY ? 0 : top;
    decay[row] = decay_by(my->top[row] - base);
    float total = my->total[row] * decay[row];
    REPEAT(n, 2 * kTiles) {
      float* const x = &scores[n / 2][2 * row + n % 2];
      total += * x = decay_by(*x - base);
    }
    my->top[row] = top;
    my->total[row] = total;
  }
  weigh(my, scores, decay, stage);
}

INLINE void store_row(const Context* cx, const Queries* my, uint head, uint first, int row) {
  float total = my->total[row];
  total += exchange(total, 1);
  total += exchange(total, 2);
  const float scale = 1 / total;
  REPEAT(slab, kSlabs) {
    const float2 left = pair_of(my->out[2 * slab], row),
                 right = pair_of(my->out[2 * slab + 1], row);
    uint column;
    float4 run = scale * run_of(left, right, &column);
    if (ZERO_FOR_NAN && !(total > 0)) run = 0;
    const uint4 at = (uint4)(head, first + row * 8 + quad_index(), slab * 16 + column, 0);
    if (at.y < cx->arg.queries && at.z < VALUE_DEPTH) finish(cx, at, 4, fetch(cx, at, 4), run);
  }
}

KERNEL attention_mma(KERNEL_PARAMETERS) {
  ENTER(cx);
  local Stage stages[2][1 + SPLIT];
  uint head = get_group_id(0);
  const uint block = take_digit(&head, cx->arg.query_blocks);
  const uint first = (block * (GROUP_SIZE / 32) + warp_index()) * 16;
  fill(cx, stages[0], head, 0);

  Queries my;
  REPEAT(n, 2 * kChunks) {
    const int row = n / kChunks, chunk = n % kChunks;
    const uint4 at =
        (uint4)(head, query_of(cx, first, row), (chunk * 4 + place_in_quad()) * RUN, 0);
    my.q[row][chunk] = at.z < DEPTH ? to_words(load_q(cx, at, RUN)) : 0;
  }
  REPEAT(n, kSlabs * 8) my.out[n / 4][n % 4] = 0;
  REPEAT(row, 2) my.top[row] = -INFINITY, my.total[row] = 0;

  NO_UNROLL for (uint k0 = 0, turn = 0; k0 < cx->arg.keys; k0 += KEYS, turn ^= 1) {
    await_copies();
    complete(stages[turn]);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (k0 + KEYS < cx->arg.keys) fill(cx, stages[turn ^ 1], head, k0 + KEYS);
    if (first >= cx->arg.queries) continue;  // This warp only helps to stage.
    if (k0 + KEYS <= cx->arg.keys) {
      attend(cx, &my, stages[turn], (uint4)(head, first, k0, 0), true);
    } else {
      attend(cx, &my, stages[turn], (uint4)(head, first, k0, 0), false);
    }
  }
  REPEAT(row, 2) store_row(cx, &my, head, first, row);
}
