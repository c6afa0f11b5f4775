#include "kernels/lower/fold.h"

#include <algorithm>
#include <utility>

#include "kernels/lower/teams.h"

namespace fuseline {
namespace {

// Running results for a strip of this many vectors take half of a first-level cache.
constexpr int kStrip = 256;

// A multiprocessor needs tens of kilobytes on their way to keep its share of memory busy. A CPU
// gains only by following several rows, or by a whole cache line of bytes in each turn of its loop.
int LoadsInFlight(const Target& target, const Teams& teams) {
  if (target.is_cpu()) return teams.along_row && BytesOf(teams.heaviest.storage) > 1 ? 1 : 4;
  return teams.width == 1 ? 8 : 4;
}

void ArrangeForCpu(const Target& target, Teams& teams) {
  int64_t pieces = CeilDiv(teams.steps(), kMostSteps);
  if (!teams.along_row) {
    // Each core should have a few units: by pieces where rows are long, and else by strips.
    const int64_t wanted = int64_t{4} * target.compute_units;
    const int64_t strips = CeilDiv(teams.units(), kStrip);
    if (teams.rows.count * teams.rows.length > (1 << 18)) {
      pieces = std::max(pieces, std::min(wanted / strips, teams.steps() / 128));
    }
    const int64_t even =
        CeilDiv(teams.units(), std::max(strips, wanted / std::max<int64_t>(pieces, 1)));
    teams.per_group = static_cast<int>(std::max(even, std::min<int64_t>(teams.units(), 16)));
  }
  if (pieces > 1) teams.CutAfter(CeilDiv(teams.steps(), pieces));
}

// Teams in groups of up to `largest`, whose neighbours read at least `bytes` together.
Teams Grown(Teams teams, const Target& target, int largest, int bytes) {
  const int64_t resident = target.compute_units * kResident;
  const int neighbours = teams.NeighboursFor(bytes);
  const int64_t round = LoadsInFlight(target, teams);
  for (; 2 * teams.size * neighbours <= largest && teams.steps() > 1; teams.size *= 2) {
    const bool idle = 2 * teams.units() * teams.size <= resident;
    // Larger teams read longer runs and end more evenly. A few rounds pay for their exchange.
    const bool short_reads = teams.along_row && teams.size * teams.vector_bytes() < bytes;
    const bool busy = teams.steps() > (short_reads ? 1 : 3) * round;
    const bool in_usual_group = 2 * teams.size * neighbours <= target.group_size();
    if (!idle && (!busy || !in_usual_group)) break;
  }
  teams.per_group = std::max(neighbours, target.group_size() / teams.size);
  return teams;
}

void ArrangeForGpu(const Target& target, CType type, Teams& teams) {
  // Across rows, unaligned vectors pay only in a long stream, and only if none straddles two runs.
  const bool stream = teams.run == teams.rows.count && teams.run * teams.rows.length > (1 << 22);
  if (!teams.along_row && teams.run % teams.width != 0 && !stream) teams.width = 1;
  teams.OverlapIfRagged();
  // The results of a work-group meet in local memory.
  const int largest =
      std::min(LargestGroup(target), (32 << 10) / (teams.result_width() * BytesOf(type)));
  // A second launch costs as much as several rounds of loads, so one alone is worth larger groups
  // and, if it is soon over, reads as short as a sector.
  for (const int bytes : {128, 64, 32}) {
    const Teams whole = Grown(teams, target, largest, bytes);
    const int64_t blocks = whole.row_blocks();
    const bool fills = 4 * blocks >= 3 * int64_t{target.compute_units};
    const bool even = 4 * blocks >= 3 * RoundUp(blocks, target.compute_units);
    const bool brief = whole.steps() <= 6 * int64_t{LoadsInFlight(target, teams)};
    if (brief ? fills || bytes == 32 : even && bytes == 128 && whole.steps() <= kMostSteps) {
      teams = whole;
      return;
    }
  }
  teams = Grown(teams, target, target.group_size(), teams.overlapping ? 256 : 128);
  const int64_t pieces =
      target.compute_units * kResident / (teams.row_blocks() * teams.group_size());
  const int64_t steps = CeilDiv(teams.steps(), std::max<int64_t>(pieces, 1));
  teams.CutAfter(std::min(RoundUp(steps, LoadsInFlight(target, teams)), kMostSteps));
}

}  // namespace

void Monoid::DefineIn(KernelWriter& writer) const {
  writer.Define("IDENTITY", absl::StrCat("(", identity, ")"));
  writer.Define("COMBINE(a, b)", absl::StrCat("(", combine, ")"));
}

std::pair<Rows, IndexMap> AsRows(const Shape& shape, AxisSet reduced) {
  Rows rows = {1, 1};
  Shape order;
  for (const bool inner : {false, true}) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (reduced[axis] != inner) continue;
      order.push_back(static_cast<int64_t>(axis));
      (inner ? rows.length : rows.count) *= shape[axis];
    }
  }
  return {rows, IndexMap::Permute(shape, order)};
}

void LowerFold(const Fold& fold, Rows rows, const Epilogue& epilogue, Draft& draft) {
  const Target& target = draft.target;
  const CType type = fold.elements->type;
  for (Fold pass = fold;;) {
    Teams teams(target, pass.elements, rows);
    if (target.is_cpu()) {
      ArrangeForCpu(target, teams);
    } else {
      ArrangeForGpu(target, type, teams);
    }
    Epilogue stores = epilogue;
    if (teams.pieces() > 1) stores = {{teams.AddPartials(type, draft)}, {FromLoop(type)}};

    KernelWriter writer(draft, target.is_cpu() ? 1 : teams.group_size());
    writer.SpendRegisters(64);
    teams.DefineIn(writer);
    DefineFold("fold", pass.monoid, type, writer);
    writer.Define("Sum", NameOf(type));
    writer.Define("POSITIONS", pass.monoid.positions);
    // A round takes as long however few of its loads are inside the row.
    const bool brief = !target.is_cpu() && teams.steps() <= 2;
    writer.Define("IN_FLIGHT", brief ? 2 : LoadsInFlight(target, teams));
    writer.Loader("load_elements", pass.elements, teams.elements());
    writer.Include("elements");
    writer.Stores(stores, teams.results(), {type});
    const bool strips = target.is_cpu() && !teams.along_row;
    if (strips) {
      writer.Define("STRIP", kStrip);
      writer.Unsigned("strip", int64_t{teams.per_group} * teams.width);
    }
    teams.Launch(strips ? "reduce_strips" : "reduce", std::move(writer));
    if (teams.pieces() == 1) return;
    pass.monoid.positions = 0;
    pass.elements = Load(stores.stores[0].buffer, type, stores.stores[0].map);
    rows.length = teams.pieces();
  }
}

}  // namespace fuseline
