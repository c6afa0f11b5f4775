#include "kernels/index_map.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <vector>

#include "gtest/gtest.h"

namespace fuseline {
namespace {

int64_t Sum(const Layout& digits, int64_t index) {
  int64_t sum = 0;
  for (size_t i = digits.size(); i-- > 0; index /= digits[i].size)
    sum += index % digits[i].size * digits[i].stride;
  return sum;
}

int64_t At(const IndexMap& map, int64_t index) {
  for (const IndexStep& step : map.steps()) index = step.start + Sum(step.digits, index);
  return index;
}

TEST(IndexMaps, ComposeAndInvertAsFunctionsDo) {
  const std::vector<Shape> shapes = {{2, 3, 4, 3}, {6, 12}, {8, 9}, {4, 1, 18}, {3, 2, 3, 2, 2}};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): repeatable on purpose.
  const auto any_transpose = [&] {
    const Shape& shape = shapes[random() % shapes.size()];
    Shape axes(shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    std::ranges::shuffle(axes, random);
    return IndexMap::Permute(shape, axes);
  };
  const IndexMap repeat = IndexMap::Broadcast({6, 1, 12}, {6, 5, 12});
  for (int trial = 0; trial < 300; ++trial) {
    const IndexMap first = any_transpose();
    const IndexMap second = any_transpose();
    const IndexMap both = first.Then(second);
    const IndexMap repeated = repeat.Then(both);
    ASSERT_TRUE(both.Then(both.Inverse()).is_identity());
    ASSERT_FALSE(repeated.is_permutation());
    for (int64_t i = 0; i < 360; ++i)
      ASSERT_EQ(At(repeated, i), At(second, At(first, At(repeat, i))));
  }
}

TEST(IndexMaps, SlicesComposeAndSplitAsFunctionsDo) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): repeatable on purpose.
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  for (int trial = 0; trial < 3000; ++trial) {
    Shape shape = {6, 4, 12};
    std::vector<IndexMap> views;
    IndexMap all;
    for (int i = 0; i < 4; ++i) {
      const auto axis = static_cast<int>(below(3));
      const int64_t step = std::array{1, 1, 2, -1, -3}[below(5)];
      const int64_t start = below(2) * below(shape[axis]);
      const int64_t size = 1 + below((step > 0 ? shape[axis] - 1 - start : -start) / step + 1);
      views.push_back(IndexMap::Slice(shape, axis, start, size, step));
      shape[axis] = size;
      if (below(2) == 0) std::ranges::shuffle(shape, random);  // A reshape.
      if (below(2) == 0) {
        views.back() = IndexMap::Permute(shape, {1, 2, 0}).Then(views.back());
        std::ranges::rotate(shape, shape.begin() + 1);
      }
      all = views.back().Then(all);
      const auto axes = all.Split(shape);
      for (int64_t index = 0; index < Product(shape); ++index) {
        int64_t expected = index;
        for (size_t v = views.size(); v-- > 0;) expected = At(views[v], expected);
        ASSERT_EQ(At(all, index), expected);
        if (!axes) continue;
        ASSERT_EQ(all.start() + Sum((*axes)[0], index / shape[2] / shape[1]) +
                      Sum((*axes)[1], index / shape[2] % shape[1]) +
                      Sum((*axes)[2], index % shape[2]),
                  expected);
      }
    }
  }
}

}  // namespace
}  // namespace fuseline
