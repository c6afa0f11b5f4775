// A peer on the CPU: the loops that one would write by hand, left to the compiler's optimiser and
// spread over every core. peer_host.py calls them, and holds their results to Fuseline's.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

namespace {

template <typename T, typename Wide>
Wide Saturate(Wide value) {
  return std::clamp<Wide>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
}

// Sums saturate at `Sum` after every step, so each needs a still wider type for a moment.
template <typename T, typename Sum, typename Wide>
void FixedPointGemm(const T* a, const T* b, T* y, int64_t m, int64_t n, int64_t k, int64_t bits) {
  const auto shift = static_cast<int>(bits);
  const int half = 1 << (shift - 1);
#pragma omp parallel for
  for (int64_t row = 0; row < m; ++row) {
    std::vector<Sum> sums(n);
    for (int64_t i = 0; i < k; ++i) {
      const T factor = a[(row * k) + i];
      for (int64_t j = 0; j < n; ++j) {
        const int product = ((factor * b[(i * n) + j]) + half) >> shift;
        sums[j] = static_cast<Sum>(Saturate<Sum>(Wide{sums[j]} + product));
      }
    }
    for (int64_t j = 0; j < n; ++j) y[(row * n) + j] = static_cast<T>(Saturate<T>(sums[j]));
  }
}

template <typename Total, typename T, typename Combine, typename Finish>
void Reduce(const T* x, T* y, int64_t rows, int64_t columns, int64_t axis, Total start,
            Combine combine, Finish finish) {
  if (axis == 1) {
#pragma omp parallel for
    for (int64_t row = 0; row < rows; ++row) {
      Total total = start;
      for (int64_t j = 0; j < columns; ++j) total = combine(total, x[(row * columns) + j]);
      y[row] = finish(total);
    }
    return;
  }
  constexpr int64_t kStrip = 1024;
#pragma omp parallel for
  for (int64_t first = 0; first < columns; first += kStrip) {
    const int64_t width = std::min(kStrip, columns - first);
    std::vector<Total> storage(width, start);
    Total* __restrict totals = storage.data();
    for (int64_t row = 0; row < rows; ++row) {
      const T* __restrict strip = x + (row * columns) + first;
      for (int64_t j = 0; j < width; ++j) totals[j] = combine(totals[j], strip[j]);
    }
    std::ranges::transform(storage, y + first, finish);
  }
}

// The result has the input's scale and zero point, so codes can be reduced as they are.
template <typename T>
void Mean(const T* x, T* y, int64_t rows, int64_t columns, int64_t axis) {
  const auto count = static_cast<double>(axis == 0 ? rows : columns);
  Reduce(
      x, y, rows, columns, axis, 0, [](int sum, T code) { return sum + code; },
      [=](int sum) { return static_cast<T>(std::nearbyint(sum / count)); });
}

template <typename T>
void Max(const T* x, T* y, int64_t rows, int64_t columns, int64_t axis) {
  Reduce(
      x, y, rows, columns, axis, std::numeric_limits<T>::min(),
      [](T most, T code) { return std::max(most, code); }, [](T most) { return most; });
}

// Sums wrap, so unsigned types serve for signed ones too.
template <typename T>
void Add(const T* a, const T* b, T* y, int64_t count) {
#pragma omp parallel for
  for (int64_t i = 0; i < count; ++i) y[i] = static_cast<T>(a[i] + b[i]);
}

void Copy(const float* x, float* y, int64_t count) {
#pragma omp parallel for
  for (int64_t i = 0; i < count; ++i) y[i] = x[i];
}

}  // namespace

// Pointers to the loops, under names that the caller can spell from an operator and a type.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" const auto gemm_QS8 = &FixedPointGemm<int8_t, int16_t, int32_t>;
extern "C" const auto gemm_QS16 = &FixedPointGemm<int16_t, int32_t, int64_t>;
extern "C" const auto MEAN_QASYMM8 = &Mean<uint8_t>;
extern "C" const auto MEAN_QASYMM8_SIGNED = &Mean<int8_t>;
extern "C" const auto MAX_QASYMM8 = &Max<uint8_t>;
extern "C" const auto MAX_QASYMM8_SIGNED = &Max<int8_t>;
extern "C" const auto add_S32 = &Add<uint32_t>;
extern "C" const auto add_S16 = &Add<uint16_t>;
extern "C" const auto add_S8 = &Add<uint8_t>;
extern "C" const auto add_U8 = &Add<uint8_t>;
extern "C" const auto cast_F32 = &Copy;
// NOLINTEND(readability-identifier-naming)
