// Tiles and tensor maps for matrix_hopper.cl.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "kernels/lower/tiles.h"

namespace fuseline {
namespace {

constexpr int kRowBytes = 128;   // Of a slice of k, and of the swizzle.
constexpr int kRegisters = 168;  // That each of 384 work-items starts with.

// One way for a work-group to go through a product.
struct Schedule {
  Tile tile;
  bool take_turns = false;
  int64_t parts = 1;

  int blocks() const { return tile.m / (take_turns ? 64 : 128); }
  int StageBytes(const TensorOperands& operands) const {
    return (tile.m + (operands.split() ? 2 : 1) * tile.n) * kRowBytes;
  }

  // A gathering producer keeps three registers for each of its rows.
  int ProducerRegisters(const TensorOperands& operands) const {
    if (!operands.product.a.gather) return 40;
    return tile.m > 128 ? 88 : 56;
  }
  // A consumer has half of the rest, and needs about 32 beside its sums.
  int SpareRegisters(const TensorOperands& operands) const {
    const int sums = blocks() * (tile.n / 2 + (operands.row_sums ? 4 : 0));
    return (3 * kRegisters - ProducerRegisters(operands)) / 2 - 32 - sums;
  }
};

constexpr auto kSchedules = std::to_array<Schedule>({{{128, 256}},
                                                     {{128, 192}},
                                                     {{128, 128}},
                                                     {{256, 64}},
                                                     {{128, 192}, true},
                                                     {{64, 256}, true},
                                                     {{64, 128}, true},
                                                     {{64, 64}, true}});

// A split product keeps two slices of A in registers, and two or three sets of sums.
absl::Span<const Schedule> SchedulesFor(Arithmetic arithmetic) {
  static constexpr auto kSplit = std::to_array<Schedule>({{{128, 128}}, {{128, 64}}});
  if (arithmetic == Arithmetic::kShortSplit) return kSplit;
  return arithmetic == Arithmetic::kSplit ? absl::MakeSpan(kSplit).last(1)
                                          : absl::MakeSpan(kSchedules);
}

// A slice takes as long as its slowest stage, by rates measured on an H100. The tensor cores give
// 32 sums a cycle. A row of B arrives sooner than one of A, since neighbouring multiprocessors ask
// for the same. Gathering is slower than either, and splitting A has a cost of its own.
double SliceCycles(const TensorOperands& operands, const Schedule& schedule) {
  const auto [m, n] = schedule.tile;
  int products = operands.arithmetic == Arithmetic::kSplit ? 3 : 1;
  if (operands.arithmetic == Arithmetic::kShortSplit) products = 2;
  return std::max({products * m * n / 32.0, 3.0 * m + 1.6 * (operands.split() ? 2 * n : n),
                   operands.product.a.gather ? 200 + 3.5 * m : 0,
                   operands.split() ? 600 + 2.0 * products * n : 0});
}

double Cycles(const TensorOperands& operands, const Schedule& schedule, int multiprocessors) {
  constexpr double kLaunch = 5000;
  constexpr double kL2BytesPerCycle = 2500;
  const MatrixProduct& p = operands.product;
  const Tile tile = schedule.tile;
  const auto slices =
      static_cast<double>(CeilDiv(CeilDiv(p.k(), operands.Elements(kRowBytes)), schedule.parts));
  const double loop = slices * SliceCycles(operands, schedule);
  // An epilogue moves 20 bytes a cycle, and fewer if it comes back to each row again and again.
  const double effort = Draining::Of(p, schedule.parts).effort * tile.m * tile.n;
  const double epilogue = 200 + effort / (tile.n > 128 ? 17 : 20);
  const auto waves =
      static_cast<double>(CeilDiv(tile.CountIn(p) * schedule.parts, multiprocessors));
  // In turns, one consumer alone takes twice as long to store, but mostly while the other
  // multiplies.
  const double cycles = schedule.take_turns ? std::max(waves * loop + 2 * epilogue,
                                                       std::ceil(waves / 2) * (loop + 2 * epilogue))
                                            : waves * (loop + epilogue);
  if (schedule.parts == 1) return cycles;
  const auto partial_bytes = static_cast<double>(4 * p.batch() * p.m() * p.n() * schedule.parts);
  return cycles + kLaunch + 2 * partial_bytes / kL2BytesPerCycle;
}

Schedule ChooseSchedule(const TensorOperands& operands, int multiprocessors) {
  const MatrixProduct& p = operands.product;
  const int registers = Draining::Of(p, 1).registers;
  std::vector<Schedule> candidates;
  for (Schedule each : SchedulesFor(operands.arithmetic)) {
    const bool smallest = each.tile.n == 64 && each.tile.m <= 128;
    if (registers > each.SpareRegisters(operands) && !smallest) continue;
    candidates.push_back(each);
    each.parts = PartsOf(operands, kRowBytes, multiprocessors / each.tile.CountIn(p));
    if (each.parts > 1) candidates.push_back(each);
  }
  return std::ranges::min(candidates, {}, [&](const Schedule& each) {
    return Cycles(operands, each, multiprocessors);
  });
}

// The copy engine's name for a type. It rounds F32 to TF32 on its way, unless that is to be split.
int ElementCode(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::kBytes) return 0;
  if (arithmetic == Arithmetic::kHalf) return 6;
  return arithmetic == Arithmetic::kTf32 ? 11 : 7;
}

BufferId MakeTensorMap(const TensorOperands& operands, const Matrices& matrices, int box_rows,
                       Draft& draft) {
  const auto axes = matrices.value->access()->map.Split(matrices.shape());
  const BufferId map = draft.AddBuffer(128, /*resident=*/true);
  KernelWriter writer(draft, /*group_size=*/32);
  writer.Define("Element", NameOf(operands.storage()));
  writer.Define("ELEMENT_CODE", ElementCode(operands.arithmetic));
  writer.Unsigned("rows", matrices.rows);
  writer.Unsigned("columns", matrices.columns);
  writer.Unsigned("row_stride",
                  axes && matrices.rows > 1 ? (*axes)[1][0].stride : operands.Elements(16));
  writer.Unsigned("box_rows", box_rows);
  writer.Data("map", map, /*written=*/true);
  writer.Include("tensor_cores");
  writer.Include("hopper");
  std::move(writer).Launch("tensor_map", 1, "");
  return map;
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
  const TensorOperands operands = PrepareOperands(product, draft);
  const MatrixProduct& p = operands.product;
  const Schedule schedule = ChooseSchedule(operands, draft.target.compute_units);
  const Tile tile = schedule.tile;
  const Tiling tiling = {.tile = tile,
                         .row_bytes = kRowBytes,
                         .parts = schedule.parts,
                         .blocks = schedule.blocks(),
                         .block_step = 64,
                         .warp_columns = tile.n,
                         .spare_registers = schedule.SpareRegisters(operands)};
  LowerInTiles(operands, tiling, 384, draft, [&](KernelWriter writer, std::string detail) {
    // The ring takes what the trays leave of a multiprocessor's 227 KB.
    writer.Define("STAGES", 192 * 1024 / schedule.StageBytes(operands));
    writer.DefineFlag("TAKE_TURNS", schedule.take_turns);
    writer.Define("PRODUCER_REGISTERS", schedule.ProducerRegisters(operands));
    writer.SetCompilerOptions(absl::StrCat("-cl-nv-maxrregcount=", kRegisters));
    if (!p.a.gather) writer.Data("a_map", MakeTensorMap(operands, p.a, tile.m, draft));
    const int box_rows = operands.b_along_k ? tile.n : operands.Elements(kRowBytes);
    writer.Data("b_map", MakeTensorMap(operands, operands.b, box_rows, draft));
    DefineProducts(operands, writer);
    if (schedule.take_turns) detail += ", in turns";
    std::move(writer).Launch("matrix_hopper",
                             std::min<int64_t>(tiling.CountIn(p), draft.target.compute_units),
                             std::move(detail));
  });
}

}  // namespace fuseline
