// Hopper's asynchronous instructions, as inline PTX: barriers in shared memory, tensor copies and
// warpgroup products.
//
// The host includes tensor_cores.cl. For products it defines WGMMA_FORM, the depth and types,
// WGMMA_TAIL, the options that those take, and SUM_KIND, the sums' asm constraint.

// clang-format off
// The driver declares sm_90 but assembles for sm_90a, so restating the target inside a kernel
// unlocks wgmma and tensormap. This is undocumented: a worker proves it before relying on it.
#define TARGET_HOPPER() PTX(".target sm_90a")

// Each warpgroup gives up registers ("dec") or waits to take them ("inc").
#define SET_REGISTERS(way, count) PTX("setmaxnreg." way ".sync.aligned.u32 %0;" :: "n"(count))

// Barriers for some of a work-group. Those who only arrive do not wait.
INLINE void sync_named(uint name, uint items) {
  PTX("bar.sync %0, %1;" :: "r"(name), "r"(items) : "memory");
}

INLINE void arrive_named(uint name, uint items) {
  PTX("bar.arrive %0, %1;" :: "r"(name), "r"(items) : "memory");
}

// Orders ordinary accesses to shared memory with those of the copy engine and the tensor cores.
INLINE void fence_async(void) { PTX("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void gate_init(uint gate, uint arrivals) {
  PTX("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(gate), "r"(arrivals) : "memory");
}

INLINE void gate_arrive(uint gate) {
  PTX("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(gate) : "memory");
}

// Arrives, and holds the gate until tensor copies have delivered this many bytes.
INLINE void gate_expect(uint gate, uint bytes) {
  PTX("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(gate), "r"(bytes) : "memory");
}

// Arrives once this work-item's earlier calls of copy_16_bytes have landed.
INLINE void gate_arrive_after_copies(uint gate) {
  PTX("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(gate) : "memory");
}

// Whether the phase of this parity has ended, or does within a short wait.
INLINE bool gate_opens(uint gate, uint parity) {
  uint open;
  PTX("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
      "selp.u32 %0, 1, 0, p; }" : "=r"(open) : "r"(gate), "r"(parity) : "memory");
  return open;
}

INLINE void gate_wait(uint gate, uint parity) {
  while (!gate_opens(gate, parity)) {}
}

// Gives up after seconds, so that a fault in a pipeline fails the launch and does not hang the
// device. The assembler holds any warpgroup that may trap to the registers that it started with.
INLINE void gate_wait_or_trap(uint gate, uint parity) {
  for (uint tries = 0; !gate_opens(gate, parity); ++tries) {
    if (tries == 1 << 24) PTX("trap;");
  }
}

// A tensor map here holds no address. Its base is zero, and two outer axes with these strides spell
// the matrix's address, so one map serves every buffer, batch and request of a given shape.
#define MAP_FINE_STRIDE 16UL
#define MAP_COARSE_STRIDE (1UL << 32)

INLINE void acquire_map(global const uchar* map) {
  PTX("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" :: "l"((ulong)map) : "memory");
}

// Copies the map's box at (row, column) of `matrix`. Elements outside the matrix arrive as zeros,
// but a box that lies wholly outside would fault on the map's base address.
INLINE void copy_box(uint to, global const uchar* map, global const void* matrix, uint row,
                     uint column, uint gate) {
  const uint fine = (ulong)matrix % MAP_COARSE_STRIDE / MAP_FINE_STRIDE;
  const uint coarse = (ulong)matrix / MAP_COARSE_STRIDE;
  PTX("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];"
      :: "r"(to), "l"((ulong)map), "r"(column), "r"(row), "r"(fine), "r"(coarse), "r"(gate)
      : "memory");
}

// Describes a tile of 128-byte rows, swizzled in groups of eight, from `offset` bytes past
// `address`. Where its rows run across k, each 64 columns are a box of 64 rows.
INLINE ulong describe_tile(uint address, uint offset) {
  const uint box = 64 * 128 / 16, group = 1024 / 16, swizzled = 1 << 30;
  return upsample(swizzled | group, address / 16 + (box << 16) + offset / 16);
}

// For each width of product: its sums as asm operands, and their names.
#define SUMS_4(s, i) SUM_KIND(s[i]), SUM_KIND(s[i + 1]), SUM_KIND(s[i + 2]), SUM_KIND(s[i + 3])
#define SUMS_16(s, i) SUMS_4(s, i), SUMS_4(s, i + 4), SUMS_4(s, i + 8), SUMS_4(s, i + 12)
#define SUMS_N8(s) SUMS_4(s, 0)
#define SUMS_N64(s) SUMS_16(s, 0), SUMS_16(s, 16)
#define SUMS_N128(s) SUMS_N64(s), SUMS_16(s, 32), SUMS_16(s, 48)
#define SUMS_N192(s) SUMS_N128(s), SUMS_16(s, 64), SUMS_16(s, 80)
#define SUMS_N256(s) SUMS_N192(s), SUMS_16(s, 96), SUMS_16(s, 112)
#define LOW(tens) ",%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5"
#define TEN(tens) LOW(tens) ",%" #tens "6,%" #tens "7,%" #tens "8,%" #tens "9"
#define NAMES_N8 "%0,%1,%2,%3"
#define NAMES_10 NAMES_N8 ",%4,%5,%6,%7,%8,%9"
#define NAMES_60 NAMES_10 TEN(1) TEN(2) TEN(3) TEN(4) TEN(5)
#define NAMES_N64 NAMES_10 TEN(1) TEN(2) ",%30,%31"
#define NAMES_N128 NAMES_60 ",%60,%61,%62,%63"
#define NAMES_N192 NAMES_60 TEN(6) TEN(7) TEN(8) LOW(9)
#define NAMES_N256 NAMES_60 TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) LOW(12) ",%126,%127"
#define QUOTE(text) #text
#define WGMMA_TEXT(N, form) \
  "wgmma.mma_async.sync.aligned.m64n" QUOTE(N) form " {" PASTE(NAMES_N, N) "},"

// Starts sums += a[64, K] @ b[K, N] on the warpgroup's tensor cores, for 32 bytes of K.
#define WGMMA(N, sums, a, b)                                       \
  PTX(WGMMA_TEXT(N, WGMMA_FORM) "%[left], %[right], 1" WGMMA_TAIL ";" \
      : PASTE(SUMS_N, N)(sums) : [left] "l"(a), [right] "l"(b) : "memory")

// The same for TILE_N columns, with `a` in four registers. Unless `add`, it replaces the sums.
#define WGMMA_FROM_REGISTERS(N, form, tail, sums, a, b, add)                              \
  PTX("{ .reg .pred p; setp.ne.b32 p, %[keep], 0;" WGMMA_TEXT(N, form)                    \
      "{%[a0], %[a1], %[a2], %[a3]}, %[right], p, 1, 1" tail "; }" : PASTE(SUMS_N, N)(sums) \
      : [a0] "r"(a[0]), [a1] "r"(a[1]), [a2] "r"(a[2]), [a3] "r"(a[3]), [right] "l"(b),   \
        [keep] "r"((int)(add)) : "memory")
#define WGMMA_TF32(sums, a, b, add) \
  WGMMA_FROM_REGISTERS(TILE_N, "k8.f32.tf32.tf32", "", sums, a, b, add)
#define WGMMA_BF16(sums, a, b, add) \
  WGMMA_FROM_REGISTERS(TILE_N, "k16.f32.bf16.bf16", ", 0", sums, a, b, add)

#define WGMMA_BEGIN() PTX("wgmma.fence.sync.aligned;" ::: "memory")
#define WGMMA_COMMIT() PTX("wgmma.commit_group.sync.aligned;" ::: "memory")
#define WGMMA_AWAIT_ALL_BUT(count) PTX("wgmma.wait_group.sync.aligned " #count ";" ::: "memory")
// Tells the compiler that the sums have changed, so that it reads none before a wait.
#define WGMMA_RECEIVE(N, sums) PTX("" : PASTE(SUMS_N, N)(sums) :: "memory")
// clang-format on
