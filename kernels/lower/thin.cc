// Matrix products that memory bounds.

#include "kernels/lower/fold.h"
#include "kernels/lower/matrix.h"

namespace fuseline {

// A product with very few rows or columns is bound by memory and would leave a tile almost empty.
// As a fold it streams the large operand once: a few rows of A that share a row of B are
// neighbours, and find it in cache. Fixed point cannot go this way, since its order is fixed.
bool IsThin(const MatrixProduct& p) {
  constexpr int64_t kFewRows = 4;
  if (p.fraction_bits > 0) return false;
  return p.m() == 1 || (p.n() == 1 && !p.a.gather) || (p.m() <= kFewRows && p.b.IsContiguous(2));
}

void LowerAsFold(const MatrixProduct& p, Draft& draft) {
  const CType sum = p.b.value->type;
  // Windows are read beside each row of B, so they are packed no wider than it is.
  const CType stored =
      sum == CType::kFloat && LoadsOf({p.a.value})[0].storage == CType::kHalf ? CType::kHalf : sum;
  const Matrices a = p.a.gather ? Pack(p.a, stored, 1, /*panels=*/false, draft) : p.a;
  const Shape domain = {p.batch(), p.n(), p.m(), p.k()};
  const Expression products =
      Apply(sum, "$0 * $1",
            {Remap(a.value, IndexMap::Broadcast({p.batch(), 1, p.m(), p.k()}, domain)),
             Remap(p.b.value, IndexMap::Broadcast({p.batch(), p.n(), 1, p.k()}, domain))});
  LowerFold({Monoid::Sum(), products}, {p.batch() * p.n() * p.m(), p.k()},
            p.epilogue.Remapped(IndexMap::Permute({p.batch(), p.m(), p.n()}, {0, 2, 1})), draft);
}

}  // namespace fuseline
