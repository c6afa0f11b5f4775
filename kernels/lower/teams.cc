#include "kernels/lower/teams.h"

#include <bit>
#include <utility>

#include "kernels/lower/lower.h"

namespace fuseline {
namespace {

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

}  // namespace

Teams::Teams(const Target& target, const Expression& value, Rows matrix)
    : rows(matrix), heaviest(Heaviest(LoadsOf({value}))) {
  const auto run_along = [&](int axis) {
    return heaviest.map.RunAlong({rows.count, rows.length}, axis);
  };
  along_row = run_along(0) == 0;
  run = std::max(run_along(0), run_along(1));
  // The running results must fit the registers.
  width = std::min(VectorWidth(target, {heaviest}, run), 64 / BytesOf(value->type));
}

int Teams::NeighboursFor(int bytes) const {
  if (along_row) return 1;
  const auto all = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(units())));
  return static_cast<int>(std::clamp<int64_t>(bytes / vector_bytes(), 1, all));
}

Access Teams::AddPartials(CType type, Draft& draft) const {
  return {draft.AddBuffer(rows.count * pieces() * BytesOf(type)), type,
          along_row ? IndexMap() : IndexMap::Permute({pieces(), rows.count}, {1, 0})};
}

void Teams::DefineIn(KernelWriter& writer) const {
  writer.DefineFlag("ALONG_ROW", along_row);
  writer.Define("WIDTH", width);
  writer.Define("RESULT_WIDTH", result_width());
  writer.DefineFlag("OVERLAPPING", overlapping);
  writer.Unsigned("rows", rows.count);
  writer.Unsigned("length", rows.length);
  writer.Unsigned("piece", piece == 0 ? rows.length : piece);
  writer.Unsigned("team_shift", std::countr_zero(static_cast<unsigned>(size)));
  writer.Divisor("row_blocks", row_blocks());
  writer.Unsigned("blocks", row_blocks() * pieces());
  writer.Include("team");
}

void Teams::Launch(std::string_view kernel, KernelWriter writer) const {
  const std::string detail =
      absl::StrCat(width, " lanes ", along_row ? "along" : "across", " rows, teams of ", size,
                   pieces() > 1 ? ", first pass" : "");
  std::move(writer).LaunchUnits(kernel, row_blocks() * pieces(),
                                CeilDiv(rows.length, pieces()) * result_width() * per_group, detail,
                                /*unit_per_group=*/true);
}

void DefineFold(std::string_view name, const Monoid& monoid, CType type, KernelWriter& writer) {
  writer.Define("FOLD", name);
  writer.Define("Total", NameOf(type));
  monoid.DefineIn(writer);
  writer.Include("fold");
}

}  // namespace fuseline
