// The matrix main loop for the tensor cores of NVIDIA's other GPUs, from sm_80 on.
//
// Four warps own a TILE_M x TILE_N tile, each 64 of its columns. They copy slices of 64 bytes of k
// into a ring of STAGES, as far ahead as it allows. OpenCL gives a work-group 48 KB there, so a
// multiprocessor takes several, and one stores while another multiplies.
//
// The host includes tiles.cl and copy_rows.cl. It defines STAGES, B_ALONG_K, b_data, b_offset,
// and the instruction's form as MMA_FORM.

enum {
  kBytesA = TILE_M * ROW_BYTES,
  kStageBytes = (TILE_M + TILE_N) * ROW_BYTES,
  kSteps = ROW_BYTES / 32,
  kWarpsAcross = TILE_N / WARP_COLUMNS,
  // A slice of B is lines along k, as A's is, or else one line for each k.
  kLinePieces = B_ALONG_K ? kRowPieces : TILE_N / 8,
  kLineStep = GROUP_SIZE / kLinePieces,
};

INLINE uint place_in_b(uint line, uint piece) {
  return B_ALONG_K ? swizzled(line, piece) : (line * kLinePieces + (piece ^ line % 8)) * 16;
}

INLINE void copy_columns(const Context* cx, uint4 tile, uint to, uint k0, uint item) {
  const uint line = item / kLinePieces, piece = item % kLinePieces;
  REPEAT(i, TILE_N * kRowPieces / GROUP_SIZE) {
    const uint2 step = (uint2)(line + i * kLineStep, piece * 16 / sizeof(Element));
    const uint2 at = step + (B_ALONG_K ? (uint2)(tile.z, k0) : (uint2)(k0, tile.z));
    const uint2 size = B_ALONG_K ? (uint2)(cx->arg.n, cx->arg.k) : (uint2)(cx->arg.k, cx->arg.n);
    copy_16_bytes(to + place_in_b(line, piece) + i * GROUP_SIZE * 16,
                  (global const Element*)b_data(cx) + b_offset(cx, (uint4)(tile.x, at, 0)),
                  at.x < size.x & at.y < size.y, false);
  }
}

// A warp's operands for 32 bytes of k.
typedef struct {
  uint a[BLOCKS][4];
  uint b[WARP_COLUMNS / 16][4];
} Step;

INLINE void load_step(Step* to, uint stage, int step, uint2 corner) {
  const uint lane = get_local_id(0) % 32;
  REPEAT(i, BLOCKS) {
    const uint place = swizzled(corner.x + lane % 16, step * 2 + lane / 16);
    load_blocks(to->a[i], stage + place + i * 16 * ROW_BYTES, false);
  }
  REPEAT(j, WARP_COLUMNS / 16) {
    const uint column = corner.y + j * 16 + lane / 16 * 8;
    const uint place = B_ALONG_K ? place_in_b(column + lane % 8, step * 2 + lane / 8 % 2)
                                 : place_in_b(step * 16 + lane % 16, column / 8);
    load_blocks(to->b[j], stage + kBytesA + place, !B_ALONG_K);
  }
}

INLINE void multiply(Sums* sums, const Step* step) {
  const uint ones[2] = {0x01010101, 0x01010101};
  REPEAT(i, BLOCKS * WARP_COLUMNS / 8) {
    const int block = i % BLOCKS, j = i / BLOCKS;
    MMA(MMA_FORM, SUM_KIND, sums->of[block] + j * 4, step->a[block], step->b[j / 2] + j % 2 * 2);
    if (ROW_SUMS && j == 0) MMA(MMA_FORM, SUM_KIND, sums->of_rows[block], step->a[block], ones);
  }
}

KERNEL matrix_ampere(KERNEL_PARAMETERS) {
  ENTER(cx);
  local Quad memory[STAGES * kStageBytes / 16] __attribute__((aligned(128)));
  const uint ring = shared_address(memory), item = get_local_id(0), warp = warp_index();
  const uint2 corner =
      (uint2)(warp / kWarpsAcross * BLOCKS * 16, warp % kWarpsAcross * WARP_COLUMNS);
  const uint4 tile = locate_tile(cx, get_group_id(0));
  const uint begin = first_k(cx, tile), end = end_k(cx, tile);
  OwnRows rows;
  locate_own_rows(cx, &rows, tile, item);
#define COPY_SLICE(stage, k0)                          \
  if ((k0) < end) {                                    \
    copy_own_rows(cx, &rows, stage, k0, item);         \
    copy_columns(cx, tile, stage + kBytesA, k0, item); \
  }                                                    \
  commit_copies()
  REPEAT(i, STAGES) { COPY_SLICE(ring + i * kStageBytes, begin + i * kDepth); }
  Sums sums;
  clear(&sums);

  // Each step's operands are loaded during the products of the one before. Once a stage's last are
  // in registers, it is free for the slice a whole ring ahead.
  Step steps[kSteps];
  uint stage = ring;
  AWAIT_COPIES_BUT(STAGES - 1);
  barrier(CLK_LOCAL_MEM_FENCE);
  load_step(&steps[0], stage, 0, corner);
  NO_UNROLL for (uint k0 = begin; k0 < end; k0 += kDepth) {
    load_step(&steps[1], stage, 1, corner);
    multiply(&sums, &steps[0]);
    AWAIT_COPIES_BUT(STAGES - 2);
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint freed = stage;
    stage = stage == ring + (STAGES - 1) * kStageBytes ? ring : stage + kStageBytes;
    load_step(&steps[0], stage, 0, corner);
    COPY_SLICE(freed, k0 + STAGES * kDepth);
    multiply(&sums, &steps[1]);
  }

  const uint4 origin = tile + (uint4)(0, corner, 0);
  Fetched ahead;
  if (FETCH_AHEAD) fetch_piece(cx, &ahead, origin);
  barrier(CLK_LOCAL_MEM_FENCE);
  store_sums(cx, memory + warp * kTrayQuads, &sums, &ahead, origin);
}
