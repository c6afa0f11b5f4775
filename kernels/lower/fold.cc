#include "kernels/lower/fold.h"

#include <algorithm>
#include <utility>

#include "kernels/lower/lower.h"

namespace fuseline {
namespace {

// The choices that team.cl describes.
struct Teams {
  Rows rows;
  bool along_row = true;
  int width = 1;
  int shift = 0;  // A team has 2^shift work-items.
  int64_t piece = 1;

  int result_width() const { return along_row ? 1 : width; }
  int64_t units() const { return CeilDiv(rows.count, result_width()); }
  int64_t stride() const { return int64_t{width / result_width()} << shift; }
  int64_t steps() const { return CeilDiv(rows.length, stride()); }  // Of one work-item, uncut.
  int64_t pieces() const { return std::max<int64_t>(1, CeilDiv(rows.length, piece)); }
  int64_t row_blocks(const Target& t) const { return CeilDiv(units(), t.group_size() >> shift); }
  Traversal traversal() const { return {{rows.count, rows.length}, along_row ? 1 : 0, width}; }
};

// The load that touches the most memory, which the others must suit.
Access Heaviest(const std::vector<Access>& loads) {
  if (loads.empty()) return {0, CType::kFloat, {}};  // Any order suits arithmetic on scalars.
  return *std::ranges::max_element(loads, {}, [](const Access& load) {
    double share = BytesOf(load.storage);
    for (const IndexStep& step : load.map.steps()) {
      for (const Digit& digit : step.digits) share /= digit.stride == 0 ? digit.size : 1;
    }
    return share;
  });
}

// Lanes go where memory is contiguous. Returns how far it is.
int64_t ChooseDirection(const Access& load, Teams& teams) {
  const auto axes = load.map.Split({teams.rows.count, teams.rows.length});
  const auto run = [&](int axis) {
    return axes && !(*axes)[axis].empty() && (*axes)[axis].back().stride == 1
               ? (*axes)[axis].back().size
               : 0;
  };
  teams.along_row = run(0) == 0;
  return std::max(run(0), run(1));
}

void ChooseForGpu(const Target& target, Teams& teams) {
  const int64_t full = int64_t{target.compute_units} * 1024;  // Work-items that hide latency.
  // Across rows, eight neighbours must stay in step to read whole cache lines.
  const int64_t least_teams = teams.along_row ? 1 : std::min<int64_t>(8, teams.units());
  const auto can_grow = [&] {
    return (target.group_size() >> (teams.shift + 1)) >= least_teams && teams.steps() > 1;
  };
  // Along a row, larger teams read longer runs; eight steps each still pay for their barriers.
  while (can_grow() &&
         ((teams.along_row && teams.steps() >= 16) || (teams.units() << teams.shift) < full)) {
    ++teams.shift;
  }
}

int64_t CountPieces(const Target& target, const Teams& teams, int64_t run) {
  // Bounds the length of each chain of roundings, and gives a CPU's cores a share each.
  constexpr int64_t kMostSteps = 4096;
  int64_t pieces = CeilDiv(teams.steps(), kMostSteps);
  if (target.is_cpu()) {
    // A walk down a column defeats the prefetcher, which can follow this many rows at once.
    constexpr int64_t kStreams = 32;
    const bool past_cache = teams.rows.count * teams.rows.length > (1 << 20);
    if (!teams.along_row && past_cache && run >= 256 && teams.steps() > 2 * kStreams) {
      pieces = CeilDiv(teams.steps(), kStreams);
    }
  } else if (const int64_t blocks = teams.row_blocks(target);
             blocks < 4 * int64_t{target.compute_units} && teams.steps() > 32) {
    // Below 32 steps, a second launch costs more than idle multiprocessors do.
    pieces =
        std::max(pieces, std::min(8 * int64_t{target.compute_units} / blocks, teams.steps() / 8));
  }
  return std::max<int64_t>(pieces, 1);
}

Teams ChooseTeams(const Target& target, const Expression& elements, Rows rows) {
  const std::vector<Access> loads = LoadsOf({elements});
  Teams teams = {rows};
  const int64_t run = ChooseDirection(Heaviest(loads), teams);
  teams.width = VectorWidth(target, {Heaviest(loads)}, run);
  // Four chains of results and of loads must fit the registers.
  teams.width = std::min(teams.width, (target.is_cpu() ? 64 : 32) / BytesOf(elements->type));
  if (!target.is_cpu()) ChooseForGpu(target, teams);
  teams.piece = std::max<int64_t>(1, CeilDiv(teams.steps(), CountPieces(target, teams, run))) *
                teams.stride();
  return teams;
}

void DefineTeams(const Teams& teams, const Target& target, KernelWriter& writer) {
  writer.DefineFlag("ALONG_ROW", teams.along_row);
  writer.Define("WIDTH", teams.width);
  writer.DefineFlag("RAGGED_ROWS",
                    !teams.along_row && (target.is_cpu() || teams.rows.count % teams.width != 0));
  writer.Unsigned("rows", teams.rows.count);
  writer.Unsigned("length", teams.rows.length);
  writer.Unsigned("piece", teams.piece);
  writer.Unsigned("team_shift", teams.shift);
  writer.Divisor("row_blocks", teams.row_blocks(target));
  writer.Unsigned("blocks", teams.row_blocks(target) * teams.pieces());
  writer.Include("team");
}

void DefineFold(std::string_view name, const Fold& fold, const Teams& teams, KernelWriter& writer) {
  const std::string loader = absl::StrCat(name, "_elements");
  writer.Loader(loader, fold.elements, teams.traversal(), {CType::kFloat});
  writer.Define("FOLD", name);
  writer.Define("ELEMENTS", loader);
  writer.Define("Total", NameOf(fold.elements->type));
  writer.DefineFlag("WITH_POSITION", fold.monoid.with_position);
  fold.monoid.DefineIn(writer);
  writer.Include("fold");
}

void LaunchTeams(std::string_view kernel, const Teams& teams, const Target& target,
                 KernelWriter writer) {
  const std::string detail =
      absl::StrCat(teams.width, " lanes ", teams.along_row ? "along" : "across", " rows, teams of ",
                   1 << teams.shift, teams.pieces() > 1 ? ", first pass" : "");
  std::move(writer).LaunchUnits(kernel, teams.row_blocks(target) * teams.pieces(),
                                teams.piece * teams.result_width(), detail,
                                /*unit_per_group=*/true);
}

// Runs a fold into a new buffer, and returns its value over (rows, length).
Expression FoldAside(const Fold& fold, Rows rows, Draft& draft) {
  const BufferId buffer = draft.AddBuffer(rows.count * BytesOf(CType::kFloat));
  LowerFold(fold, rows, {{{buffer, CType::kFloat, {}}}, {FromLoop(CType::kFloat)}}, draft);
  return Load(buffer, CType::kFloat,
              IndexMap::Broadcast({rows.count, 1}, {rows.count, rows.length}));
}

}  // namespace

void Monoid::DefineIn(KernelWriter& writer) const {
  writer.Define("IDENTITY", absl::StrCat("(", identity, ")"));
  writer.Define("COMBINE(a, b)", absl::StrCat("(", combine, ")"));
}

void LowerFold(const Fold& fold, Rows rows, const Epilogue& epilogue, Draft& draft) {
  const CType type = fold.elements->type;
  for (Fold pass = fold;;) {
    const Teams teams = ChooseTeams(draft.target, pass.elements, rows);
    const int64_t pieces = teams.pieces();
    Epilogue stores = epilogue;
    if (pieces > 1) {  // The results lie as the elements did, so the next pass reads them alike.
      const Access partial = {
          draft.AddBuffer(rows.count * pieces * BytesOf(type)), type,
          teams.along_row ? IndexMap() : IndexMap::Permute({pieces, rows.count}, {1, 0})};
      stores = {{partial}, {FromLoop(type)}};
    }
    KernelWriter writer(draft);
    writer.Define("Sum", NameOf(type));
    DefineTeams(teams, draft.target, writer);
    DefineFold("fold", pass, teams, writer);
    writer.Stores(stores, {{rows.count, pieces}, 0, teams.result_width()}, {type});
    LaunchTeams("reduce", teams, draft.target, std::move(writer));
    if (pieces == 1) return;
    pass.monoid.with_position = false;
    pass.elements = Load(stores.stores[0].buffer, type, stores.stores[0].map);
    rows.length = pieces;
  }
}

void LowerNormalization(const Fold& first, const Fold& second, Rows rows, const Epilogue& epilogue,
                        Draft& draft) {
  const Teams teams = ChooseTeams(draft.target, first.elements, rows);
  if (teams.pieces() > 1) {  // No team sees a whole row, so each sweep is a launch.
    const Expression earlier = FoldAside(first, rows, draft);
    const Expression elements = Epilogue{{}, {second.elements}}.Given({earlier}).values[0];
    const Expression later = FoldAside({second.monoid, elements}, rows, draft);
    const IndexMap as_in_memory =
        teams.along_row ? IndexMap() : IndexMap::Permute({rows.count, rows.length}, {1, 0});
    LowerElementwise(epilogue.Given({earlier, later}).Remapped(as_in_memory),
                     rows.count * rows.length, draft);
    return;
  }
  KernelWriter writer(draft);
  DefineTeams(teams, draft.target, writer);
  DefineFold("first_fold", first, teams, writer);
  DefineFold("second_fold", second, teams, writer);
  writer.Stores(epilogue, teams.traversal(), {CType::kFloat, CType::kFloat});
  LaunchTeams("normalize_rows", teams, draft.target, std::move(writer));
}

}  // namespace fuseline
