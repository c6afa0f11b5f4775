#include "proto/tensor_codec.h"

#include <cmath>

#include "absl/status/status_macros.h"
#include "graph/failure.h"

namespace fuseline {

static_assert(static_cast<int>(DType::kBool) == v1::DataType_MAX);

absl::StatusOr<DType> DecodeDType(v1::DataType dtype) {
  if (dtype == v1::DATA_TYPE_UNSPECIFIED) return Invalid(Reason::kBadTensor, "no type is set");
  if (!v1::DataType_IsValid(dtype)) return Invalid(Reason::kBadTensor, "unknown type ", dtype);
  return static_cast<DType>(dtype);
}

absl::StatusOr<TensorType> DecodeType(const v1::Tensor& tensor) {
  ASSIGN_OR_RETURN(const DType dtype, DecodeDType(tensor.dtype()));
  return TensorType{{dtype, tensor.scale(), tensor.zero_point(), tensor.fraction_bits()},
                    {tensor.shape().begin(), tensor.shape().end()}};
}

void EncodeType(const TensorType& type, v1::Tensor* tensor) {
  tensor->set_dtype(static_cast<v1::DataType>(type.element.dtype));
  tensor->set_scale(type.element.scale);
  tensor->set_zero_point(type.element.zero_point);
  tensor->set_fraction_bits(type.element.fraction_bits);
  tensor->mutable_shape()->Assign(type.shape.begin(), type.shape.end());
}

DType PlainType(DType dtype) { return dtype == DType::kBool ? dtype : Traits(dtype).storage; }

absl::Status AppendElement(DType dtype, double value, std::string& data) {
  const DTypeTraits& traits = Traits(dtype);
  if (traits.type_class != TypeClass::kFloat &&
      (value != std::trunc(value) || value < traits.lowest || value > traits.highest)) {
    return Invalid(Reason::kBadTensor, traits.name, " cannot hold the value ", value);
  }
  data.resize(data.size() + traits.bytes);
  StoreElement(dtype, value, &data[data.size() - traits.bytes]);
  return absl::OkStatus();
}

}  // namespace fuseline
