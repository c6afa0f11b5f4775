// The matrix main loop for Hopper's tensor cores.
//
// One work-group stays on each multiprocessor and takes TILE_M x TILE_N tiles in turn. Its last
// warpgroup, the producer, fills a ring of STAGES slices of 128 bytes of k: by tensor copies, or
// with GATHER by 16-byte copies from the windows of an image. The first two, the consumers, each
// multiply half of a tile's rows. With TAKE_TURNS each takes every other tile whole instead, and
// stores it while the other multiplies.
//
// With SPLIT the operands are F32, and B comes as two planes of n rows, from split_planes.cl. With
// TAPS above 1, a slice of A serves that many neighbouring taps of a convolution, each one row
// further on and with a plane of B of its own.
//
// The host includes hopper.cl, tiles.cl and copy_rows.cl. It defines those names, B_ALONG_K,
// PRODUCER_REGISTERS, CONSUMER_REGISTERS, each operand's data and offset function, and `maps`.

enum {
  kBoxBytes = 64 * ROW_BYTES,
  kBytesA = kOwnRows * kRowStep * ROW_BYTES,
  kPlaneBytes = TILE_N * ROW_BYTES,
  kStageBytes = kBytesA + (SPLIT ? 2 : TAPS) * kPlaneBytes,
  kSteps = ROW_BYTES / 32,
  kWarpgroup = 128,
  kConsumerWarps = 8,
  kOnesBytes = 8 * ROW_BYTES,  // A product with 8 columns of ones sums the rows of A.
};

INLINE global const uchar* b_map(const Context* cx) { return maps(cx); }
INLINE global const uchar* a_map(const Context* cx) { return maps(cx) + 128; }

// A place in the ring. Each stage has two gates: one opens when it is full, one when it is free.
typedef struct {
  uint stages;
  uint gates;
  uint stage;
  uint parity;
} Cursor;

INLINE uint stage_of(Cursor c) { return c.stages + c.stage * kStageBytes; }
INLINE uint ones_of(Cursor c) { return c.stages + STAGES * kStageBytes; }
INLINE uint full_gate(Cursor c) { return c.gates + c.stage * 16; }
INLINE uint free_gate(Cursor c) { return c.gates + c.stage * 16 + 8; }

INLINE void advance(Cursor* c) {
  if (++c->stage == STAGES) c->stage = 0, c->parity ^= 1;
}

INLINE void release(Cursor c) {
  if (get_local_id(0) % 32 == 0) gate_arrive(free_gate(c));
}

// `tile` starts as the work-group's first.
#define FOR_TILES(tile)                                     \
  for (uint index = get_group_id(0); index < cx->arg.tiles; \
       tile = locate_tile(cx, index += get_num_groups(0)))

// Starts the tensor copies of one slice. One work-item calls it.
INLINE void copy_slice(const Context* cx, Cursor cursor, uint4 tile, uint k0) {
  const uint4 matrix = (uint4)(tile.x, 0, 0, 0);
  const uint to = stage_of(cursor) + kBytesA, gate = full_gate(cursor);
  gate_expect(gate, GATHER ? kStageBytes - kBytesA : kStageBytes);
#if !GATHER
  global const Element* const a = (global const Element*)a_data(cx) + a_offset(cx, matrix);
  copy_box(stage_of(cursor), a_map(cx), a, tile.y, k0, gate);
#endif
  global const Element* const b = (global const Element*)b_data(cx) + b_offset(cx, matrix);
#if TAPS > 1
  const uint channels = cx->arg.channels.size, line = divide(k0, cx->arg.channels);
  REPEAT(tap, TAPS) {
    const uint k = k0 + (line * (TAPS - 1) + tap) * channels;
    copy_box(to + tap * kPlaneBytes, b_map(cx), b, tile.z, k, gate);
  }
#else
  if (B_ALONG_K) {
    copy_box(to, b_map(cx), b, tile.z, k0, gate);
    if (SPLIT) copy_box(to + kPlaneBytes, b_map(cx), b, cx->arg.n + tile.z, k0, gate);
  } else {
    REPEAT(box, TILE_N / 64) {
      const uint column = tile.z + box * 64;  // Past the last, any will do: none is stored.
      copy_box(to + box * kBoxBytes, b_map(cx), b, k0, column < cx->arg.n ? column : 0, gate);
    }
  }
#endif
}

// Starting a slice's tensor copies takes longer than multiplying a small one, so the first
// work-item of each warp starts those of every fourth stage.
INLINE void produce(const Context* cx, Cursor cursor, uint4 tile, uint item) {
  if (!GATHER && item % 32 != 0) return;
  FOR_TILES(tile) {
    OwnRows rows;
    if (GATHER) locate_own_rows(cx, &rows, tile, item);
    NO_UNROLL for (uint k0 = first_k(cx, tile); k0 < end_k(cx, tile); k0 += kDepth) {
      const bool mine = item == cursor.stage % 4 * 32;
      if (GATHER || mine) gate_wait_or_trap(free_gate(cursor), cursor.parity ^ 1);
      if (mine) copy_slice(cx, cursor, tile, k0);
      if (GATHER) {
        copy_own_rows(cx, &rows, stage_of(cursor), k0, item);
        gate_arrive_after_copies(full_gate(cursor));
      }
      advance(&cursor);
    }
  }
  // It stays until the last slice has been taken, in case a consumer is stuck.
  const Cursor last = {0, cursor.gates, (cursor.stage + STAGES - 1) % STAGES};
  gate_wait_or_trap(free_gate(last), cursor.parity ^ (cursor.stage == 0));
}

// A consumer waits for its turn at the tensor cores, which the other passes once it has started its
// last products. With TAKE_TURNS that also keeps it from a gate that is a whole lap ahead.
INLINE void await_turn(uint consumer) { sync_named(1 + consumer, 2 * kWarpgroup); }
INLINE void pass_turn(uint consumer) { arrive_named(2 - consumer, 2 * kWarpgroup); }

#if SPLIT
// A warp's 16 rows of a slice of A, split, as the tensor cores take them from registers.
typedef struct {
  uint high[kSteps][4];
  uint low[kSteps][4];
} SplitRows;

INLINE void split_rows(SplitRows* rows, Cursor cursor) {
  const uint item = get_local_id(0), row = item / 32 * 16 + item % 16;
  gate_wait(full_gate(cursor), cursor.parity);
  REPEAT(step, kSteps) {
    load_blocks(rows->high[step], stage_of(cursor) + swizzled(row, step * 2 + item / 16 % 2),
                false);
  }
  REPEAT(i, kSteps * 4) {
    const Split parts = split(as_float(rows->high[i / 4][i % 4]));
    rows->high[i / 4][i % 4] = as_uint(parts.high);
    rows->low[i / 4][i % 4] =
        SHORT_TERMS ? pair_of_bf16(parts.low, parts.high) : as_uint(parts.low);
  }
}

// The tensor cores truncate, so each slice's total joins the rest by an ordinary addition. The
// consumers take turns slice by slice, so that one adds while the other multiplies. Unless this
// slice is the last, it splits the next.
//
// A product so large that its small terms overflow too must keep the sign of its main term. So
// short terms follow theirs, and full ones, which would lose too much there, are summed in `small`.
INLINE void multiply_slice(float* sums, float* small, Cursor* cursor, const SplitRows* rows,
                           SplitRows* next, bool last, uint consumer) {
  const uint high_b = stage_of(*cursor) + kBytesA, low_b = high_b + kPlaneBytes;
  float slice[TILE_N / 2];
  await_turn(consumer);
  REPEAT(step, kSteps) {
    WGMMA_BEGIN();
    WGMMA_TF32(slice, rows->high[step], describe_tile(high_b, step * 32), step > 0);
    if (SHORT_TERMS) {
      WGMMA_BEGIN();
      WGMMA_BF16(slice, rows->low[step], describe_tile(low_b, step * 32), true);
    } else {
      WGMMA_TF32(small, rows->low[step], describe_tile(high_b, step * 32), true);
      WGMMA_TF32(small, rows->high[step], describe_tile(low_b, step * 32), true);
    }
  }
  WGMMA_COMMIT();
  pass_turn(consumer);
  const Cursor previous = *cursor;
  advance(cursor);
  if (!last) split_rows(next, *cursor);
  WGMMA_AWAIT_ALL_BUT(0);
  WGMMA_RECEIVE(TILE_N, slice);
  if (!SHORT_TERMS) WGMMA_RECEIVE(TILE_N, small);
  release(previous);
  REPEAT(i, TILE_N / 2) sums[i] = fma(slice[i], (float)kSplitScale, sums[i]);
}

INLINE void multiply(Sums* all, Cursor* cursor, uint slices, uint consumer) {
  float* const sums = all->of[0];
  float small[TILE_N / 2] = {0};
  SplitRows even, odd;
  split_rows(&even, *cursor);
  NO_UNROLL for (;; slices -= 2) {
    multiply_slice(sums, small, cursor, &even, &odd, slices == 1, consumer);
    if (slices == 1) break;
    multiply_slice(sums, small, cursor, &odd, &even, slices == 2, consumer);
    if (slices == 2) break;
  }
  if (SHORT_TERMS) return;
  REPEAT(i, TILE_N / 2) {
    if (!isinf(sums[i]) || isnan(small[i])) sums[i] = fma(small[i], (float)kSplitScale, sums[i]);
  }
}
#else
INLINE void multiply(Sums* sums, Cursor* cursor, uint slices, uint consumer) {
  const uint first_box = TAKE_TURNS ? 0 : consumer * BLOCKS;
  Cursor previous = *cursor;
  uint done = 0;
  NO_UNROLL do {  // A path around the loop would make the assembler serialise the products.
    const uint a = stage_of(*cursor) + first_box * kBoxBytes, b = stage_of(*cursor) + kBytesA;
    gate_wait(full_gate(*cursor), cursor->parity);
    if (GATHER) fence_async();
    WGMMA_BEGIN();
    REPEAT(i, TAPS * kSteps * BLOCKS) {
      const int tap = i / BLOCKS / kSteps, step = i / BLOCKS % kSteps, block = i % BLOCKS;
      const ulong left = describe_tile(a, block * kBoxBytes + tap * ROW_BYTES + step * 32);
      const ulong right =
          describe_tile(b, tap * kPlaneBytes + step * (B_ALONG_K ? 32 : 16 * ROW_BYTES));
      WGMMA(TILE_N, sums->of[block], left, right);
      if (ROW_SUMS) WGMMA(8, sums->of_rows[block], left, describe_tile(ones_of(*cursor), 0));
    }
    WGMMA_COMMIT();
    WGMMA_AWAIT_ALL_BUT(1);
    if (done > 0) release(previous);
    previous = *cursor;
    advance(cursor);
  }
  while (++done < slices);
  if (TAKE_TURNS) pass_turn(consumer);
  WGMMA_AWAIT_ALL_BUT(0);
  REPEAT(block, BLOCKS) {
    WGMMA_RECEIVE(TILE_N, sums->of[block]);
    if (ROW_SUMS) WGMMA_RECEIVE(8, sums->of_rows[block]);
  }
  release(previous);
}
#endif

INLINE void consume(const Context* cx, Cursor cursor, uint4 tile, local Quad* tray, uint warp) {
  const uint consumer = warp / 4;
  const uint first_row = (TAKE_TURNS ? 0 : consumer * TILE_M / 2) + warp % 4 * 16;
  if ((TAKE_TURNS || SPLIT) && consumer == 1) pass_turn(consumer);
  uint turn = 0;
  FOR_TILES(tile) {
    const uint4 origin = tile + (uint4)(0, first_row, 0, 0);
    const uint slices = CEIL_DIV(end_k(cx, tile) - first_k(cx, tile), kDepth);
    if (TAKE_TURNS && turn++ % 2 != consumer) {
      cursor.parity ^= (cursor.stage + slices) / STAGES % 2;
      cursor.stage = (cursor.stage + slices) % STAGES;
      continue;
    }
    Fetched ahead;
    if (FETCH_AHEAD && !SPLIT) fetch_piece(cx, &ahead, origin);
    Sums sums;
    clear(&sums);
    if (TAKE_TURNS) await_turn(consumer);
    multiply(&sums, &cursor, slices, consumer);
    if (FETCH_AHEAD && SPLIT) fetch_piece(cx, &ahead, origin);
    store_sums(cx, tray, &sums, &ahead, origin);
  }
}

KERNEL matrix_hopper(KERNEL_PARAMETERS) {
  TARGET_HOPPER();
  ENTER(cx);
  // A static array may pass the 48 KB that the driver reports. Swizzled tiles align to 1024 bytes.
  local uint ring[(STAGES * kStageBytes + kOnesBytes + 1024) / 4] __attribute__((aligned(128)));
  local Quad trays[kConsumerWarps][kTrayQuads];
  local ulong gates[STAGES * 2];
  const uint item = get_local_id(0), warp = warp_index();
  const uint4 first = locate_tile(cx, get_group_id(0));
  // Through shuffles, or the assembler would work the addresses out again for each slice.
  const Cursor cursor = {from_lane((shared_address(ring) + 1023) & ~1023u, 0),
                         from_lane(shared_address(gates), 0), 0, 0};

  // A warp sets up one gate at a time, so each takes a stage.
  const bool keeper = warp < STAGES && item % 32 == 0;
  if (keeper) {
    const Cursor mine = {cursor.stages, cursor.gates, warp, 0};
    gate_init(full_gate(mine), GATHER ? 1 + kWarpgroup : 1);
    gate_init(free_gate(mine), TAKE_TURNS ? kConsumerWarps / 2 : kConsumerWarps);
  }
  if (ROW_SUMS && item < kOnesBytes / 4) {
    ring[(ones_of(cursor) - shared_address(ring)) / 4 + item] = 0x01010101;
  }
  if (ROW_SUMS || keeper) fence_async();
  if (warp >= kConsumerWarps && item % 32 == 0) {
    if (!GATHER) acquire_map(a_map(cx));
    acquire_map(b_map(cx));
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  if (warp >= kConsumerWarps) {
    SET_REGISTERS("dec", PRODUCER_REGISTERS);
    produce(cx, cursor, first, item - kConsumerWarps * 32);
  } else {
    SET_REGISTERS("inc", CONSUMER_REGISTERS);
    consume(cx, cursor, first, trays[warp], warp);
  }
}
