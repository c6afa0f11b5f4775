// Kernels that have no main loop.

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/lower/lower.h"
#include "kernels/writer.h"

namespace fuseline {
namespace {

std::vector<Access> AccessesOf(const Epilogue& epilogue) {
  std::vector<Access> accesses = LoadsOf(epilogue.values);
  accesses.insert(accesses.end(), epilogue.stores.begin(), epilogue.stores.end());
  return accesses;
}

// The domain as (matrices, rows, columns), if this access runs down the columns of such matrices.
std::optional<Shape> MatricesCrossedBy(const Access& access, int64_t count) {
  if (access.map.steps().size() != 1) return std::nullopt;
  const Layout& digits = access.map.steps()[0].digits;
  const auto* down = std::ranges::find(digits, 1, &Digit::stride);
  if (down == digits.end() || digits.back().stride <= 1) return std::nullopt;
  Shape shape = {1, down->size, 1};
  for (const Digit& digit : digits) {
    if (&digit != down) shape[&digit < down ? 0 : 2] *= digit.size;
  }
  return Product(shape) == count ? std::optional(shape) : std::nullopt;
}

// The term to pass through the tile: the earliest that has every load that crosses these matrices
// or, if other large loads come into that, one that has some.
Expression StagedTerm(absl::Span<const Expression> terms, const Shape& matrices) {
  const auto crosses = [&](const Access& load) {
    return MatricesCrossedBy(load, Product(matrices)) == matrices;
  };
  const auto crossings = [&](const Expression& term) {
    return std::ranges::count_if(LoadsOf({term}), crosses);
  };
  const auto suits = [&](const Access& load) { return crosses(load) || load.map.repeats(); };
  Expression staged = *std::ranges::max_element(terms, {}, crossings);
  while (const auto* formula = std::get_if<Formula>(&staged->source)) {
    const Expression& most = *std::ranges::max_element(formula->operands, {}, crossings);
    if (crossings(most) < crossings(staged) && std::ranges::all_of(LoadsOf({staged}), suits)) break;
    staged = Expression(most);
  }
  return staged;
}

// Below this, the lines that neighbours share stay in cache without a tile.
constexpr int64_t kLeastTileSide = 16;

void LowerTransposing(const Epilogue& epilogue, const Shape& matrices, Draft& draft) {
  const int64_t rows = matrices[1];
  const int64_t columns = matrices[2];
  const Expression staged = StagedTerm(epilogue.values, matrices);
  const Epilogue rest = {epilogue.stores, Replace(epilogue.values, staged, FromLoop(staged->type))};

  // At most 16 KB, so that a multiprocessor holds eight; oblong for narrow matrices.
  const int bytes = BytesOf(staged->type);
  int side = 128;
  while (side * side * bytes > (16 << 10)) side /= 2;
  const int skew = side / kLeastTileSide;
  int tile_rows = side;
  if (std::min(rows, columns) <= side / 2) tile_rows = rows < columns ? side / skew : side * skew;
  const int tile_columns = side * side / tile_rows;

  // A GPU moves unaligned rows best as single elements, with neighbours side by side.
  const auto lanes = [&](absl::Span<const Access> accesses, int64_t size) {
    const int width = VectorWidth(draft.target, accesses);
    if (draft.target.is_cpu()) return width;
    return size % width == 0 ? std::min(width, side * side / draft.target.group_size()) : 1;
  };
  const int down = lanes(LoadsOf({staged}), rows);
  const int across = lanes(AccessesOf(rest), columns);
  const int64_t tiles = matrices[0] * CeilDiv(rows, tile_rows) * CeilDiv(columns, tile_columns);

  KernelWriter writer(draft);
  writer.SpendRegisters(48);
  writer.Define("Staged", NameOf(staged->type));
  writer.Define("TILE_ROWS", tile_rows);
  writer.Define("TILE_COLUMNS", tile_columns);
  writer.Define("DOWN", down);
  writer.Define("ACROSS", across);
  writer.Unsigned("rows", rows);
  writer.Unsigned("columns", columns);
  writer.Divisor("row_tiles", CeilDiv(rows, tile_rows));
  writer.Divisor("column_tiles", CeilDiv(columns, tile_columns));
  writer.Unsigned("tiles", tiles);
  writer.Loader("load_staged", staged, {matrices, 1, down});
  writer.Stores(rest, {matrices, 2, across}, {staged->type});
  std::move(writer).LaunchUnits("transpose", tiles, int64_t{side} * side,
                                absl::StrCat(tile_rows, "x", tile_columns, " tiles"),
                                /*unit_per_group=*/true);
}

}  // namespace

int VectorWidth(const Target& target, absl::Span<const Access> accesses, int64_t run) {
  int bytes = 1;
  for (const Access& access : accesses) bytes = std::max(bytes, BytesOf(access.storage));
  const int widest = target.is_cpu() ? 16 : 16 / bytes;
  if (run >= widest) return widest;
  return run >= 4 ? 4 : 1;
}

void LowerElementwise(const Epilogue& epilogue, int64_t count, Draft& draft) {
  // A scattered store costs more than a scattered load, so the first store sets the order.
  const Access& first = epilogue.stores[0];
  const bool reorder = MatricesCrossedBy(first, count) && first.map.is_permutation();
  const Epilogue ordered = reorder ? epilogue.Remapped(first.map.Inverse()) : epilogue;
  for (const Access& load : LoadsOf(ordered.values)) {
    const std::optional<Shape> matrices = MatricesCrossedBy(load, count);
    if (matrices && std::min((*matrices)[1], (*matrices)[2]) >= kLeastTileSide) {
      LowerTransposing(ordered, *matrices, draft);
      return;
    }
  }
  const int width = VectorWidth(draft.target, AccessesOf(ordered));
  KernelWriter writer(draft);
  writer.Define("WIDTH", width);
  writer.Unsigned("count", count);
  writer.Stores(ordered, {{count}, 0, width});
  std::move(writer).LaunchUnits("elementwise", CeilDiv(count, width), width,
                                absl::StrCat(width, " lanes"));
}

}  // namespace fuseline
