// Softmax and layer normalization, which rewrite each row with what two folds of it give.

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numbers>
#include <utility>

#include "kernels/lower/lower.h"
#include "kernels/lower/teams.h"

namespace fuseline {
namespace {

using enum CType;

// result(deviation(x - centre), factor(sum of term(deviation(x - centre)))), for each x of a row.
// The functions are expressions of the loop's results.
struct Normalization {
  enum class Centre : uint8_t { kZero, kMean, kMaximum };

  Expression x;  // Over (rows, length).
  Centre centre;
  Expression deviation;
  Expression term;
  Expression factor;
  Expression result;

  bool by_mean() const { return centre == Centre::kMean; }
  // The sum carries a NaN to the whole row, so the maximum need not. Starting from a finite number,
  // it gives a piece of nothing but -Inf a sum of zero.
  Monoid monoid(const Target& target) const {
    if (by_mean()) return Monoid::Sum();
    return {"-FLT_MAX", target.is_cpu() ? "a > b ? a : b" : "fmax(a, b)"};  // One instruction.
  }
};

Expression Argument(int index = 0) { return FromLoop(kFloat, index); }

Expression Call(const Expression& function, absl::Span<const Expression> arguments) {
  return Epilogue{{}, {function}}.Given(arguments).values[0];
}

// Unaligned rows are stored well only as single elements, or where most of their vectors can be
// aligned in memory. A scale or a shift then is not, which costs four lanes all that they gain.
bool GainsByStaggering(const Teams& teams, const Epilogue& epilogue) {
  const auto dense = [](const Access& store) { return store.map.is_identity(); };
  return teams.along_row && teams.rows.length >= 16 * int64_t{teams.width} &&
         std::ranges::all_of(epilogue.stores, dense) &&
         teams.width > (LoadsOf(epilogue.values).empty() ? 1 : 4);
}

// Each returns the most vectors that a work-item holds, and cuts rows that are longer.
int ArrangeForCpu(Teams& teams) {
  constexpr int kHeld = 4096;  // In the second-level cache.
  // A long walk down a column defeats the prefetcher, which can follow this many rows at once.
  constexpr int kStreams = 32;
  const bool past_cache = teams.rows.count * teams.rows.length > (1 << 20);
  const bool far = !teams.along_row && past_cache && std::min(teams.run, teams.rows.length) > 256;
  teams.CutAfter(far ? kStreams : kHeld);
  return kHeld;
}

int ArrangeForGpu(const Target& target, const Epilogue& epilogue, Teams& teams) {
  constexpr int kMostFloats = 32;  // Half of the registers in the largest work-group.
  // Across rows each lane has its own exchange, so narrow vectors and small teams serve best.
  if (!teams.along_row) teams.width = std::min(teams.width, 4);
  const Teams unaligned = teams;
  teams.width = std::min(teams.width, VectorWidth(target, epilogue.stores));
  if (teams.run % teams.width != 0) {
    teams.staggered = GainsByStaggering(teams, epilogue);
    if (!teams.staggered) teams.width = 1;  // With neighbours side by side.
  }
  const int narrow = teams.NeighboursFor(64);
  const bool fits = teams.steps() <= kMostFloats / teams.width * LargestGroup(target) / narrow;
  if (!fits && teams.along_row) teams = unaligned;
  teams.OverlapIfRagged();
  teams.overlapping |= teams.staggered;

  const int most = kMostFloats / teams.width;
  // 64 bytes for each work-item keep memory busy.
  const int usual = teams.along_row ? std::min(most, 64 / teams.vector_bytes()) : most;
  int neighbours = teams.NeighboursFor(128);
  const auto grow = [&](int steps, int group) {
    while (teams.steps() > steps && 2 * teams.size * neighbours <= group) teams.size *= 2;
  };
  if (teams.along_row) grow(1, 32 / teams.vector_bytes());  // Stores must fill their sectors.
  grow(usual, target.group_size());
  if (!fits) {
    teams.CutAfter(usual);
  } else if (teams.steps() > most) {
    neighbours = narrow;
    grow(most, LargestGroup(target));
  }
  teams.per_group = std::max(neighbours, 128 / teams.size);  // Small groups spread few rows widely.
  // Each count is another program.
  return static_cast<int>(RoundUp(fits ? teams.steps() : usual, teams.width == 1 ? 4 : 1));
}

void LaunchRows(const Normalization& n, const Teams& teams, int held, const Epilogue& epilogue,
                Draft& draft) {
  const bool pieces = teams.pieces() > 1;
  KernelWriter writer(draft, teams.group_size());
  teams.DefineIn(writer);
  DefineFold("centre", n.monoid(draft.target), kFloat, writer);
  DefineFold("sum", Monoid::Sum(), kFloat, writer);
  writer.Define("HELD", held);
  writer.DefineFlag("CENTRED", n.centre != Normalization::Centre::kZero);
  writer.DefineFlag("BY_MEAN", n.by_mean());
  writer.DefineFlag("STAGGERED", teams.staggered);
  if (teams.staggered) writer.SpendRegisters(64);
  writer.DefineFlag("PIECES", pieces);
  writer.Loader("load_x", n.x, teams.elements());
  writer.Loader("deviation", n.deviation, teams.elements(), {kFloat});
  writer.Loader("term", n.term, teams.elements(), {kFloat});
  if (pieces) {
    writer.Stores(epilogue, teams.results(), {kFloat, kFloat, kFloat});
  } else {
    writer.Loader("factor", n.factor, teams.results(), {kFloat});
    writer.Stores(epilogue, teams.elements(), {kFloat, kFloat});
  }
  teams.Launch("normalize_rows", std::move(writer));
}

// No team can hold a whole row. So each piece is summed about its own centre, two small folds move
// those sums to the row's centre, and a last launch reads the row again.
void LowerInPieces(const Normalization& n, const Teams& teams, int held, const Epilogue& epilogue,
                   Draft& draft) {
  Epilogue partials;
  std::vector<Expression> own;  // A piece's centre, its sum and, for a mean, its length.
  for (int i = 0; i < (n.by_mean() ? 3 : 2); ++i) {
    const Access& store = partials.stores.emplace_back(teams.AddPartials(kFloat, draft));
    partials.values.push_back(Argument(i));
    own.push_back(Load(store.buffer, kFloat, store.map));
  }
  LaunchRows(n, teams, held, partials, draft);

  const auto [count, length] = teams.rows;
  const auto fold = [&](const Fold& pieces, const Expression& value) {
    const BufferId buffer = draft.AddBuffer(count * BytesOf(kFloat));
    LowerFold(pieces, {count, teams.pieces()}, {{{buffer, kFloat, {}}}, {value}}, draft);
    return Load(buffer, kFloat);
  };
  const auto repeated = [&](const Expression& value, int64_t times) {
    return Remap(value, IndexMap::Broadcast({count, 1}, {count, times}));
  };
  Expression centre = Apply(kFloat, "0", {});
  if (n.by_mean()) {
    centre = fold({n.monoid(draft.target), Apply(kFloat, "$0 * $1", {own[0], own[2]})},
                  Apply(kFloat, "$0 / $a", {Argument()}, {static_cast<float>(length)}));
  } else if (n.centre == Normalization::Centre::kMaximum) {
    centre = fold({n.monoid(draft.target), own[0]}, Argument());
  }
  const auto deviation = [&](const Expression& x, int64_t times) {
    return Call(n.deviation, {Apply(kFloat, "$0 - $1", {x, repeated(centre, times)})});
  };
  const Expression move = Call(n.term, {deviation(own[0], teams.pieces())});
  Expression sums = own[1];
  if (n.by_mean()) sums = Apply(kFloat, "$0 + $1 * $2", {sums, move, own[2]});
  if (n.centre == Normalization::Centre::kMaximum) sums = Apply(kFloat, "$0 * $1", {sums, move});
  const Expression factor = repeated(fold({Monoid::Sum(), sums}, n.factor), length);
  LowerElementwise(epilogue.Given({deviation(n.x, length), factor}), count * length, draft);
}

// The epilogue is over (rows, length).
void LowerNormalization(const Normalization& n, Rows rows, const Epilogue& epilogue, Draft& draft) {
  Teams teams(draft.target, n.x, rows);
  const int held =
      draft.target.is_cpu() ? ArrangeForCpu(teams) : ArrangeForGpu(draft.target, epilogue, teams);
  (teams.pieces() > 1 ? LowerInPieces : LaunchRows)(n, teams, held, epilogue.Given({n.result}),
                                                    draft);
}

}  // namespace

void Lower(const Softmax& op, const Site& site, Draft& draft) {
  const auto [rows, map] = AsRows(site.result.shape, op.ReducedAxes(site.result.rank()));
  // With beta's sign in x and its size applied after the subtraction, nothing can overflow.
  const Expression x = Apply(kFloat, op.beta < 0 ? "-$0" : "$0", {Remap(site.operands[0], map)});
  const auto power = [](float beta) {
    return Apply(kFloat, "math_decay$W($0 * $a)", {Argument()},
                 {std::min(beta * std::numbers::log2e_v<float>, FLT_MAX)});
  };
  Normalization n = {x, Normalization::Centre::kMaximum};
  if (op.log) {
    n.deviation = Apply(kFloat, "$0 * $a", {Argument()}, {std::abs(op.beta)});
    n.term = power(1);
    n.factor = Apply(kFloat, "log($0)", {Argument()});
  } else {
    n.deviation = power(std::abs(op.beta));
    n.term = Argument();
    n.factor = Apply(kFloat, "1 / $0", {Argument()});
  }
  n.result = Apply(kFloat, op.log ? "$0 - $1" : "$0 * $1", {Argument(0), Argument(1)});
  LowerNormalization(n, rows, site.epilogue.Remapped(map), draft);
}

// The variance comes from centred values, so a large mean costs it no accuracy.
void Lower(const Normalize& op, const Site& site, Draft& draft) {
  const Rows rows = AsRows(site.result.shape, op.ReducedAxes(site.result.rank())).first;
  LowerNormalization(
      {.x = site.operands[0],
       .centre = op.centered ? Normalization::Centre::kMean : Normalization::Centre::kZero,
       .deviation = Argument(),
       .term = Apply(kFloat, "$0 * $0", {Argument()}),
       .factor = Apply(kFloat, "1 / sqrt($0 / $a + $b)", {Argument()},
                       {static_cast<float>(rows.length), op.epsilon}),
       .result = Apply(kFloat, "$0 * $1", {Argument(0), Argument(1)})},
      rows, site.epilogue, draft);
}

}  // namespace fuseline
