// How matrix_hopper.cl goes through a product: its tile, and how the work is shared out.

#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/lower/tensor_operands.h"

namespace fuseline {

inline constexpr int kHopperRowBytes = 128;   // Of a slice of k, and of the swizzle.
inline constexpr int kHopperRegisters = 168;  // That each of 384 work-items starts with.

struct Schedule {
  Tile tile;
  bool take_turns = false;
  int64_t parts = 1;

  int blocks() const { return tile.m / (take_turns ? 64 : 128); }
  int StageBytes(const TensorOperands& operands) const {
    return (tile.m + (operands.taps > 1 ? 16 : 0) + operands.planes() * tile.n) * kHopperRowBytes;
  }
  // The ring takes what the trays leave of a multiprocessor's 227 KB. Each stage needs a warp.
  int Stages(const TensorOperands& operands) const {
    return std::min(192 * 1024 / StageBytes(operands), 12);
  }

  // A gathering producer keeps three registers for each of its rows.
  int ProducerRegisters(const TensorOperands& operands) const {
    if (!operands.product.a.gather) return 40;
    return tile.m > 128 ? 88 : 56;
  }
  int ConsumerRegisters(const TensorOperands& operands) const {
    return (3 * kHopperRegisters - ProducerRegisters(operands)) / 2;
  }
  // A consumer needs about 32 beside its sums.
  int SpareRegisters(const TensorOperands& operands) const {
    const int sums = blocks() * (tile.n / 2 + (operands.row_sums ? 4 : 0));
    return ConsumerRegisters(operands) - 32 - sums;
  }
};

// The fastest by a model of the hardware. It may restate the operands to share taps.
Schedule ChooseSchedule(TensorOperands& operands, int multiprocessors);

}  // namespace fuseline
