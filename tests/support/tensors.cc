#include "tests/support/tensors.h"

#include <cmath>
#include <string>

#include "absl/log/check.h"
#include "proto/tensor_codec.h"

namespace fuseline::test {
namespace {

template <typename ValueAt>
v1::Tensor Generate(ElementType element, const Shape& shape, ValueAt value_at) {
  v1::Tensor tensor = Declared(element, shape);
  const int64_t count = Product(shape);
  const int bytes = element.bytes();
  std::string& data = *tensor.mutable_data();
  data.resize(count * bytes);
  for (int64_t i = 0; i < count; ++i) StoreElement(element.dtype, value_at(i), &data[i * bytes]);
  return tensor;
}

}  // namespace

v1::Tensor FromValues(ElementType element, const Shape& shape, const std::vector<double>& values) {
  CHECK_EQ(std::ssize(values), Product(shape));
  return Generate(element, shape, [&](int64_t i) { return values[i]; });
}

v1::Tensor Filled(ElementType element, const Shape& shape, double value) {
  return Generate(element, shape, [&](int64_t) { return value; });
}

v1::Tensor Declared(ElementType element, const Shape& shape) {
  v1::Tensor tensor;
  EncodeType({element, shape}, &tensor);
  return tensor;
}

v1::Tensor WithElement(v1::Tensor tensor, int64_t index, double value) {
  const ElementType element = TypeOf(tensor).element;
  StoreElement(element.dtype, value, &tensor.mutable_data()->at(index * element.bytes()));
  return tensor;
}

TensorType TypeOf(const v1::Tensor& tensor) { return DecodeType(tensor).value(); }

std::vector<double> ValuesOf(const v1::Tensor& tensor) {
  if (tensor.data().empty()) return {tensor.values().begin(), tensor.values().end()};
  const ElementType element = TypeOf(tensor).element;
  const int bytes = element.bytes();
  std::vector<double> values(tensor.data().size() / bytes);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = LoadElement(element.dtype, &tensor.data()[i * bytes]);
  }
  return values;
}

v1::Tensor RandomTensors::operator()(ElementType element, const Shape& shape,
                                     std::optional<Range> range) {
  const DTypeTraits& traits = Traits(element.dtype);
  const bool whole = traits.type_class != TypeClass::kFloat;
  const Range ends = range.value_or(whole ? Range{traits.lowest, traits.highest} : Range{-1, 1});
  // The standard distributions differ between libraries; this does not.
  return Generate(element, shape, [&](int64_t) {
    const double unit = static_cast<double>(bits_() >> 24U) * 0x1p-40;
    return ends.low +
           (whole ? std::floor(unit * (ends.high - ends.low + 1)) : unit * (ends.high - ends.low));
  });
}

}  // namespace fuseline::test
