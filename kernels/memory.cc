#include "kernels/memory.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <map>
#include <ranges>
#include <set>
#include <utility>

namespace fuseline {
namespace {

// First fit, in a space with no end. Where the first few gaps are too small, best fit, which needs
// no search.
class Allocator {
 public:
  Allocator() { Open(0, std::numeric_limits<int64_t>::max()); }

  int64_t Take(int64_t bytes) {
    const auto [begin, end] = Close(Find(bytes));
    if (begin + bytes < end) Open(begin + bytes, end);
    peak_ = std::max(peak_, begin + bytes);
    return begin;
  }

  void Return(int64_t begin, int64_t bytes) {
    if (bytes == 0) return;
    int64_t end = begin + bytes;
    if (gaps_.contains(end)) end = Close(end).second;
    const auto after = gaps_.lower_bound(begin);
    if (after != gaps_.begin() && std::prev(after)->second == begin)
      begin = Close(std::prev(after)->first).first;
    Open(begin, end);
  }

  int64_t peak() const { return peak_; }

 private:
  int64_t Find(int64_t bytes) const {
    constexpr int kMostTries = 64;
    for (const auto& [begin, end] : gaps_ | std::views::take(kMostTries)) {
      if (end - begin >= bytes) return begin;
    }
    return by_size_.lower_bound({bytes, 0})->second;
  }

  void Open(int64_t begin, int64_t end) {
    gaps_.emplace(begin, end);
    by_size_.emplace(end - begin, begin);
  }

  std::pair<int64_t, int64_t> Close(int64_t begin) {
    const int64_t end = gaps_.extract(begin).mapped();
    by_size_.erase({end - begin, begin});
    return {begin, end};
  }

  std::map<int64_t, int64_t> gaps_;                // Begin, end.
  std::set<std::pair<int64_t, int64_t>> by_size_;  // Size, begin.
  int64_t peak_ = 0;
};

}  // namespace

ArenaLayout LayOutArena(const Draft& draft, absl::Span<const BufferId> inputs,
                        absl::Span<const BufferId> outputs, const PlanOptions& options) {
  constexpr size_t kNever = std::numeric_limits<size_t>::max();
  std::vector<size_t> last_step(draft.buffers.size(), kNever);
  for (size_t s = 0; s < draft.steps.size(); ++s) {
    for (const auto& [buffer, argument] : draft.steps[s].offsets) last_step[buffer] = s;
  }
  for (const BufferId output : outputs) last_step[output] = kNever;

  Allocator allocator;
  std::vector<Region> regions(draft.buffers.size());
  const auto span_of = [&](BufferId id) {
    return RoundUp(draft.buffers[id].bytes + options.guard_bytes, kArenaUnit);
  };
  const auto place = [&](BufferId id) {
    regions[id] = {allocator.Take(span_of(id)), draft.buffers[id].bytes};
  };
  std::ranges::for_each(inputs, place);
  for (size_t s = 0; s < draft.steps.size(); ++s) {
    const Step& step = draft.steps[s];
    for (const auto& [result, operand] : step.in_place) {
      if (last_step[operand] != s || std::ranges::count(step.writes, operand) > 0) continue;
      regions[result] = regions[operand];
      last_step[operand] = kNever;  // The space is the result's to return.
    }
    for (const BufferId id : step.writes) {
      if (!draft.buffers[id].resident && regions[id].bytes == 0) place(id);
    }
    for (const auto& [id, argument] : step.offsets) {
      if (last_step[id] == s && options.guard_bytes == 0) {
        allocator.Return(regions[id].offset, span_of(id));
      }
    }
  }
  return {std::move(regions), std::max(allocator.peak(), kArenaUnit)};
}

}  // namespace fuseline
