// Folds the rows of a matrix that an expression describes. Reductions, softmax and thin matrix
// products all come down to this.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "graph/ops/reduction.h"
#include "kernels/draft.h"
#include "kernels/expression.h"
#include "kernels/writer.h"

namespace fuseline {

// An associative and commutative operation, as OpenCL C over `a` and `b`.
struct Monoid {
  std::string identity;
  std::string_view combine;
  uint32_t positions = 0;  // See elements.cl.

  static Monoid Sum() { return {"0", "a + b"}; }
  // These keep a NaN, which fmax and fmin would drop.
  static Monoid FloatMax() { return {"-INFINITY", "a > b || a != a ? a : b"}; }
  static Monoid FloatMin() { return {"INFINITY", "a < b || a != a ? a : b"}; }

  // As IDENTITY and COMBINE.
  void DefineIn(KernelWriter& writer) const;
};

struct Fold {
  Monoid monoid;
  Expression elements;  // Over (rows, length). Its type is that of the result.
};

struct Rows {
  int64_t count;
  int64_t length;
};

// A tensor as a matrix whose rows each hold the elements of one reduction.
std::pair<Rows, IndexMap> AsRows(const Shape& shape, AxisSet reduced);

// The epilogue is over the rows, and gets each one's fold as the loop's result 0.
void LowerFold(const Fold& fold, Rows rows, const Epilogue& epilogue, Draft& draft);

}  // namespace fuseline
