// Matrix products that memory bounds.

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <utility>

#include "graph/limits.h"
#include "kernels/lower/fold.h"
#include "kernels/lower/matrix.h"
#include "kernels/lower/teams.h"

namespace fuseline {
namespace {

constexpr int64_t kFewRows = 4;
constexpr int kColumns = 4;  // Of the result, in a unit of few_rows.cl.

// Whole cache lines, and then as many work-items as stay resident, or pay for their exchange.
void ArrangeForGpu(const Target& target, CType sum, Teams& teams) {
  const auto wants_more = [&] {
    return teams.size * teams.vector_bytes() < 128 ||
           teams.steps() > std::max(4, teams.together / 2) ||
           2 * teams.units() * teams.size <= target.compute_units * kResident;
  };
  // The results of a work-group meet in local memory.
  const int largest = std::min(target.group_size(), (16 << 10) / (teams.together * BytesOf(sum)));
  while (teams.size < largest && teams.steps() > 1 && wants_more()) teams.size *= 2;
  teams.per_group = std::max(1, 128 / teams.size);
}

// How few_rows.cl shares out this product, if it suits it.
std::optional<Teams> FewRowsTeams(const MatrixProduct& p, const Target& target) {
  if (p.m() > kFewRows || p.n() < kColumns || !p.b.IsContiguous(2)) return std::nullopt;
  Teams teams(target, p.b.value, {p.batch() * p.n(), p.k()});
  if (!teams.along_row) return std::nullopt;  // Zero points can outweigh very short rows.
  teams.together = static_cast<int>(std::bit_ceil(static_cast<unsigned>(p.m()))) * kColumns;
  teams.rows.count = p.batch() * CeilDiv(p.n(), kColumns) * teams.together;
  teams.width = std::min(teams.width, target.is_cpu() ? target.vector_floats : 8);
  teams.OverlapIfRagged();
  if (!target.is_cpu()) ArrangeForGpu(target, p.b.value->type, teams);

  // Only a plain fold cuts rows: to bound each chain of roundings, or to fill the device.
  const int64_t most_on_gpu = teams.row_blocks() >= target.compute_units ? 256 : 8;
  const bool too_long = teams.steps() > (target.is_cpu() ? kMostSteps : most_on_gpu);
  // A CPU's prefetcher follows short rows better one after another than four abreast.
  const bool too_short = target.is_cpu() && p.m() == 1 && p.k() < 1024;
  if (too_long || too_short || teams.rows.count > kMaxElements) return std::nullopt;
  return teams;
}

void LowerFewRows(const MatrixProduct& p, const Matrices& a, const Teams& teams, Draft& draft) {
  const CType sum = p.b.value->type;
  const int rows = teams.together / kColumns;
  KernelWriter writer(draft, teams.group_size());
  writer.SpendRegisters(rows > 2 ? 96 : 64);
  teams.DefineIn(writer);
  DefineFold("fold", Monoid::Sum(), sum, writer);
  writer.Define("Sum", NameOf(sum));
  writer.Define("ROWS", rows);
  writer.Unsigned("m", p.m());
  writer.Unsigned("n", p.n());
  writer.Divisor("column_units", CeilDiv(p.n(), kColumns));
  writer.Loader("load_a", a.value, {a.shape(), 2, teams.width, teams.overlapping});
  writer.Loader("load_b", p.b.value, {p.b.shape(), 2, teams.width, teams.overlapping});
  writer.Stores(p.epilogue, {{p.batch(), p.m(), p.n()}, 2, kColumns, p.n() % kColumns != 0}, {sum});
  teams.Launch("few_rows", std::move(writer));
}

}  // namespace

// A product with very few rows or columns is bound by memory and would leave a tile almost empty.
// As a fold it streams the large operand once. Fixed point cannot, since its order is fixed.
bool IsThin(const MatrixProduct& p) {
  if (p.fraction_bits > 0) return false;
  return p.m() == 1 || (p.n() == 1 && !p.a.gather) || (p.m() <= kFewRows && p.b.IsContiguous(2));
}

void LowerAsFold(const MatrixProduct& p, Draft& draft) {
  const CType sum = p.b.value->type;
  // Windows are read beside each row of B, so they are packed no wider than it is.
  const CType stored =
      sum == CType::kFloat && LoadsOf({p.a.value})[0].storage == CType::kHalf ? CType::kHalf : sum;
  const auto unpadded = static_cast<int>(std::gcd(p.k(), 8));
  const Matrices a = p.a.gather ? Pack(p.a, stored, unpadded, /*panels=*/false, draft) : p.a;
  if (const std::optional<Teams> teams = FewRowsTeams(p, draft.target)) {
    LowerFewRows(p, a, *teams, draft);
    return;
  }
  const Shape domain = {p.batch(), p.n(), p.m(), p.k()};
  const Expression products =
      Apply(sum, "$0 * $1",
            {Remap(a.value, IndexMap::Broadcast({p.batch(), 1, p.m(), p.k()}, domain)),
             Remap(p.b.value, IndexMap::Broadcast({p.batch(), p.n(), 1, p.k()}, domain))});
  LowerFold({Monoid::Sum(), products}, {p.batch() * p.n() * p.m(), p.k()},
            p.epilogue.Remapped(IndexMap::Permute({p.batch(), p.m(), p.n()}, {0, 2, 1})), draft);
}

}  // namespace fuseline
