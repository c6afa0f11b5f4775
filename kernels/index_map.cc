#include "kernels/index_map.h"

#include <algorithm>
#include <functional>
#include <ranges>

namespace fuseline {
namespace {

Layout Simplify(const Layout& layout) {
  Layout simple;
  for (const Digit& digit : layout) {
    if (digit.size == 0) return {};  // No index will ever be mapped.
    if (digit.size == 1) continue;
    if (!simple.empty() && simple.back().stride == digit.size * digit.stride) {
      simple.back() = {simple.back().size * digit.size, digit.stride};
    } else {
      simple.push_back(digit);
    }
  }
  return simple;
}

// Each axis of a dense tensor as a digit.
Layout Dense(absl::Span<const int64_t> shape) {
  Layout layout;
  for (size_t i = 0; i < shape.size(); ++i) {
    layout.push_back({shape[i], Product(shape.subspan(i + 1))});
  }
  return layout;
}

// `first` and then `second` as one layout. A digit of `first` fills the place values
// [stride, stride * size) of the index between them, and a digit of `second` reads such a range.
// They compose if all those bounds divide one another, so that no carry crosses a digit.
std::optional<Layout> Compose(const Layout& first, const Layout& second) {
  int64_t count = 1;
  for (const Digit& digit : second) count *= digit.size;
  Layout composed;
  for (const Digit& written : first) {
    if (written.stride == 0) composed.push_back(written);
    const int64_t written_end = written.stride * written.size;
    int64_t read_end = count;
    for (const Digit& read : second) {
      const int64_t read_begin = read_end / read.size;
      const int64_t begin = std::max(written.stride, read_begin);
      const int64_t end = std::min(written_end, read_end);
      if (begin < end) {
        if (begin % written.stride != 0 || begin % read_begin != 0 || end % begin != 0 ||
            written_end % end != 0 || read_end % end != 0) {
          return std::nullopt;
        }
        composed.push_back({end / begin, read.stride * (begin / read_begin)});
      }
      read_end = read_begin;
    }
  }
  return Simplify(composed);
}

Layout Invert(const Layout& layout) {
  Shape sizes;
  for (const Digit& digit : layout) sizes.push_back(digit.size);
  const Layout places = Dense(sizes);
  std::vector<std::pair<int64_t, Digit>> by_stride;
  by_stride.reserve(layout.size());
  for (size_t i = 0; i < layout.size(); ++i) by_stride.emplace_back(layout[i].stride, places[i]);
  std::ranges::sort(by_stride, std::greater{}, &std::pair<int64_t, Digit>::first);
  Layout inverse;
  for (const auto& [stride, place] : by_stride) inverse.push_back(place);
  return inverse;
}

}  // namespace

IndexMap IndexMap::Broadcast(absl::Span<const int64_t> from, absl::Span<const int64_t> to) {
  const Layout source = Dense(from);
  const size_t added = to.size() - from.size();
  Layout layout;
  for (size_t i = 0; i < to.size(); ++i) {
    layout.push_back(i >= added && from[i - added] == to[i] ? source[i - added] : Digit{to[i], 0});
  }
  IndexMap map;
  map.Append(Simplify(layout));
  return map;
}

IndexMap IndexMap::Permute(absl::Span<const int64_t> shape, absl::Span<const int64_t> axes) {
  const Layout source = Dense(shape);
  Layout layout;
  for (const int64_t axis : axes) layout.push_back(source[axis]);
  IndexMap map;
  map.Append(Simplify(layout));
  return map;
}

void IndexMap::Append(const Layout& step) {
  if (step.empty() || (step.size() == 1 && step[0].stride == 1)) return;
  Layout last = step;
  while (!steps_.empty()) {
    const std::optional<Layout> composed = Compose(steps_.back(), last);
    if (!composed) break;
    steps_.pop_back();
    last = *composed;
  }
  if (last.size() > 1 || last[0].stride != 1) steps_.push_back(last);
}

IndexMap IndexMap::Then(const IndexMap& next) const {
  IndexMap map = *this;
  for (const Layout& step : next.steps_) map.Append(step);
  return map;
}

bool IndexMap::is_one_to_one() const {
  return std::ranges::none_of(steps_ | std::views::join, [](Digit d) { return d.stride == 0; });
}

IndexMap IndexMap::Inverse() const {
  IndexMap inverse;
  for (const Layout& step : steps_ | std::views::reverse) inverse.Append(Invert(step));
  return inverse;
}

std::optional<std::vector<Layout>> IndexMap::SplitFirstStep(
    absl::Span<const int64_t> domain) const {
  if (Product(domain) == 0) return std::vector<Layout>(domain.size());
  std::vector<Layout> axes;
  for (const Digit& axis : Dense(domain)) {
    const Layout alone = Simplify({axis});
    const std::optional<Layout> layout = is_identity() ? alone : Compose(alone, steps_[0]);
    if (!layout) return std::nullopt;
    axes.push_back(*layout);
  }
  return axes;
}

std::optional<std::vector<Layout>> IndexMap::Split(absl::Span<const int64_t> domain) const {
  if (steps_.size() > 1) return std::nullopt;
  return SplitFirstStep(domain);
}

}  // namespace fuseline
