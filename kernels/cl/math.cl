// Functions of float vectors for generated code, where a driver's own are slow: PoCL computes some
// lane by lane, and NVIDIA's spend most of their instructions on a last bit.
//
// The writer includes this file once for each width, and defines SUFFIX as in floatSUFFIX. The
// polynomials are minimax fits. Every function passes a NaN on.

#define Floats VEC(float, SUFFIX)
#define MATH(name) VEC(math_##name, SUFFIX)

#ifdef __NV_CL_C_VERSION

#define BY_LANE(name, instruction)                                    \
  INLINE Floats MATH(name)(Floats x) {                                \
    union {                                                           \
      Floats all;                                                     \
      float lane[sizeof x / 4];                                       \
    } value = {x};                                                    \
    REPEAT(l, (int)sizeof x / 4) {                                    \
      float y;                                                        \
      __asm__(instruction " %0, %1;" : "=f"(y) : "f"(value.lane[l])); \
      value.lane[l] = y;                                              \
    }                                                                 \
    return value.all;                                                 \
  }
BY_LANE(decay, "ex2.approx.ftz.f32")
BY_LANE(reciprocal, "rcp.approx.ftz.f32")
#undef BY_LANE

INLINE Floats MATH(exp)(Floats x) { return exp(x); }

#else

// 2^x, for x within a half of zero.
INLINE Floats MATH(small_power)(Floats x) {
  const Floats high =
      5.55033237e-2f + x * (9.61843692e-3f + x * (1.33988785e-3f + x * 1.53533751e-4f));
  return 1 + x * (0.693147182f + x * (0.240226477f + x * high));
}

// Adding this leaves the nearest integer, plus an exponent's bias, in the sum's lowest bits.
#define ROUNDER (0x1.8p23f + 127)

// 2^x, for x up to zero. It gives zero for a subnormal number.
INLINE Floats MATH(decay)(Floats x) {
  x = x < -127 ? -127 : x;
  const Floats whole = x + ROUNDER;
  return MATH(small_power)(x - (whole - ROUNDER)) *
         VEC(as_float, SUFFIX)(VEC(as_uint, SUFFIX)(whole) << 23);
}

INLINE Floats MATH(reciprocal)(Floats x) { return 1 / x; }

// The power of two comes as two factors, so that the result can overflow or be subnormal.
INLINE Floats MATH(exp)(Floats x) {
  x = x < -105 ? -105 : x;
  x = x > 89 ? 89 : x;
  const Floats biased = x * M_LOG2E_F + ROUNDER, whole = biased - ROUNDER;
  const Floats rest = x - whole * 0x1.63p-1f + whole * 2.12194440e-4f;  // ln 2, in two parts.
  const VEC(uint, SUFFIX) both = VEC(as_uint, SUFFIX)(biased) + 127, first = both >> 1;
  return MATH(small_power)(rest * M_LOG2E_F) * VEC(as_float, SUFFIX)(first << 23) *
         VEC(as_float, SUFFIX)((both - first) << 23);
}

#undef ROUNDER
#endif

INLINE Floats MATH(sigmoid)(Floats x) { return MATH(reciprocal)(1 + MATH(exp)(-x)); }

INLINE Floats MATH(tanh)(Floats x) {
  const Floats size = fabs(x), square = x * x, tail = MATH(decay)(size * (-2 * M_LOG2E_F));
  const Floats high = -5.37397005e-2f + square * (2.06390414e-2f - square * 5.70493331e-3f);
  const Floats near =
      size + size * square * (-0.333332807f + square * (0.133314416f + square * high));
  return copysign(size < 0.625f ? near : (1 - tail) * MATH(reciprocal)(1 + tail), x);
}

// 1 - erf(|x|), to within an ulp of 1. The polynomial falls on to minus infinity.
INLINE Floats MATH(erf_tail)(Floats x) {
  x = fabs(x);
  Floats sum = -1.34302059e-3f + x * (3.97308992e-4f - x * 3.9172548e-5f);
  sum = -0.148552373f + x * (2.84290109e-2f + x * (-9.95748211e-4f + x * sum));
  return MATH(decay)(x * (-1.6279093f + x * (-0.918403566f + x * sum)));
}

INLINE Floats MATH(one_plus_erf)(Floats x) {
  const Floats tail = MATH(erf_tail)(x);
  return x < 0 ? tail : 2 - tail;
}

INLINE Floats MATH(erf)(Floats x) {
  const Floats square = x * x;
  const Floats high = 0.112802468f + square * (-2.66102776e-2f + square * 4.45683114e-3f);
  const Floats near = x * (1.12837911f + square * (-0.37612465f + square * high));
  return fabs(x) < 0.625f ? near : copysign(1 - MATH(erf_tail)(x), x);
}

#undef Floats
#undef MATH
#undef SUFFIX
