#include "kernels/index_map.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <ranges>
#include <utility>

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

// Takes the parts of an index through a step, one by one. That is only right if their sum never
// carries from one of the step's digits to the next, so it tracks the values that each digit takes.
class Composer {
 public:
  Composer(const IndexStep& step, int64_t start) : digits_(step.digits), start_(step.start) {
    for (const Digit& digit : digits_ | std::views::reverse) {
      ranges_.insert(ranges_.begin(), {start % digit.size, start % digit.size});
      start_ += start % digit.size * digit.stride;
      start /= digit.size;
    }
    exact_ = start == 0;
  }

  Layout Through(const Layout& part) {
    Layout composed;
    for (const Digit& digit : part | std::views::reverse) Spread(digit, composed);
    std::ranges::reverse(composed);
    return Simplify(composed);
  }

  bool exact() const { return exact_; }
  int64_t start() const { return start_; }

 private:
  // Splits a digit among those of the step that it reaches, lowest first.
  void Spread(Digit digit, Layout& composed) {
    for (size_t i = digits_.size(); i-- > 0 && digit.stride != 0 && digit.size > 1;) {
      const auto [radix, stride] = digits_[i];
      const int64_t jump = std::abs(digit.stride);
      if (jump % radix == 0) {
        digit.stride /= radix;
        continue;
      }
      const int64_t size = jump * (digit.size - 1) < radix ? digit.size : radix / jump;
      if (size < digit.size && (radix % jump != 0 || digit.size % size != 0)) break;
      auto& [low, high] = ranges_[i];
      (digit.stride < 0 ? low : high) += digit.stride * (size - 1);
      exact_ = exact_ && low >= 0 && high < radix;
      composed.push_back({size, digit.stride * stride});
      digit = {digit.size / size, digit.stride / jump};
    }
    if (digit.stride == 0) composed.push_back(digit);
    exact_ = exact_ && (digit.stride == 0 || digit.size == 1);
  }

  const Layout& digits_;
  std::vector<std::pair<int64_t, int64_t>> ranges_;
  int64_t start_;
  bool exact_;
};

bool IsIdentity(const IndexStep& step) {
  return step.start == 0 &&
         (step.digits.empty() || (step.digits.size() == 1 && step.digits[0].stride == 1));
}

bool IsPermutation(const IndexStep& step) {
  Layout digits = step.digits;
  std::ranges::sort(digits, std::greater{}, &Digit::stride);
  return IsIdentity({Simplify(digits), step.start});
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
  map.Append({Simplify(layout)});
  return map;
}

IndexMap IndexMap::Permute(absl::Span<const int64_t> shape, absl::Span<const int64_t> axes) {
  const Layout source = Dense(shape);
  Layout layout;
  for (const int64_t axis : axes) layout.push_back(source[axis]);
  IndexMap map;
  map.Append({Simplify(layout)});
  return map;
}

IndexMap IndexMap::Slice(absl::Span<const int64_t> shape, int axis, int64_t start, int64_t size,
                         int64_t step) {
  Layout layout = Dense(shape);
  const int64_t stride = layout[axis].stride;
  layout[axis] = {size, size > 1 ? stride * step : 0};
  IndexMap map;
  map.Append({Simplify(layout), start * stride});
  return map;
}

void IndexMap::Append(IndexStep step) {
  while (!IsIdentity(step) && !steps_.empty()) {
    Composer composer(step, steps_.back().start);
    Layout digits = composer.Through(steps_.back().digits);
    if (!composer.exact()) break;
    step = {std::move(digits), composer.start()};
    steps_.pop_back();
  }
  if (!IsIdentity(step)) steps_.push_back(std::move(step));
}

IndexMap IndexMap::Then(const IndexMap& next) const {
  IndexMap map = *this;
  for (const IndexStep& step : next.steps_) map.Append(step);
  return map;
}

bool IndexMap::repeats() const {
  return std::ranges::any_of(steps_, [](const IndexStep& step) {
    return std::ranges::count(step.digits, 0, &Digit::stride) > 0;
  });
}

bool IndexMap::is_permutation() const { return std::ranges::all_of(steps_, IsPermutation); }

IndexMap IndexMap::Inverse() const {
  IndexMap inverse;
  for (const IndexStep& step : steps_ | std::views::reverse)
    inverse.Append({Simplify(Invert(step.digits))});
  return inverse;
}

std::optional<std::vector<Layout>> IndexMap::SplitFirstStep(
    absl::Span<const int64_t> domain) const {
  if (Product(domain) == 0) return std::vector<Layout>(domain.size());
  std::vector<Layout> axes;
  for (const Digit& axis : Dense(domain)) axes.push_back(Simplify({axis}));
  if (is_identity()) return axes;
  Composer composer(steps_[0], 0);
  for (Layout& axis : axes) axis = composer.Through(axis);
  if (!composer.exact()) return std::nullopt;
  return axes;
}

std::optional<std::vector<Layout>> IndexMap::Split(absl::Span<const int64_t> domain) const {
  if (steps_.size() > 1) return std::nullopt;
  return SplitFirstStep(domain);
}

int64_t IndexMap::RunAlong(absl::Span<const int64_t> domain, int axis) const {
  const std::optional<std::vector<Layout>> axes = Split(domain);
  if (!axes || (*axes)[axis].empty()) return 0;
  const Digit lowest = (*axes)[axis].back();
  return lowest.stride == 1 ? lowest.size : 0;
}

}  // namespace fuseline
