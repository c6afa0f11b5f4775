// The two planes in which the Hopper loop takes an F32 operand B, for the epilogue of pack.cl.
//
// The host includes tensor_cores.cl, and defines SHORT_TERMS: whether the two small terms of a
// split product are one product in BF16. That takes half their time, and adds an error of about
// 7e-7 of the result, which is what F32's own roundings come to over a k of 1,500.

INLINE float4 high_plane(float4 x) {
  return (float4)(split(x.x).high, split(x.y).high, split(x.z).high, split(x.w).high);
}

INLINE float low_word(Split parts) {
  return SHORT_TERMS ? as_float(pair_of_bf16(parts.high, parts.low)) : parts.low;
}

INLINE float4 low_plane(float4 x) {
  return (float4)(low_word(split(x.x)), low_word(split(x.y)), low_word(split(x.z)),
                  low_word(split(x.w)));
}
