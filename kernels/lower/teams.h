// How the work-items of a reduction share out its rows: the host's side of team.cl and fold.cl.

#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "kernels/lower/fold.h"

namespace fuseline {

struct Teams {
  // Lanes go where the heaviest of the loads is contiguous. A team starts as one work-item.
  Teams(const Target& target, const Expression& value, Rows matrix);

  Rows rows;
  Access heaviest;  // The load that touches the most memory, which the others must suit.
  int64_t run = 0;  // How far it is contiguous.
  bool along_row = true;
  int width = 1;
  bool overlapping = false;  // See team.cl.
  bool staggered = false;    // See normalize_rows.cl.
  int together = 1;          // Rows in a unit, if lanes go along them.
  int size = 1;              // Work-items in a team, a power of two.
  int per_group = 1;         // Teams in a work-group.
  int64_t piece = 0;         // The length of each, or zero if rows are whole.

  int vector_bytes() const { return width * BytesOf(heaviest.storage); }
  int result_width() const { return along_row ? together : width; }
  int group_size() const { return size * per_group; }
  int64_t units() const { return CeilDiv(rows.count, result_width()); }
  int64_t stride() const { return int64_t{along_row ? width : 1} * size; }
  // Of one work-item, uncut.
  int64_t steps() const { return CeilDiv(rows.length + (staggered ? width - 1 : 0), stride()); }
  int64_t pieces() const { return piece == 0 ? 1 : CeilDiv(rows.length, piece); }
  int64_t row_blocks() const { return CeilDiv(units(), per_group); }
  Traversal elements() const {
    return {{rows.count, rows.length}, along_row ? 1 : 0, width, overlapping};
  }
  Traversal results() const {
    return {{rows.count, pieces()}, 0, result_width(), overlapping && !along_row};
  }

  // The teams that must be neighbours, for each read across rows to cover this many bytes.
  int NeighboursFor(int bytes) const;
  void OverlapIfRagged() { overlapping = (along_row ? rows.length : rows.count) % width != 0; }
  // Cuts the rows into pieces of this many steps, if they are longer.
  void CutAfter(int64_t most_steps) { piece = steps() > most_steps ? most_steps * stride() : 0; }
  // A buffer over (row, piece) that lies as the elements do, so that a later pass reads it alike.
  Access AddPartials(CType type, Draft& draft) const;

  void DefineIn(KernelWriter& writer) const;
  void Launch(std::string_view kernel, KernelWriter writer) const;
};

// Includes fold.cl with this prefix.
void DefineFold(std::string_view name, const Monoid& monoid, CType type, KernelWriter& writer);

// Of one work-item in one launch. It bounds the length of each chain of roundings.
inline constexpr int64_t kMostSteps = 2048;

// The work-items that a multiprocessor holds, at 64 registers each.
inline constexpr int64_t kResident = 1024;

// Every GPU takes groups of 256, and NVIDIA's take more.
inline int LargestGroup(const Target& target) {
  return target.has_tensor_cores() ? 1024 : target.group_size();
}

}  // namespace fuseline
