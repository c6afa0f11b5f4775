#include "tests/support/reference/array.h"

#include <numeric>

namespace fuseline::test {
namespace {

// The real value of one step of a code.
double StepOf(ElementType element) {
  return element.type_class() == TypeClass::kQuantized ? element.scale
                                                       : std::ldexp(1, -element.fraction_bits);
}

Interval RoundToF32(Interval number) {
  return number.Map([](double x) { return static_cast<float>(x); });
}

Interval RoundToF16(Interval number) {
  return number.Map([](double x) { return static_cast<float>(static_cast<_Float16>(x)); });
}

}  // namespace

Array Tabulate(ElementType element, const Shape& shape, absl::FunctionRef<Interval(int64_t)> at,
               int64_t samples) {
  const int64_t count = Product(shape);
  int64_t step = samples > 0 ? std::max<int64_t>(count / samples, 1) : 1;
  while (std::gcd(step, count) > 1) ++step;
  Array result = {element, shape, std::vector(count, Interval::Unknown())};
  for (int64_t i = count - 1; i >= 0; i -= step) result.elements[i] = at(i);
  return result;
}

Array Permute(const Array& x, const Shape& axes) {
  Shape shape;
  Shape strides;
  for (const int64_t axis : axes) {
    shape.push_back(x.shape[axis]);
    strides.push_back(Product(absl::MakeSpan(x.shape).subspan(axis + 1)));
  }
  return Tabulate(x.element, shape, [&](int64_t index) {
    int64_t source = 0;
    for (int axis = x.rank() - 1; axis >= 0; --axis) {
      source += index % shape[axis] * strides[axis];
      index /= shape[axis];
    }
    return x[source];
  });
}

Array ChannelsLast(const Array& nchw) { return Permute(nchw, {0, 2, 3, 1}); }
Array ChannelsFirst(const Array& nhwc) { return Permute(nhwc, {0, 3, 1, 2}); }

Shape BroadcastShape(const Shape& a, const Shape& b) {
  Shape result = a.size() < b.size() ? b : a;
  const Shape& shorter = a.size() < b.size() ? a : b;
  for (size_t i = 0; i < shorter.size(); ++i) {
    if (shorter[i] != 1) result[result.size() - shorter.size() + i] = shorter[i];
  }
  return result;
}

int64_t BroadcastIndex(int64_t index, const Shape& from, const Shape& to) {
  int64_t source = 0;
  int64_t stride = 1;
  for (auto have = from.rbegin(), want = to.rbegin(); have != from.rend(); ++have, ++want) {
    if (*have > 1) source += index % *want * stride;
    index /= *want;
    stride *= *have;
  }
  return source;
}

Interval Decode(ElementType element, Interval stored) {
  if (element.type_class() == TypeClass::kFloat) return stored;
  const double step = StepOf(element);
  return EncodeIntermediate({DType::kF32},
                            stored.Map([&](double q) { return step * (q - element.zero_point); }));
}

Interval Encode(ElementType element, Interval number) {
  const DTypeTraits& traits = Traits(element.dtype);
  if (traits.type_class == TypeClass::kFloat) {
    return element.dtype == DType::kF16 ? RoundToF16(RoundToF32(number)) : RoundToF32(number);
  }
  if (number.nan()) return Interval::Exactly(element.zero_point);
  Interval steps = number.Map([&](double x) { return x / StepOf(element); });
  // The division by a scale is itself rounded, and may be a product with its reciprocal.
  if (traits.type_class == TypeClass::kQuantized) steps = steps.Widened(4 * kEpsilon);
  return steps.Map([&](double x) {
    const double whole = traits.type_class == TypeClass::kInteger ? std::trunc(x) : std::rint(x);
    return std::clamp(whole + element.zero_point, traits.lowest, traits.highest);
  });
}

Interval EncodeIntermediate(ElementType element, Interval number) {
  const Interval stored = Encode(element, number);
  if (element.type_class() != TypeClass::kFloat) return stored;
  return Hull(Hull(number, RoundToF32(number)), stored);
}

Interval Wrap(ElementType element, uint64_t value) {
  const DTypeTraits& traits = Traits(element.dtype);
  const uint64_t codes = uint64_t{1} << (8U * traits.bytes);
  const uint64_t above_lowest = (value - Bits(Interval::Exactly(traits.lowest))) % codes;
  return Interval::Exactly(traits.lowest + static_cast<double>(above_lowest));
}

}  // namespace fuseline::test
