// Kernels that slide a window over an image.

#pragma once

#include "graph/ops/window.h"
#include "kernels/draft.h"
#include "kernels/expression.h"
#include "kernels/lower/fold.h"
#include "kernels/writer.h"

namespace fuseline {

// Where the windows of one convolution or pooling lie.
struct Sliding {
  Image image;
  Window window;
  HeightWidth taps;
  HeightWidth positions;

  // What rows_gather.cl and window.cl call the window's arguments, without out_height and
  // out_width.
  void DefineIn(KernelWriter& writer) const;
};

// From an image in NHWC order, to the same in `layout`.
IndexMap FromNhwc(const Image& image, ImageLayout layout);

// Folds each window channel by channel. `x` is over the image, the optional `weights` over
// [1, taps, taps, channels] and the epilogue over the result, all in NHWC order; `layout` tells
// how they lie in memory. The epilogue gets the fold, and the number of taps inside the image.
void LowerWindowFold(const Sliding& sliding, ImageLayout layout, const Monoid& monoid,
                     const Expression& x, const Expression& weights, const Epilogue& epilogue,
                     Draft& draft);

}  // namespace fuseline
