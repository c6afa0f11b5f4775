// A matrix product's operands as tensor cores take them.

#pragma once

#include <cstdint>
#include <string>

#include "kernels/lower/matrix.h"

namespace fuseline {

enum class Arithmetic : uint8_t {
  kHalf,
  kTf32,
  kBytes,
  kSplit,       // F32, as three TF32 products.
  kShortSplit,  // The same, with the two small ones as one in BF16.
};

// Both operands are plain loads that 16-byte copies can read.
struct TensorOperands {
  Arithmetic arithmetic;
  MatrixProduct product;  // Its epilogue may take the sum of each row of A as the loop's result 1.
  Matrices b;             // As it lies: [n, k], [k, n], or if split two planes of [n, k].
  bool b_along_k = true;
  bool row_sums = false;
  Expression padding;  // One group's channels of a pixel outside the image, unless they are zero.
  int64_t short_tap = 0;  // If set, the bytes that count of the last tap in each line of a window.

  // The taps that a slice of A serves; see SharingTaps.
  int taps = 1;
  int64_t result_width = 0;
  int64_t result_rows = product.m();
  int64_t last_row = product.m() - 1;  // Of A.

  bool split() const { return arithmetic >= Arithmetic::kSplit; }
  int planes() const { return split() ? 2 : taps; }  // Of B, in a slice.
  CType storage() const { return b.value->access()->storage; }
  int Elements(int bytes) const { return bytes / BytesOf(storage()); }
  int64_t Slices(int row_bytes) const { return CeilDiv(product.k(), Elements(row_bytes)); }
  // Of the sums and both operands, as PTX spells them.
  std::string Types() const;
};

// Whether the target's tensor cores can do the product, and its operands are worth preparing.
bool SuitsTensorCores(const MatrixProduct& product, const Draft& draft);

// Packs what does not already lie as it must.
TensorOperands PrepareOperands(const MatrixProduct& product, Draft& draft);

// Whether 16-byte copies can read a tensor as it lies: the last axis contiguous, it and every other
// stride a multiple of 16 bytes, and each axis from `first_plain` on a single stride.
bool IsCopyable(const Expression& load, const Shape& shape, size_t first_plain);

inline CType StorageIn(const Expression& load) { return load->access()->storage; }

// Elements in the 16 bytes that every copy is aligned to.
inline int PieceOf(const Expression& load) { return 16 / BytesOf(StorageIn(load)); }

}  // namespace fuseline
