#include "kernels/lower/tiles.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "kernels/lower/fold.h"

namespace fuseline {
namespace {

constexpr int kBand = 16;

// Those that depend on a sum. The others mostly serve a whole column.
int TermsAfterLoop(const Epilogue& epilogue) {
  absl::flat_hash_set<const Term*> after;
  const auto is_after = [&](const Expression& operand) { return after.contains(operand.get()); };
  for (const Term* term : TermsOf(epilogue.values)) {
    const auto* formula = std::get_if<Formula>(&term->source);
    if (formula != nullptr ? std::ranges::any_of(formula->operands, is_after)
                           : term->access() == nullptr) {
      after.insert(term);
    }
  }
  return static_cast<int>(after.size());
}

void DefineOrder(const TensorOperands& operands, const Tiling& tiling, KernelWriter& writer) {
  const MatrixProduct& p = operands.product;
  const int64_t row_tiles = CeilDiv(p.m(), tiling.tile.m);
  const int64_t column_tiles = CeilDiv(p.n(), tiling.tile.n);
  writer.Define("TILE_M", tiling.tile.m);
  writer.Define("TILE_N", tiling.tile.n);
  writer.Define("BAND", kBand);
  writer.Unsigned("span", CeilDiv(operands.Slices(tiling.row_bytes), tiling.parts) *
                              operands.Elements(tiling.row_bytes));
  writer.Unsigned("tiles", tiling.CountIn(p));
  writer.Divisor("parts", tiling.parts);
  writer.Unsigned("row_tiles", row_tiles);
  writer.Divisor("matrix_tiles", row_tiles * column_tiles);
  writer.Divisor("band_tiles", kBand * column_tiles);
  writer.Divisor("last_band", row_tiles % kBand);
}

void DefineSums(const TensorOperands& operands, const Tiling& tiling, const Epilogue& epilogue,
                CType sum, KernelWriter& writer) {
  const MatrixProduct& p = operands.product;
  const Draining draining = Draining::Of(operands, tiling.parts);
  writer.Define("RUN", draining.run);
  writer.DefineFlag("DOWN_ROWS", draining.down_rows);
  writer.Define("Sum", NameOf(sum));
  writer.Define("SUM_KIND", sum == CType::kFloat ? R"("+f")" : R"("+r")");
  writer.Define("BLOCKS", tiling.blocks);
  writer.Define("BLOCK_STEP", tiling.block_step);
  writer.Define("WARP_COLUMNS", tiling.warp_columns);
  writer.DefineFlag("ROW_SUMS", operands.row_sums);
  writer.DefineFlag("FETCH_AHEAD", 2 * draining.registers <= tiling.spare_registers);
  p.DefineSizes(writer);
  writer.Stores(epilogue, {{p.batch(), operands.result_rows, p.n(), tiling.parts}, 2, draining.run},
                {sum, sum});
}

void DefineOperands(const TensorOperands& operands, int row_bytes, KernelWriter& writer) {
  const Matrices& a = operands.product.a;
  const Access& a_load = *a.value->access();
  const Access& b_load = *operands.b.value->access();
  writer.Define("Element", NameOf(b_load.storage));
  writer.Define("ROW_BYTES", row_bytes);
  writer.DefineFlag("B_ALONG_K", operands.b_along_k);
  writer.DefineFlag("GATHER", a.gather.has_value());
  writer.DefineFlag("KEEP_IN_L1", a.gather && a.gather->channels < operands.Elements(row_bytes));
  writer.DefineFlag("PADDING_PIXEL", operands.padding != nullptr);
  if (operands.padding != nullptr) writer.Data("padding", operands.padding->access()->buffer);
  writer.DefineFlag("SHORT_TAP", operands.short_tap > 0);
  writer.Unsigned("short_tap", operands.short_tap);
  writer.Define("TAPS", operands.taps);
  writer.Unsigned("result_width", operands.result_width);
  writer.Unsigned("last_row", operands.last_row);
  if (a.gather) a.gather->DefineIn(writer);
  writer.Data("a_data", a_load.buffer);
  writer.Offset("a_offset", a_load.map, a.domain());
  writer.Data("b_data", b_load.buffer);
  writer.Offset("b_offset", b_load.map, operands.b.shape());
}

}  // namespace

Draining Draining::Of(const TensorOperands& operands, int64_t parts) {
  const MatrixProduct& p = operands.product;
  const IndexMap& first_store = p.epilogue.stores[0].map;
  const bool down_rows =
      parts == 1 && first_store.RunAlong({p.batch(), operands.result_rows, p.n()}, 1) > 0;
  // Runs that are not whole, aligned vectors would each touch a sector for every element.
  Draining draining = {p.n() % 8 == 0 && !down_rows ? 8 : 1, down_rows};
  if (parts > 1) {
    draining.effort = sizeof(float);
    return draining;
  }
  for (const Access& store : p.epilogue.stores) draining.effort += BytesOf(store.storage);
  for (const Access& load : LoadsOf(p.epilogue.values)) {
    // A load that repeats, as a bias does, mostly serves all the rows of a piece.
    const int passes = 32 / draining.run / (load.map.repeats() ? 4 : 1);
    draining.registers += passes * std::max(draining.run * BytesOf(load.storage) / 4, 1);
    if (!load.map.repeats()) draining.effort += BytesOf(load.storage);
  }
  draining.registers += static_cast<int>(TermsOf(p.epilogue.values).size());
  draining.effort = std::max(draining.effort, TermsAfterLoop(p.epilogue) / 2.0);
  return draining;
}

int64_t PartsOf(const TensorOperands& operands, int row_bytes, int64_t wanted) {
  if (operands.row_sums) return 1;
  const int64_t slices = operands.Slices(row_bytes);
  return CeilDiv(slices, CeilDiv(slices, std::max<int64_t>(wanted, 1)));
}

void LowerInTiles(const TensorOperands& operands, const Tiling& tiling, int group_size,
                  Draft& draft, absl::FunctionRef<void(KernelWriter, std::string detail)> launch) {
  const MatrixProduct& p = operands.product;
  const CType sum = operands.arithmetic == Arithmetic::kBytes ? CType::kUint : CType::kFloat;
  const Rows rows = {p.batch() * operands.result_rows * p.n(), tiling.parts};
  Epilogue epilogue = p.epilogue;
  if (tiling.parts > 1) {
    epilogue = {{{draft.AddBuffer(rows.count * rows.length * BytesOf(sum)), sum,
                  IndexMap::Permute({rows.length, rows.count}, {1, 0})}},
                {FromLoop(sum)}};
  }
  KernelWriter writer(draft, group_size);
  DefineOrder(operands, tiling, writer);
  // Each product starts where the one before ended, whose last rows are still in L2.
  draft.backwards = !draft.backwards;
  writer.Unsigned("backwards", draft.backwards ? 1 : 0);
  DefineSums(operands, tiling, epilogue, sum, writer);
  DefineOperands(operands, tiling.row_bytes, writer);
  for (const char* file : {"tensor_cores", "tiles", "copy_rows"}) writer.Include(file);
  launch(std::move(writer),
         absl::StrCat(tiling.tile.m, "x", tiling.tile.n, " tiles",
                      tiling.parts > 1 ? absl::StrCat(", k in ", tiling.parts, " parts") : ""));
  if (tiling.parts == 1) return;
  const Access& parts = epilogue.stores[0];
  LowerFold({Monoid::Sum(), Load(parts.buffer, sum, parts.map)}, rows, p.epilogue, draft);
}

}  // namespace fuseline
