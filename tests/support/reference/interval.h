// The reference computes, for each element, the interval of answers that a correct device may give.
//
// Rounding is monotonic, so it maps an interval's ends to the new ends. A result that IEEE 754 or
// integer arithmetic fixes therefore stays a single number, and a quantized code has two values
// only near a tie. Sums and products, whose order is free, and exp and tanh add a margin.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace fuseline::test {

// All float arithmetic is in F32.
inline constexpr double kEpsilon = std::numeric_limits<float>::epsilon();
inline constexpr double kUnderflow = std::numeric_limits<float>::min();

// NaN is the interval with NaN at both ends.
struct Interval {
  double low = 0;
  double high = 0;

  static Interval Exactly(double value) { return {value, value}; }
  static Interval Around(double value, double margin) {
    return std::isfinite(value) ? Interval{value - margin, value + margin} : Exactly(value);
  }
  // An element that was not sampled, or that depends on which way an earlier rounding went.
  static Interval Unknown() { return {-HUGE_VAL, HUGE_VAL}; }

  bool nan() const { return std::isnan(low); }
  bool exact() const { return !(low < high); }
  bool unknown() const { return low == -HUGE_VAL && high == HUGE_VAL; }
  double middle() const { return (low + high) / 2; }
  double radius() const { return exact() ? 0 : (high - low) / 2; }
  double magnitude() const { return std::max(std::abs(low), std::abs(high)); }
  bool Contains(double x) const { return nan() ? std::isnan(x) : low <= x && x <= high; }

  // The image under a function that never decreases.
  template <typename Function>
  Interval Map(Function function) const {
    if (exact()) return Exactly(function(low));
    return unknown() ? *this : Interval{function(low), function(high)};
  }

  Interval Widened(double relative, double absolute = 0) const {
    const auto margin = [&](double end) { return relative * std::abs(end) + absolute; };
    return {Around(low, margin(low)).low, Around(high, margin(high)).high};
  }
};

inline Interval Hull(Interval a, Interval b) {
  if (a.nan() != b.nan()) return Interval::Unknown();
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

// The image under a function whose extremes are at the corners, such as +, - and *.
template <typename Function>
Interval Combine(Interval a, Interval b, Function function) {
  if (a.unknown() || b.unknown()) return Interval::Unknown();
  const auto along_b = [&](double x) {
    return Hull(Interval::Exactly(function(x, b.low)), Interval::Exactly(function(x, b.high)));
  };
  return Hull(along_b(a.low), along_b(a.high));
}

inline Interval operator+(Interval a, Interval b) {
  return Combine(a, b, [](double x, double y) { return x + y; });
}
inline Interval operator*(Interval a, Interval b) {
  return Combine(a, b, [](double x, double y) { return x * y; });
}
inline Interval operator*(double a, Interval b) { return Interval::Exactly(a) * b; }

// The relative error of `steps` F32 operations in a row, whose roundings add up as a random walk.
inline double RoundingOver(int64_t steps) { return 2 * kEpsilon * (std::sqrt(steps) + 1); }

// Adds up terms that a device may add in any order.
class Sum {
 public:
  void Add(Interval term) { Add(term.middle(), term.radius()); }

  void AddProduct(Interval a, Interval b) {
    if (a.exact() && b.exact()) {
      Add(a.low * b.low, 0);
    } else {
      Add(a * b);
    }
  }

  // As integers give it.
  Interval Exact() const {
    return std::isfinite(radius_) ? Interval::Around(total_, radius_) : Interval::Unknown();
  }

  // As F32 gives it. Each step rounds a partial sum, and those of another order stray from the ones
  // seen here by about the terms' norm. The sum of magnitudes would be sqrt(K) times as lenient.
  Interval Rounded() const {
    return Exact().Widened(0, RoundingOver(count_) * (peak_ + 2 * std::sqrt(squares_)));
  }

  int64_t count() const { return count_; }

 private:
  void Add(double term, double radius) {
    total_ += term;
    radius_ += radius;
    squares_ += term * term;
    peak_ = std::max(peak_, std::abs(total_));
    ++count_;
  }

  double total_ = 0;
  double radius_ = 0;
  double squares_ = 0;
  double peak_ = 0;
  int64_t count_ = 0;
};

}  // namespace fuseline::test
