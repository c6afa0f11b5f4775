// Hopper's asynchronous instructions, as inline PTX: barriers in shared memory, tensor copies and
// warpgroup products. Shared memory is addressed by 32-bit offsets throughout.
//
// The host defines TF32: whether operands are F32, of which the tensor cores take 19 bits, or F16.

// clang-format off
// The driver declares sm_90 but assembles for sm_90a, so restating the target inside a kernel
// unlocks wgmma and tensormap. This is undocumented: a worker proves it before relying on it.
#define TARGET_HOPPER() PTX(".target sm_90a")

#if TF32
typedef float Element;
#define WGMMA_FORM "k8.f32.tf32.tf32"
#define WGMMA_ORDER(b_across_k) ""
#else
typedef ushort Element;
#define WGMMA_FORM "k16.f32.f16.f16"
#define WGMMA_ORDER(b_across_k) ", 0, %" #b_across_k
#endif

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

// Waits for the phase of this parity to end. Gives up after seconds, so that a fault in a pipeline
// fails the launch and does not hang the device.
INLINE void gate_wait(uint gate, uint parity) {
  for (uint tries = 0;; ++tries) {
    uint open;
    PTX("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
        "selp.u32 %0, 1, 0, p; }" : "=r"(open) : "r"(gate), "r"(parity) : "memory");
    if (open) return;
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

// Describes a tile of 128-byte rows, swizzled in groups of eight. Where its rows run across k,
// `box_bytes` is the distance between boxes of 64 columns.
INLINE ulong describe_tile(uint address, uint box_bytes) {
  const ulong start = (address & 0x3FFFF) / 16, leading = box_bytes / 16, stride = 1024 / 16;
  return start | leading << 16 | stride << 32 | 1UL << 62;
}

#define SUMS_4(s, i) "+f"(s[i]), "+f"(s[i + 1]), "+f"(s[i + 2]), "+f"(s[i + 3])
#define SUMS_16(s, i) SUMS_4(s, i), SUMS_4(s, i + 4), SUMS_4(s, i + 8), SUMS_4(s, i + 12)
#define SUMS_32(s, i) SUMS_16(s, i), SUMS_16(s, i + 16)
#define TEN(tens) ",%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" \
                  #tens "6,%" #tens "7,%" #tens "8,%" #tens "9"
#define FIRST_30 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9" TEN(1) TEN(2)
#define FIRST_60 FIRST_30 TEN(3) TEN(4) TEN(5)

// For each width of product: its sums as asm operands, their names, and those of the next three.
#define SUMS_N64(s) SUMS_32(s, 0)
#define SUMS_N128(s) SUMS_N64(s), SUMS_32(s, 32)
#define SUMS_N256(s) SUMS_N128(s), SUMS_32(s, 64), SUMS_32(s, 96)
#define WGMMA_N64 WGMMA_TEXT(64, FIRST_30 ",%30,%31", 32, 33, 34)
#define WGMMA_N128 WGMMA_TEXT(128, FIRST_60 ",%60,%61,%62,%63", 64, 65, 66)
#define WGMMA_N256                                                          \
  WGMMA_TEXT(256, FIRST_60 TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)      \
             ",%120,%121,%122,%123,%124,%125,%126,%127", 128, 129, 130)
#define WGMMA_TEXT(N, sums, a, b, b_across_k)                               \
  "wgmma.mma_async.sync.aligned.m64n" #N WGMMA_FORM " {" sums "},"          \
  "%" #a ", %" #b ", 1, 1, 1" WGMMA_ORDER(b_across_k) ";"

// Starts sums += a[64, K] @ b[K, N] on the warpgroup's tensor cores, for 32 bytes of K.
#define WGMMA(N, sums, a, b, b_across_k) \
  PTX(PASTE(WGMMA_N, N) : PASTE(SUMS_N, N)(sums) : "l"(a), "l"(b), "n"(b_across_k) : "memory")
#define WGMMA_BEGIN() PTX("wgmma.fence.sync.aligned;" ::: "memory")
#define WGMMA_COMMIT() PTX("wgmma.commit_group.sync.aligned;" ::: "memory")
#define WGMMA_AWAIT_ALL_BUT(count) PTX("wgmma.wait_group.sync.aligned " #count ";" ::: "memory")
// Tells the compiler that the sums have changed, so that it reads none before a wait.
#define WGMMA_RECEIVE(N, sums) PTX("" : PASTE(SUMS_N, N)(sums) :: "memory")
// clang-format on
