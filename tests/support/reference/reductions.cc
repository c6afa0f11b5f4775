#include <numeric>
#include <utility>

#include "tests/support/reference/operators.h"

namespace fuseline::test::reference {
namespace {

using Row = absl::Span<const Interval>;
using Op = v1::Reduce::Op;

Interval Max(Row row) {
  Interval most = Interval::Exactly(-HUGE_VAL);
  for (const Interval x : row) {
    if (x.nan() || x.unknown()) return x;
    most = {std::max(most.low, x.low), std::max(most.high, x.high)};
  }
  return most;
}

// From the first position that could hold the maximum to the last.
Interval ArgMax(Row row) {
  const auto position = [&](auto holds) {
    return static_cast<double>(std::ranges::find_if(row, holds) - row.begin());
  };
  const Interval most = Max(row);
  if (most.nan()) return Interval::Exactly(position(&Interval::nan));
  if (most.unknown()) return most;
  Interval result = {position([&](Interval x) { return x.high >= most.low; }),
                     position([&](Interval x) { return x.low == most.low; })};
  for (size_t i = result.high; i < row.size(); ++i) {
    if (row[i].high > most.low) result.high = i;
  }
  return result;
}

Interval FoldIntegers(Op op, ElementType element, Row row) {
  if (!std::ranges::all_of(row, &Interval::exact)) return Interval::Unknown();
  uint64_t total = op == v1::Reduce::PROD ? 1 : 0;
  for (const Interval x : row) {
    if (op == v1::Reduce::PROD) {
      total *= Bits(x);
    } else {
      total += op == v1::Reduce::SUM_SQUARE ? Bits(x) * Bits(x) : Bits(x);
    }
  }
  if (op == v1::Reduce::MEAN && !row.empty()) total = static_cast<int64_t>(total) / std::ssize(row);
  return Wrap(element, total);
}

Interval FoldNumbers(Op op, ElementType element, Row row) {
  Interval product = Interval::Exactly(1);
  Sum sum;
  for (const Interval stored : row) {
    const Interval x = Decode(element, stored);
    if (op == v1::Reduce::PROD) product = product * x;
    sum.AddProduct(x, op == v1::Reduce::SUM_SQUARE ? x : Interval::Exactly(1));
  }
  if (op == v1::Reduce::PROD) {
    // How a quantized product avoids overflow is left open, so the code on either side is right.
    return product.Widened(RoundingOver(sum.count()),
                           std::max<double>(kUnderflow, element.scale / 2));
  }
  if (op == v1::Reduce::MEAN) return (1.0 / sum.count() * sum.Rounded()).Widened(3 * kEpsilon);
  return sum.Rounded();
}

// The margin, on the logarithm, covers the exponent's rounding, exp, the sum and the division.
void LogSoftmax(double beta, absl::Span<Interval> row) {
  double most = -HUGE_VAL;
  double radius = 0;
  for (Interval& x : row) {
    x = (beta * x).Widened(beta == 1 ? 0 : kEpsilon);
    most = std::max(most, x.middle());
    radius = std::max(radius, x.radius());
  }
  double total = 0;
  for (const Interval x : row) total += std::exp(x.middle() - most);
  for (Interval& x : row) {
    const double log = x.middle() - most - std::log(total);
    const double margin =
        2 * radius + kEpsilon * (4 * std::abs(log) + 8) + RoundingOver(row.size());
    x = std::isfinite(radius) ? Interval::Around(log, margin) : Interval::Unknown();
  }
}

}  // namespace

Interval Fold(Op op, ElementType element, Row row) {
  const auto negated = [&] {
    std::vector<Interval> result;
    for (const Interval x : row) result.push_back(-1 * x);
    return result;
  };
  // Larger codes mean larger numbers, so extremes need no decoding.
  const auto stored = [&](Interval x) { return row.empty() ? Encode(element, x) : x; };
  switch (op) {
    case v1::Reduce::MAX:
      return stored(Max(row));
    case v1::Reduce::MIN:
      return stored(-1 * Max(negated()));
    case v1::Reduce::ARGMAX:
      return ArgMax(row);
    case v1::Reduce::ARGMIN:
      return ArgMax(negated());
    default:
      if (element.type_class() == TypeClass::kInteger) return FoldIntegers(op, element, row);
      return EncodeIntermediate(element, FoldNumbers(op, element, row));
  }
}

Array Reduce(const v1::Reduce& op, const Array& x) {
  Shape kept;
  Shape reduced;
  Shape shape;
  int64_t length = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto names_it = [&](int64_t named) { return named == axis || named == axis - x.rank(); };
    const bool reduces = op.axes().empty() || std::ranges::any_of(op.axes(), names_it);
    (reduces ? reduced : kept).push_back(axis);
    if (reduces) length *= x.shape[axis];
    if (!reduces || op.keep_dims()) shape.push_back(reduces ? 1 : x.shape[axis]);
  }
  kept.insert(kept.end(), reduced.begin(), reduced.end());
  const Array rows = Permute(x, kept);
  const bool position = op.op() == v1::Reduce::ARGMIN || op.op() == v1::Reduce::ARGMAX;
  return Tabulate(position ? ElementType{DType::kS32} : x.element, shape, [&](int64_t i) {
    return Fold(op.op(), x.element, Row(rows.elements).subspan(i * length, length));
  });
}

Array Softmax(const v1::Softmax& op, const Array& x) {
  Shape swap(x.rank());
  std::iota(swap.begin(), swap.end(), 0);
  if (op.has_axis()) std::swap(swap[(op.axis() + x.rank()) % x.rank()], swap.back());
  Array rows = Permute(x, swap);
  const int64_t length = rows.shape.back();
  for (size_t first = 0; first < rows.elements.size(); first += length) {
    LogSoftmax(op.has_beta() ? op.beta() : 1, absl::MakeSpan(rows.elements).subspan(first, length));
  }
  for (Interval& y : rows.elements) {
    if (!op.log()) y = y.Map([](double log) { return std::exp(log); }).Widened(0, kUnderflow);
    y = EncodeIntermediate(x.element, y);
  }
  return Permute(rows, swap);
}

}  // namespace fuseline::test::reference
