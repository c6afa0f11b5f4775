#include <functional>

#include "tests/support/reference/operators.h"

namespace fuseline::test::reference {
namespace {

// OpenCL allows exp 3 ulp, tanh 5 and a division 2.5.
constexpr double kLibraryError = 8 * kEpsilon;

template <typename Function>
Array Binary(const Array& lhs, const Array& rhs, Function function) {
  const Shape shape = BroadcastShape(lhs.shape, rhs.shape);
  return Tabulate(lhs.element, shape, [&](int64_t i) {
    const Interval a = lhs[BroadcastIndex(i, lhs.shape, shape)];
    const Interval b = rhs[BroadcastIndex(i, rhs.shape, shape)];
    if (lhs.Is(TypeClass::kInteger)) {
      return a.exact() && b.exact() ? Wrap(lhs.element, function(Bits(a), Bits(b)))
                                    : Interval::Unknown();
    }
    const Interval result = Combine(Decode(lhs.element, a), Decode(rhs.element, b), function);
    return EncodeIntermediate(lhs.element, result);
  });
}

// `function` never decreases. Integers do not pass through F32.
Array Unary(const Array& x, absl::FunctionRef<double(double)> function, double error = 0) {
  return Tabulate(x.element, x.shape, [&](int64_t i) {
    const Interval number = x.Is(TypeClass::kInteger) ? x[i] : Decode(x.element, x[i]);
    const Interval result = number.Map(function).Widened(error, error > 0 ? kUnderflow : 0);
    return EncodeIntermediate(x.element, result);
  });
}

}  // namespace

Array Add(const Array& lhs, const Array& rhs) { return Binary(lhs, rhs, std::plus()); }
Array Sub(const Array& lhs, const Array& rhs) { return Binary(lhs, rhs, std::minus()); }
Array Mul(const Array& lhs, const Array& rhs) { return Binary(lhs, rhs, std::multiplies()); }

Array Relu(const Array& x) {
  return Unary(x, [](double v) { return std::max(v, 0.0); });
}

Array Sigmoid(const Array& x) {
  return Unary(x, [](double v) { return 1 / (1 + std::exp(-v)); }, kLibraryError);
}

Array Tanh(const Array& x) {
  return Unary(x, [](double v) { return std::tanh(v); }, kLibraryError);
}

Array Clamp(const v1::Clamp& op, const Array& x) {
  const auto bound = [&](double v) {
    return x.Is(TypeClass::kInteger) ? v : static_cast<float>(v);
  };
  const double low = op.has_min() ? bound(op.min()) : -HUGE_VAL;
  const double high = op.has_max() ? bound(op.max()) : HUGE_VAL;
  return Unary(x, [&](double v) { return std::clamp(v, low, high); });
}

Array Cast(const v1::Cast& op, const Array& x) {
  const ElementType to = {static_cast<DType>(op.to()), op.scale(), op.zero_point(),
                          op.fraction_bits()};
  const bool wraps = x.Is(TypeClass::kInteger) && to.type_class() == TypeClass::kInteger;
  return Tabulate(to, x.shape, [&](int64_t i) {
    if (wraps) return x[i].exact() ? Wrap(to, Bits(x[i])) : Interval::Unknown();
    return Encode(to, Decode(x.element, x[i]));
  });
}

}  // namespace fuseline::test::reference
