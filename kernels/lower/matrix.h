// The one problem that GEMM, convolution and locally connected all pose to the main loops.

#pragma once

#include <cstdint>
#include <optional>

#include "kernels/draft.h"
#include "kernels/expression.h"
#include "kernels/lower/window.h"
#include "kernels/writer.h"

namespace fuseline {

// Rows that are windows of an image, as rows_gather.cl describes them.
struct Windows {
  Sliding sliding;
  int64_t channels = 0;  // That one window spans: those of a group.
  bool locally_connected = false;

  // Includes rows_gather.cl, with its arguments.
  void DefineIn(KernelWriter& writer) const;
};

// A batch of matrices.
struct Matrices {
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  Expression value;  // Over domain().
  std::optional<Windows> gather;

  Shape shape() const { return {batch, rows, columns}; }
  Shape domain() const {
    return gather ? gather->sliding.image.ToShape(ImageLayout::kNhwc) : shape();
  }
  // Whether neighbours along this axis are next to each other in memory. Not for a gather.
  bool IsContiguous(int axis) const;
  // Whether a copy of them can be made at load, and kept.
  bool IsConstant(const Draft& draft) const;
  Matrices Transposed() const;

  // Defines load_a and the row loader for it, with the widest lanes up to `widest` that it can
  // have. With `whole`, those divide the columns. Returns their number.
  int DefineRows(int widest, bool whole, KernelWriter& writer) const;
};

// Of 8-bit quantized operands, whose values are their codes less these.
struct ZeroPoints {
  int32_t a = 0;
  Expression b;  // Over (batch, m, n). Null for zero.
};

// result[i, m, n] = sum over k of a[i, m, k] * b[i, n, k], in the type of a's and b's values.
// No size is zero.
struct MatrixProduct {
  Matrices a;
  Matrices b;
  Epilogue epilogue;      // Over (batch, m, n), with the sum as the loop's result 0.
  int fraction_bits = 0;  // If set, each product is rounded and each step saturates.
  bool allow_tf32 = false;
  std::optional<ZeroPoints> zero_points;

  int64_t batch() const { return a.batch; }
  int64_t m() const { return a.rows; }
  int64_t n() const { return b.rows; }
  int64_t k() const { return b.columns; }

  void DefineSizes(KernelWriter& writer) const;  // As m, n and k.
  // Those, Sum, MULTIPLY_ADD, RAGGED_N and the epilogue with `width` lanes.
  void DefineIn(int width, KernelWriter& writer) const;
};

// A work-group's part of the result.
struct Tile {
  int m = 0;
  int n = 0;

  int64_t CountIn(const MatrixProduct& p) const {
    return p.batch() * CeilDiv(p.m(), m) * CeilDiv(p.n(), n);
  }
};

// Chooses a main loop by the target, the type and the shape.
void LowerMatrixProduct(const MatrixProduct& product, Draft& draft);

bool IsThin(const MatrixProduct& product);
void LowerAsFold(const MatrixProduct& product, Draft& draft);
bool HasFewChannels(const MatrixProduct& product, const Windows& windows);
void LowerOnDirectLoop(const MatrixProduct& product, const Sliding& sliding, Draft& draft);
void LowerOnCpuLoop(const MatrixProduct& product, Draft& draft);
void LowerOnPortableLoop(const MatrixProduct& product, Draft& draft);
void LowerOnAmpereLoop(const MatrixProduct& product, Draft& draft);  // F16, TF32 and 8-bit.
void LowerOnHopperLoop(const MatrixProduct& product, Draft& draft);  // Those, and F32.

// Copies matrices to a dense buffer of `storage`, with their columns padded by zeros to a multiple
// of `multiple`. With `panels`, each run of that many columns is a matrix of its own. The buffer
// is resident if all that it is made from is.
Matrices Pack(const Matrices& source, CType storage, int multiple, bool panels, Draft& draft);

// Pack's two halves, for other layouts. The epilogue is over the padded matrices.
BufferId AddPackedBuffer(const Matrices& source, const Shape& shape, CType storage, Draft& draft);
void LaunchPack(const Matrices& source, int multiple, const Epilogue& epilogue,
                const Target& target, KernelWriter writer);

}  // namespace fuseline
