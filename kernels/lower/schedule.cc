#include "kernels/lower/schedule.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/lower/tensor_windows.h"
#include "kernels/lower/tiles.h"

namespace fuseline {
namespace {

constexpr auto kSchedules = std::to_array<Schedule>({{{128, 256}},
                                                     {{128, 192}},
                                                     {{128, 128}},
                                                     {{256, 64}},
                                                     {{128, 192}, true},
                                                     {{128, 64}, true},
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
// 32 sums a cycle, and the rows' sums cost as much as 40 columns. Rows arrive at half their
// rate once L2 is `busy`, which takes two thirds of the multiprocessors; B's suffer less, since
// neighbours ask for the same. Gathering is slower than either, and splitting A has its own cost.
double SliceCycles(const TensorOperands& operands, const Schedule& schedule, double busy) {
  const auto [m, n] = schedule.tile;
  int products = operands.arithmetic == Arithmetic::kSplit ? 3 : operands.taps;
  if (operands.arithmetic == Arithmetic::kShortSplit) products = 2;
  return std::max({products * m * (operands.row_sums ? n + 40 : n) / 32.0,
                   1.45 * (m + operands.planes() * n),
                   busy * (3.0 * m + 1.6 * operands.planes() * n),
                   operands.product.a.gather ? 200 + 3.5 * m : 0,
                   operands.split() ? 600 + 2.0 * products * n : 0});
}

double Cycles(const TensorOperands& operands, const Schedule& schedule, int multiprocessors) {
  constexpr double kLaunch = 9000;  // What it takes the host, which limits short kernels.
  constexpr double kL2BytesPerCycle = 2500;
  const MatrixProduct& p = operands.product;
  const Tile tile = schedule.tile;
  const auto slices =
      static_cast<double>(CeilDiv(operands.Slices(kHopperRowBytes), schedule.parts));
  const int64_t tiles = tile.CountIn(p) * schedule.parts;
  const double busy = std::min(1.0, 1.5 * static_cast<double>(tiles) / multiprocessors);
  const double loop = slices * SliceCycles(operands, schedule, busy);
  // An epilogue moves 20 bytes a cycle, and fewer if it comes back to each row again and again.
  const double effort = Draining::Of(operands, schedule.parts).effort * tile.m * tile.n;
  const double epilogue = 200 + effort / (tile.n > 128 ? 17 : 20);
  const auto waves = static_cast<double>(CeilDiv(tiles, multiprocessors));
  // In turns, one consumer alone takes twice as long to store, but mostly while the other
  // multiplies.
  const double cycles = schedule.take_turns ? std::max(waves * loop + 2 * epilogue,
                                                       std::ceil(waves / 2) * (loop + 2 * epilogue))
                                            : waves * (loop + epilogue);
  if (schedule.parts == 1) return cycles;
  const auto partial_bytes = static_cast<double>(4 * p.batch() * p.m() * p.n() * schedule.parts);
  return cycles + kLaunch + 2 * partial_bytes / kL2BytesPerCycle;
}

Schedule Fastest(const TensorOperands& operands, int multiprocessors) {
  const MatrixProduct& p = operands.product;
  const int registers = Draining::Of(operands, 1).registers;
  std::vector<Schedule> candidates;
  for (Schedule each : SchedulesFor(operands.arithmetic)) {
    const bool smallest = each.tile.n == 64 && each.tile.m <= 128;
    if (registers > each.SpareRegisters(operands) && !smallest) continue;
    if (each.Stages(operands) < 3) continue;
    candidates.push_back(each);
    each.parts = PartsOf(operands, kHopperRowBytes, multiprocessors / each.tile.CountIn(p));
    if (each.parts > 1) candidates.push_back(each);
  }
  return std::ranges::min(candidates, {}, [&](const Schedule& each) {
    return Cycles(operands, each, multiprocessors);
  });
}

}  // namespace

Schedule ChooseSchedule(TensorOperands& operands, int multiprocessors) {
  const Schedule plain = Fastest(operands, multiprocessors);
  std::optional<TensorOperands> sharing = SharingTaps(operands, kHopperRowBytes);
  if (!sharing) return plain;
  const Schedule other = Fastest(*sharing, multiprocessors);
  if (Cycles(operands, plain, multiprocessors) <= Cycles(*sharing, other, multiprocessors)) {
    return plain;
  }
  operands = *std::move(sharing);
  return other;
}

}  // namespace fuseline
