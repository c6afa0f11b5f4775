// Reshapes, transposes, slices and broadcasts as arithmetic on flat, row-major indices.

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "graph/tensor.h"

namespace fuseline {

struct Digit {
  int64_t size;
  int64_t stride;

  friend bool operator==(const Digit&, const Digit&) = default;
};

// Reads an index as mixed-radix digits, outermost first, and sums each times its stride. No digit
// has size 1, and no two neighbours could be one, so equal functions are equal layouts.
using Layout = absl::InlinedVector<Digit, 4>;

struct IndexStep {
  Layout digits;
  int64_t start = 0;  // Added to their sum.

  friend bool operator==(const IndexStep&, const IndexStep&) = default;
};

// A function from the elements of one tensor to those of another. It knows no shapes, so a
// reshape is the identity. It is one step where possible, and else several applied in turn.
// Taking the first elements is the identity too, so digits may span more than the domain.
class IndexMap {
 public:
  IndexMap() = default;  // The identity.

  // From a tensor of shape `to`, to the one of shape `from` that it repeats.
  static IndexMap Broadcast(absl::Span<const int64_t> from, absl::Span<const int64_t> to);
  // From the tensor whose axis i is `axes[i]` of `shape`, to the one of `shape`.
  static IndexMap Permute(absl::Span<const int64_t> shape, absl::Span<const int64_t> axes);

  // From `size` elements of one axis of `shape`, from `start` on by `step`, to the whole.
  static IndexMap Slice(absl::Span<const int64_t> shape, int axis, int64_t start, int64_t size,
                        int64_t step = 1);

  // This map, and then `next`.
  IndexMap Then(const IndexMap& next) const;

  bool is_identity() const { return steps_.empty(); }
  bool repeats() const;
  bool is_permutation() const;
  IndexMap Inverse() const;  // Only of a permutation.

  // The first step as `start()` plus one layout for each axis of a domain, if it is such a sum.
  std::optional<std::vector<Layout>> SplitFirstStep(absl::Span<const int64_t> domain) const;
  // The same, only if there is no later step.
  std::optional<std::vector<Layout>> Split(absl::Span<const int64_t> domain) const;
  // How many neighbours along one axis of a domain lie next to each other. Zero if none do.
  int64_t RunAlong(absl::Span<const int64_t> domain, int axis) const;

  absl::Span<const IndexStep> steps() const { return steps_; }
  int64_t start() const { return steps_.empty() ? 0 : steps_[0].start; }

  friend bool operator==(const IndexMap&, const IndexMap&) = default;

 private:
  void Append(IndexStep step);

  std::vector<IndexStep> steps_;
};

}  // namespace fuseline
