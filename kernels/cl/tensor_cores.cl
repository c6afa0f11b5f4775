// What NVIDIA's GPUs have from sm_80 on, as inline PTX: asynchronous copies, and a warp's products
// on the tensor cores. Shared memory is addressed by 32-bit offsets throughout.

// clang-format off
#define PTX __asm__ volatile

INLINE uint shared_address(local const void* pointer) { return (uint)(size_t)pointer; }

INLINE uint from_lane(uint value, uint lane) {
  PTX("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(lane));
  return value;
}

// Through a shuffle, so that the assembler knows that a branch on it does not divide the warp.
INLINE uint warp_index(void) { return from_lane(get_local_id(0) / 32, 0); }

INLINE void sync_warp(void) { PTX("bar.warp.sync 0xffffffff;" ::: "memory"); }

// Copies from global memory, or writes zeros and reads nothing if not `valid`.
INLINE void copy_16_bytes(uint to, global const void* from, bool valid, bool keep_in_l1) {
#define COPY(cache)                                                                   \
  PTX("{ .reg .pred p; setp.eq.u32 p, %2, 0;"                                         \
      "cp.async." cache ".shared.global [%0], [%1], 16, p; }"                         \
      :: "r"(to), "l"((ulong)from), "r"((uint)valid) : "memory")
  if (keep_in_l1) COPY("ca"); else COPY("cg");
}

// The same for the first `bytes` of them, and then zeros. It takes twice the instructions.
INLINE void copy_first_bytes(uint to, global const void* from, uint bytes, bool keep_in_l1) {
#define COPY_FIRST(cache)                                   \
  PTX("cp.async." cache ".shared.global [%0], [%1], 16, %2;" \
      :: "r"(to), "l"((ulong)from), "r"(bytes) : "memory")
  if (keep_in_l1) COPY_FIRST("ca"); else COPY_FIRST("cg");
}

INLINE void await_copies(void) { PTX("cp.async.wait_all;" ::: "memory"); }

// Copies since the last commit are a group, and a wait may leave the latest groups in flight.
INLINE void commit_copies(void) { PTX("cp.async.commit_group;" ::: "memory"); }
#define AWAIT_COPIES_BUT(groups) PTX("cp.async.wait_group %0;" :: "n"(groups) : "memory")

// Reads four blocks of 8 rows by 16 bytes. Lane l gives the address of row l % 8 of block l / 8,
// and gets word l % 4 of row l / 4 of each. `transposed` first turns each block of 16-bit elements.
INLINE void load_blocks(uint* words, uint row, bool transposed) {
#define LOAD(form)                                                              \
  PTX("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];"   \
      : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(row) : "memory")
  if (transposed) LOAD(".trans"); else LOAD("");
}

// Four sums += a[16, K] @ b[K, 8], for 32 bytes of K, from four words of `a` and two of `b`. `kind`
// is the sums' asm constraint.
#define MMA(form, kind, s, a, b)                                                     \
  PTX("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : kind((s)[0]), kind((s)[1]), kind((s)[2]), kind((s)[3])                       \
      : "r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]), "r"((b)[0]), "r"((b)[1]))
#define MMA_F16(s, a, b) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f", s, a, b)
#define MMA_TF32(s, a, b) MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f", s, a, b)

// Both rounded to BF16, in one word.
INLINE uint pair_of_bf16(float first, float second) {
  uint pair;
  __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}
// clang-format on

// Half of an F32 number as high + low, of which `high` is exact in TF32. Then
//   a * b = kSplitScale * (a.high * b.high + a.low * b.high + a.high * b.low)
// to F32's accuracy, provided that only short runs are summed on the tensor cores, which truncate.
//
// Halving keeps the largest numbers from rounding to infinity. Inf and NaN go to `low` and leave a
// sign in `high`, so that they meet only the other operand's high part, never a zero that the split
// has made.
typedef struct {
  float high;
  float low;
} Split;

enum { kSplitScale = 4 };

INLINE Split split(float x) {
  const float halved = 0.5f * x;
  const uint kept = fabs(x) < INFINITY ? ~0x1FFFu : as_uint(-1.0f);
  const float high = as_float((as_uint(halved) + 0x1000) & kept);
  return (Split){high, halved - high};
}
