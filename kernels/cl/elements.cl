// What a reduction folds.
//
// The host defines Sum, load_elements over (row, position), and POSITIONS: the low bits of each
// element that get the complement of its position, if any.

INLINE VEC(Sum, WIDTH) read_elements(const Context* cx, uint row, uint position, int lanes) {
  const VEC(Sum, WIDTH) elements = load_elements(cx, (uint4)(row, position, 0, 0), lanes);
#if POSITIONS
  return elements | (Sum)(POSITIONS - position) - IOTA(Sum, WIDTH) * (Sum)ALONG_ROW;
#else
  return elements;
#endif
}
