// Turns one fused kernel into launches: chooses a main loop and its tiles, and writes its source.

#pragma once

#include <vector>

#include "graph/graph.h"
#include "kernels/draft.h"
#include "kernels/expression.h"

namespace fuseline {

// An anchor node where it stands. Its result is not empty, but its operands may be.
struct Site {
  std::vector<Expression> operands;  // Each over its own shape.
  std::vector<TensorType> types;     // Of the operands.
  TensorType result;
  Epilogue epilogue;  // Over the result, which is the loop's result 0.
};

void Lower(const Gemm& op, const Site& site, Draft& draft);
void Lower(const Conv2d& op, const Site& site, Draft& draft);
void Lower(const LocallyConnected& op, const Site& site, Draft& draft);
void Lower(const Pool2d& op, const Site& site, Draft& draft);
void Lower(const Resize& op, const Site& site, Draft& draft);
void Lower(const Reduce& op, const Site& site, Draft& draft);
void Lower(const Softmax& op, const Site& site, Draft& draft);
void Lower(const Normalize& op, const Site& site, Draft& draft);
void Lower(const Attention& op, const Site& site, Draft& draft);
void Lower(const Concat& op, const Site& site, Draft& draft);
void Lower(const Gather& op, const Site& site, Draft& draft);

// A kernel that has no anchor.
void LowerElementwise(const Epilogue& epilogue, int64_t count, Draft& draft);

// The lanes of a vector that moves these buffers: 16 bytes of the widest on a GPU, and on a CPU
// as many as OpenCL has. Where only `run` elements lie together, it narrows in few steps, since
// each width is another program.
int VectorWidth(const Target& target, absl::Span<const Access> accesses, int64_t run = INT64_MAX);

}  // namespace fuseline
