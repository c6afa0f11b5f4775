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

  bool split() const { return arithmetic >= Arithmetic::kSplit; }
  CType storage() const { return b.value->access()->storage; }
  int Elements(int bytes) const { return bytes / BytesOf(storage()); }
  // Of the sums and both operands, as PTX spells them.
  std::string Types() const;
};

// For a product that tensor cores can do at all.
Arithmetic ArithmeticOf(const MatrixProduct& product);

// Packs what does not already lie as it must.
TensorOperands PrepareOperands(const MatrixProduct& product, Draft& draft);

}  // namespace fuseline
