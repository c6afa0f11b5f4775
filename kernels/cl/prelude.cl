// What every kernel starts with: vector spellings, division by multiplication, and the readers and
// writers that generated code instantiates.
//
// After this file the host writes the Context: the kernel's buffers, and in `arg` its sizes. A
// kernel takes KERNEL_PARAMETERS and opens with ENTER(cx). Each request of a stack has its own copy
// of the arena, chosen by the grid's third dimension, so kernels need not know about stacking.
//
// The host defines GROUP_SIZE, the work-items in a work-group. On a CPU it is 1: there are no
// barriers, and each work-group loops over `units_per_group` consecutive units of work.

#define INLINE static inline __attribute__((always_inline))
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define REPEAT(i, count) UNROLL for (int i = 0; i < (count); ++i)
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

#define ENTER(cx)                  \
  const Context context = CONTEXT; \
  const Context* const cx = &context

// Run the body for those of `count` units that fall to this work-item, or to this work-group.
#if GROUP_SIZE > 1
#define FOR_UNITS(unit, count)        \
  const uint unit = get_global_id(0); \
  if (unit < (count))
#define FOR_GROUP_UNITS(unit, count) const uint unit = get_group_id(0);
#else
#define FOR_UNITS(unit, count)                                            \
  const uint first_unit = get_group_id(0) * cx->arg.units_per_group;      \
  const uint end_unit = min(count, first_unit + cx->arg.units_per_group); \
  for (uint unit = first_unit; unit < end_unit; ++unit)
#define FOR_GROUP_UNITS FOR_UNITS
#endif

// Vectors. Width 1 is the scalar, so that one kernel serves every width.

#define PASTE(a, b) a##b
#define VEC(T, W) PASTE(T, W)
#define char1 char
#define uchar1 uchar
#define short1 short
#define ushort1 ushort
#define int1 int
#define uint1 uint
#define long1 long
#define float1 float

// A vector and its lanes. Indexed by constants, it stays in registers.
#define LANES(T, W) \
  union {           \
    VEC(T, W) all;  \
    T lane[W];      \
  }

#define IOTA_1 (0)
#define IOTA_2 (0, 1)
#define IOTA_4 (0, 1, 2, 3)
#define IOTA_8 (0, 1, 2, 3, 4, 5, 6, 7)
#define IOTA_16 (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#define IOTA(T, W) ((VEC(T, W))PASTE(IOTA_, W))

// The first `lanes` lanes of `value`, and `fill` in the rest. It selects, so a NaN cannot leak.
#define KEEP(T, W, value, lanes, fill) (IOTA(T, W) < (T)(lanes) ? (value) : (VEC(T, W))(fill))

// F16 is a storage type: it is read as ushort and widened, which needs no extension.
#define DEFINE_HALF(W, suffix)                                \
  INLINE VEC(float, W) widen##suffix(VEC(ushort, W) bits) {   \
    return vload_half##suffix(0, (const half*)&bits);         \
  }                                                           \
  INLINE VEC(ushort, W) narrow##suffix(VEC(float, W) value) { \
    VEC(ushort, W) bits;                                      \
    vstore_half##suffix##_rte(value, 0, (half*)&bits);        \
    return bits;                                              \
  }
DEFINE_HALF(1, )
DEFINE_HALF(2, 2)
DEFINE_HALF(4, 4)
DEFINE_HALF(8, 8)
DEFINE_HALF(16, 16)

// From one integer type to another. NVIDIA's convert_ functions are opaque to its own optimiser.
#define RESIZE(T, value) ((T)(value))
#ifdef __NV_CL_C_VERSION
#define RESIZE2(T, value) __builtin_convertvector(value, T)
#else
#define RESIZE2(T, value) convert_##T(value)
#endif
#define RESIZE4 RESIZE2
#define RESIZE8 RESIZE2
#define RESIZE16 RESIZE2

// Becomes the processor's own instruction, where a driver's add_sat may take a dozen.
#if __clang_major__ >= 15 && !defined(__NV_CL_C_VERSION)
#define ADD_SATURATED __builtin_elementwise_add_sat
#else
#define ADD_SATURATED add_sat
#endif

// Division. Sizes are arguments, so that a new shape needs no new program; the host prepares each
// divisor for a multiplication and a shift. Exact for dividends below 2^31.

typedef struct {
  uint size;
  uint multiplier;
  uint shift;
} Divisor;

INLINE uint divide(uint n, Divisor by) {
  return ((uint)((ulong)n * by.multiplier >> 32) + n) >> by.shift;
}

// Removes the lowest digit of a mixed-radix number, and returns it.
INLINE uint take_digit(uint* n, Divisor radix) {
  const uint rest = divide(*n, radix), digit = *n - rest * radix.size;
  *n = rest;
  return digit;
}

// Whether `width` consecutive numbers from `n` differ in their lowest digit alone.
INLINE bool within_digit(uint n, int width, Divisor radix) {
  return take_digit(&n, radix) + width <= radix.size;
}

// Readers and writers. They move the `lanes` elements, 1 to W, that start at coordinates `at` and
// go on by `step`. `offset` maps coordinates to an element of `base`. Where `regular` holds, the
// lanes lie as `pattern` says; elsewhere they move one by one.

enum { kSame, kAligned, kAdjacent, kScattered };

#if GROUP_SIZE > 1
#define FOR_LANES(l, W, lanes) REPEAT(l, W) if (l < (lanes))
#else
#define FOR_LANES(l, W, lanes) for (int l = 0; l < (lanes); ++l)
#endif

#define BYTES_16(T, W) \
  union {              \
    uint4 bytes;       \
    VEC(T, W) all;     \
  }

// NVIDIA's compiler moves at most four elements at a time, however small they are.
#ifdef __NV_CL_C_VERSION
INLINE uint4 load_16_bytes(global const void* from) {
  uint x, y, z, w;
  __asm__ volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                   : "l"((ulong)from));
  return (uint4)(x, y, z, w);
}
INLINE void store_16_bytes(global void* to, uint4 v) {
  __asm__ volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
                   :
                   : "l"((ulong)to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}
INLINE void store_8_bytes(global void* to, uint4 v) {
  __asm__ volatile("st.global.v2.u32 [%0], {%1, %2};" : : "l"((ulong)to), "r"(v.x), "r"(v.y));
}
// From the four or five words that hold them, in place of a load for each element.
INLINE uint4 load_16_unaligned_bytes(global const void* from) {
  const uint skipped = (size_t)from % 4;
  global const uint* const words = (global const uint*)((global const uchar*)from - skipped);
  uint word[5];
  REPEAT(i, 5) word[i] = words[i < 4 || skipped > 0 ? i : 3];
  LANES(uint, 4) bytes;
  REPEAT(i, 4) {
    uint joined;
    __asm__("shf.r.wrap.b32 %0, %1, %2, %3;"
            : "=r"(joined)
            : "r"(word[i]), "r"(word[i + 1]), "r"(skipped * 8));
    bytes.lane[i] = joined;
  }
  return bytes.all;
}
#else
INLINE uint4 load_16_unaligned_bytes(global const void* from) {
  typedef uint4 __attribute__((aligned(1))) Unaligned;
  return *(global const Unaligned*)from;
}
INLINE uint4 load_16_bytes(global const void* from) { return *(global const uint4*)from; }
INLINE void store_16_bytes(global void* to, uint4 v) { *(global uint4*)to = v; }
INLINE void store_8_bytes(global void* to, uint4 v) { *(global uint2*)to = v.lo; }
#endif

#define DEFINE_READER(name, T, W, base, offset, step, pattern, regular)                  \
  INLINE VEC(T, W) name(const Context* cx, uint4 at, int lanes) {                        \
    typedef VEC(T, W) __attribute__((aligned(sizeof(T)))) Unaligned;                     \
    global const T* const data = (global const T*)(base);                                \
    if (pattern == kSame && (regular)) return (VEC(T, W))data[offset(cx, at)];           \
    if (pattern == kAligned && lanes == W && sizeof(T) < 4 && sizeof(T) * W == 16) {     \
      const BYTES_16(T, W) value = {load_16_bytes(data + offset(cx, at))};               \
      return value.all;                                                                  \
    }                                                                                    \
    if (pattern != kScattered && lanes == W && (regular)) {                              \
      if (pattern == kAligned) return *(global const VEC(T, W)*)(data + offset(cx, at)); \
      if (GROUP_SIZE > 1 && sizeof(T) < 4 && sizeof(T) * W == 16) {                      \
        const BYTES_16(T, W) value = {load_16_unaligned_bytes(data + offset(cx, at))};   \
        return value.all;                                                                \
      }                                                                                  \
      return *(global const Unaligned*)(data + offset(cx, at));                          \
    }                                                                                    \
    LANES(T, W) value = {(VEC(T, W))0};                                                  \
    FOR_LANES(l, W, lanes) value.lane[l] = data[offset(cx, at + (uint)l * step)];        \
    return value.all;                                                                    \
  }

#define DEFINE_WRITER(name, T, W, base, offset, step, pattern, regular)              \
  INLINE void name(const Context* cx, uint4 at, int lanes, VEC(T, W) all) {          \
    typedef VEC(T, W) __attribute__((aligned(sizeof(T)))) Unaligned;                 \
    global T* const data = (global T*)(base);                                        \
    if (pattern == kAligned && lanes == W && sizeof(T) < 4 && sizeof(T) * W == 16) { \
      const BYTES_16(T, W) value = {.all = all};                                     \
      store_16_bytes(data + offset(cx, at), value.bytes);                            \
    } else if (pattern == kAligned && lanes == W && sizeof(T) == 1 && W == 8) {      \
      const BYTES_16(T, W) value = {.all = all};                                     \
      store_8_bytes(data + offset(cx, at), value.bytes);                             \
    } else if (pattern == kAligned && lanes == W) {                                  \
      *(global VEC(T, W)*)(data + offset(cx, at)) = all;                             \
    } else if (pattern == kAdjacent && lanes == W && (regular) && GROUP_SIZE > 1 &&  \
               sizeof(T) * W == 16 && (size_t)(data + offset(cx, at)) % 16 == 0) {   \
      const BYTES_16(T, W) value = {.all = all};                                     \
      store_16_bytes(data + offset(cx, at), value.bytes);                            \
    } else if (pattern == kAdjacent && lanes == W && (regular)) {                    \
      *(global Unaligned*)(data + offset(cx, at)) = all;                             \
    } else {                                                                         \
      const LANES(T, W) value = {all};                                               \
      FOR_LANES(l, W, lanes) data[offset(cx, at + (uint)l * step)] = value.lane[l];  \
    }                                                                                \
  }
