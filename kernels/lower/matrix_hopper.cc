// Tensor maps and the launch of matrix_hopper.cl.

#include <algorithm>
#include <string>
#include <utility>

#include "kernels/lower/schedule.h"
#include "kernels/lower/tiles.h"

namespace fuseline {
namespace {

// The copy engine's name for a type. It rounds F32 to TF32 on its way, unless that is to be split.
int ElementCode(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::kBytes) return 0;
  if (arithmetic == Arithmetic::kHalf) return 6;
  return arithmetic == Arithmetic::kTf32 ? 11 : 7;
}

void WriteTensorMap(const TensorOperands& operands, const Matrices& matrices, int box_rows,
                    BufferId maps, int index, Draft& draft) {
  const auto axes = matrices.value->access()->map.Split(matrices.shape());
  KernelWriter writer(draft, /*group_size=*/32);
  writer.Define("Element", NameOf(operands.storage()));
  writer.Define("ELEMENT_CODE", ElementCode(operands.arithmetic));
  writer.Unsigned("rows", matrices.rows);
  writer.Unsigned("columns", matrices.columns);
  writer.Unsigned("row_stride",
                  axes && matrices.rows > 1 ? (*axes)[1][0].stride : operands.Elements(16));
  writer.Unsigned("box_rows", box_rows);
  writer.Unsigned("index", index);
  writer.Data("maps", maps, /*written=*/true);
  writer.Include("tensor_cores");
  writer.Include("hopper");
  std::move(writer).Launch("tensor_map", 1, "");
}

// B's and then A's, in one buffer, since each of a launch's buffers costs the host time.
BufferId MakeTensorMaps(const TensorOperands& operands, Tile tile, Draft& draft) {
  const BufferId maps = draft.AddBuffer(256, /*resident=*/true);
  const int box_rows = operands.b_along_k ? tile.n : operands.Elements(kHopperRowBytes);
  WriteTensorMap(operands, operands.b, box_rows, maps, 0, draft);
  const Matrices& a = operands.product.a;
  if (!a.gather) WriteTensorMap(operands, a, tile.m, maps, 1, draft);
  return maps;
}

void DefineProducts(const TensorOperands& operands, KernelWriter& writer) {
  std::string_view tail = ", 1, 1";  // Neither operand is negated.
  if (operands.arithmetic == Arithmetic::kBytes) tail = "";
  if (operands.arithmetic == Arithmetic::kHalf) {
    tail = operands.b_along_k ? ", 1, 1, 0, 0" : ", 1, 1, 0, 1";
  }
  writer.Define("WGMMA_FORM",
                absl::StrCat("\"k", operands.Elements(32), ".", operands.Types(), "\""));
  writer.Define("WGMMA_TAIL", absl::StrCat("\"", tail, "\""));
  writer.DefineFlag("SPLIT", operands.split());
  writer.DefineFlag("SHORT_TERMS", operands.arithmetic == Arithmetic::kShortSplit);
  writer.Include("hopper");
}

}  // namespace

void LowerOnHopperLoop(const MatrixProduct& product, Draft& draft) {
  const int multiprocessors = draft.target.compute_units;
  TensorOperands operands = PrepareOperands(product, draft);
  const Schedule schedule = ChooseSchedule(operands, multiprocessors);
  const MatrixProduct& p = operands.product;
  const Tile tile = schedule.tile;
  const Tiling tiling = {.tile = tile,
                         .row_bytes = kHopperRowBytes,
                         .parts = schedule.parts,
                         .blocks = schedule.blocks(),
                         .block_step = 64,
                         .warp_columns = tile.n,
                         .spare_registers = schedule.SpareRegisters(operands)};
  LowerInTiles(operands, tiling, 384, draft, [&](KernelWriter writer, std::string detail) {
    writer.Define("STAGES", schedule.Stages(operands));
    writer.DefineFlag("TAKE_TURNS", schedule.take_turns);
    writer.Define("PRODUCER_REGISTERS", schedule.ProducerRegisters(operands));
    writer.Define("CONSUMER_REGISTERS", schedule.ConsumerRegisters(operands));
    writer.SpendRegisters(kHopperRegisters);
    writer.Data("maps", MakeTensorMaps(operands, tile, draft));
    DefineProducts(operands, writer);
    if (operands.taps > 1) absl::StrAppend(&detail, ", ", operands.taps, " taps a slice");
    if (schedule.take_turns) detail += ", in turns";
    std::move(writer).Launch("matrix_hopper", std::min<int64_t>(tiling.CountIn(p), multiprocessors),
                             std::move(detail));
  });
}

}  // namespace fuseline
