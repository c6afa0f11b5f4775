// The matrix main loop for Hopper's tensor cores: F16 or TF32 operands, F32 sums.
//
// One work-group stays on each multiprocessor and takes TILE_M x TILE_N tiles in turn. Its last
// warpgroup, the producer, fills a ring of STAGES slices of 128 bytes of k: by tensor copies, or
// with GATHER by 16-byte copies from the windows of an image. The first two, the consumers, each
// multiply half of the tile's rows. The producer runs on into the next tile while they store.
//
// The host includes hopper.cl, and rows_gather.cl with GATHER. It defines TILE_M, TILE_N, STAGES,
// B_ALONG_K, RAGGED_N, FEW_CHANNELS (neighbouring windows share cache lines), for each operand its
// data, offset function and tensor map, the epilogue over (batch, row, column) with 8 lanes, and
// the arguments m, n, k, tiles, row_tiles and column_tiles.

enum {
  kRowBytes = 128,
  kDepth = kRowBytes / sizeof(Element),
  kBoxBytes = 64 * kRowBytes,
  kBytesA = TILE_M * kRowBytes,
  kStageBytes = (TILE_M + TILE_N) * kRowBytes,
  kWarpgroup = 128,
  kConsumerWarps = 8,
  kBlocks = TILE_M / 128,    // Of 64 rows, for each consumer.
  kTrayBytes = 16 * 64 * 4,  // Where a warp rearranges its sums for the epilogue.
  kBand = 16,                // Tiles go down bands of this many rows, to share operands in L2.
};

// A place in the ring. Each stage has two gates: one opens when it is full, one when it is free.
typedef struct {
  uint stages;
  uint gates;
  uint stage;
  uint parity;
} Cursor;

INLINE uint stage_of(Cursor c) { return c.stages + c.stage * kStageBytes; }
INLINE uint full_gate(Cursor c) { return c.gates + c.stage * 16; }
INLINE uint free_gate(Cursor c) { return c.gates + c.stage * 16 + 8; }

INLINE void advance(Cursor* c) {
  if (++c->stage == STAGES) c->stage = 0, c->parity ^= 1;
}

// The tile's (batch, first row, first column).
INLINE uint4 locate_tile(const Context* cx, uint tile) {
  const uint rows = cx->arg.row_tiles, columns = cx->arg.column_tiles;
  const uint batch = tile / (rows * columns), index = tile % (rows * columns);
  const uint top = index / (kBand * columns) * kBand, within = index % (kBand * columns);
  const uint height = min((uint)kBand, rows - top);
  return (uint4)(batch, (top + within % height) * TILE_M, within / height * TILE_N, 0);
}

#define FOR_TILES(tile) \
  for (uint tile = get_group_id(0); tile < cx->arg.tiles; tile += get_num_groups(0))

// Starts the tensor copies of one slice. One work-item calls it.
INLINE void copy_slice(const Context* cx, Cursor cursor, uint4 origin, uint k0) {
  const uint4 matrix = (uint4)(origin.x, 0, 0, 0);
  const uint to = stage_of(cursor), gate = full_gate(cursor);
  gate_expect(gate, GATHER ? kStageBytes - kBytesA : kStageBytes);
#if !GATHER
  copy_box(to, a_map(cx), (global const Element*)a_data(cx) + a_offset(cx, matrix), origin.y, k0,
           gate);
#endif
  global const Element* const b = (global const Element*)b_data(cx) + b_offset(cx, matrix);
  if (B_ALONG_K) {
    copy_box(to + kBytesA, b_map(cx), b, origin.z, k0, gate);
  } else {
    REPEAT(box, TILE_N / 64) {
      const uint column = origin.z + box * 64;  // Past the last, any will do: none is stored.
      copy_box(to + kBytesA + box * kBoxBytes, b_map(cx), b, k0, column < cx->arg.n ? column : 0,
               gate);
    }
  }
}

#if GATHER
// Eight work-items share a row, 16 bytes each, and each serves every sixteenth row.
INLINE void produce(const Context* cx, Cursor cursor, uint item) {
  enum { kRows = TILE_M / 16 };
  const uint first = item / 8, piece = item % 8;
  const uint place = first * kRowBytes + (piece ^ first % 8) * 16;
  global const Element* const image = (global const Element*)a_data(cx);
  if (item == 0) acquire_map(b_map(cx));
  FOR_TILES(tile) {
    const uint4 origin = locate_tile(cx, tile);
    Row rows[kRows];
    uint offsets[kRows];
    REPEAT(i, kRows) {
      rows[i] = locate_row(cx, origin.x, min(origin.y + first + i * 16, cx->arg.m - 1));
      offsets[i] = a_offset(cx, rows[i]);
    }
    NO_UNROLL for (uint k0 = 0; k0 < cx->arg.k; k0 += kDepth, advance(&cursor)) {
      const bool in_k = k0 + piece * (kDepth / 8) < cx->arg.k;
      const Column column = locate_column(cx, k0 + piece * (kDepth / 8));
      const uint offset = a_offset(cx, column);
      gate_wait(free_gate(cursor), cursor.parity ^ 1);
      if (item == 0) copy_slice(cx, cursor, origin, k0);
      REPEAT(i, kRows) {
        copy_16_bytes(stage_of(cursor) + place + i * 16 * kRowBytes, image + (offsets[i] + offset),
                      in_k & in_image(cx, rows[i] + column), FEW_CHANNELS);
      }
      gate_arrive_after_copies(full_gate(cursor));
    }
  }
  await_copies();
}
#else
INLINE void produce(const Context* cx, Cursor cursor, uint item) {
  if (item != 0) return;
  acquire_map(a_map(cx));
  acquire_map(b_map(cx));
  FOR_TILES(tile) {
    const uint4 origin = locate_tile(cx, tile);
    NO_UNROLL for (uint k0 = 0; k0 < cx->arg.k; k0 += kDepth, advance(&cursor)) {
      gate_wait(free_gate(cursor), cursor.parity ^ 1);
      copy_slice(cx, cursor, origin, k0);
    }
  }
}
#endif

// The tray holds 16 rows of 16 quads. This order lets both its writes and its reads use all banks.
INLINE local float4* quad_in_tray(local float4* tray, uint row, uint quad) {
  return tray + row * 16 + (quad ^ row % 4 * 2 ^ quad / 8);
}

// Stores a warp's 16 x 64 sums at `origin`. The tensor cores leave pairs of columns in each lane;
// through the tray they become runs of eight, so that a row's loads and stores are whole lines.
INLINE void store_sums(const Context* cx, local float4* tray, const float* sums, uint4 origin) {
  const uint lane = get_local_id(0) % 32, column = origin.z + lane % 8 * 8;
  const bool in_n = column < cx->arg.n;
  const int lanes = RAGGED_N && in_n ? min(8u, cx->arg.n - column) : RAGGED_N ? 1 : 8;
  Operands operands[4];
  REPEAT(pass, 4) {
    const uint row = min(origin.y + pass * 4 + lane / 8, cx->arg.m - 1);
    operands[pass] = fetch(cx, (uint4)(origin.x, row, in_n ? column : 0, 0), lanes);
  }
  sync_warp();
  REPEAT(j, 8) REPEAT(lower, 2) {
    local float4* const quad = quad_in_tray(tray, lane / 4 + lower * 8, j * 2 + lane % 4 / 2);
    ((local float2*)quad)[lane % 2] =
        (float2)(sums[j * 4 + lower * 2], sums[j * 4 + lower * 2 + 1]);
  }
  sync_warp();
  REPEAT(pass, 4) {
    const uint row = pass * 4 + lane / 8;
    const float8 run = (float8)(*quad_in_tray(tray, row, lane % 8 * 2),
                                *quad_in_tray(tray, row, lane % 8 * 2 + 1));
    if (in_n && origin.y + row < cx->arg.m) {
      finish(cx, (uint4)(origin.x, origin.y + row, column, 0), lanes, operands[pass], run);
    }
  }
}

INLINE void consume(const Context* cx, Cursor cursor, local float4* tray, uint item) {
  const uint first_row = item / kWarpgroup * kBlocks * 64;
  float sums[kBlocks][TILE_N / 2];
  FOR_TILES(tile) {
    REPEAT(block, kBlocks) REPEAT(i, TILE_N / 2) sums[block][i] = 0;
    Cursor previous = cursor;
    uint k0 = 0;
    NO_UNROLL
    do {  // A path around the loop would make the assembler serialise the products.
      const uint a = stage_of(cursor) + first_row * kRowBytes, b = stage_of(cursor) + kBytesA;
      gate_wait(full_gate(cursor), cursor.parity);
      if (GATHER) fence_async();
      WGMMA_BEGIN();
      REPEAT(step, kRowBytes / 32) REPEAT(block, kBlocks) {
        const ulong left = describe_tile(a + block * kBoxBytes + step * 32, 16);
        const ulong right = B_ALONG_K ? describe_tile(b + step * 32, 16)
                                      : describe_tile(b + step * 16 * kRowBytes, kBoxBytes);
        WGMMA(TILE_N, sums[block], left, right, !B_ALONG_K);
      }
      WGMMA_COMMIT();
      WGMMA_AWAIT_ALL_BUT(1);
      if (k0 > 0 && item % 32 == 0) gate_arrive(free_gate(previous));
      previous = cursor;
      advance(&cursor);
    } while ((k0 += kDepth) < cx->arg.k);
    WGMMA_AWAIT_ALL_BUT(0);
    REPEAT(block, kBlocks) WGMMA_RECEIVE(TILE_N, sums[block]);
    if (item % 32 == 0) gate_arrive(free_gate(previous));

    const uint4 origin = locate_tile(cx, tile);
    REPEAT(block, kBlocks) REPEAT(box, TILE_N / 64) {
      const uint row = first_row + block * 64 + item % kWarpgroup / 32 * 16;
      store_sums(cx, tray, sums[block] + box * 32, origin + (uint4)(0, row, box * 64, 0));
    }
  }
}

KERNEL matrix_hopper(KERNEL_PARAMETERS) {
  TARGET_HOPPER();
  ENTER(cx);
  // A static array may pass the 48 KB that the driver reports. Swizzled tiles align to 1024 bytes.
  local uchar ring[STAGES * kStageBytes + 1024] __attribute__((aligned(128)));
  local float4 trays[kConsumerWarps][kTrayBytes / 16];
  local ulong gates[STAGES * 2];
  const uint item = get_local_id(0);
  Cursor cursor = {(shared_address(ring) + 1023) & ~1023u, shared_address(gates), 0, 0};

  if (item < STAGES) {
    const Cursor mine = {cursor.stages, cursor.gates, item, 0};
    gate_init(full_gate(mine), GATHER ? 1 + kWarpgroup : 1);
    gate_init(free_gate(mine), kConsumerWarps);
    fence_async();
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  if (warp_index() >= kConsumerWarps) {
    produce(cx, cursor, item - kConsumerWarps * 32);
  } else {
    consume(cx, cursor, trays[item / 32], item);
  }
}
