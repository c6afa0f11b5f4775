#include "graph/onnx/tensors.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "graph/infer.h"
#include "graph/onnx/trace.h"
#include "onnx/checker.h"
#include "onnx/onnx_pb.h"

namespace fuseline::onnx_import {
namespace {

using Proto = onnx::TensorProto;
using TypePair = std::pair<int, DType>;

constexpr auto kTypes = std::to_array<TypePair>({{Proto::FLOAT, DType::kF32},
                                                 {Proto::FLOAT16, DType::kF16},
                                                 {Proto::BOOL, DType::kBool},
                                                 {Proto::INT8, DType::kS8},
                                                 {Proto::UINT8, DType::kU8},
                                                 {Proto::INT16, DType::kS16},
                                                 {Proto::INT32, DType::kS32},
                                                 {Proto::INT64, DType::kS64}});

// Each element is the low bytes of a number in the field: an F16 is its bits in an int32.
template <typename Field>
std::string LowBytes(const Field& field, int bytes) {
  std::string data;
  for (const auto& number : field) data.append(reinterpret_cast<const char*>(&number), bytes);
  return data;
}

}  // namespace

DType FromOnnxType(int64_t type) {
  const auto* found = std::ranges::find(kTypes, type, &TypePair::first);
  if (found != kTypes.end()) return found->second;
  const bool named =
      type == static_cast<int>(type) && Proto::DataType_IsValid(static_cast<int>(type));
  Refuse(Reason::kUnsupportedType, "the type ",
         named ? Proto::DataType_Name(static_cast<Proto::DataType>(type)) : absl::StrCat(type),
         " is not supported");
}

int ToOnnxType(DType dtype) { return std::ranges::find(kTypes, dtype, &TypePair::second)->first; }

std::string ExternalData::Read(const Proto& proto, int64_t bytes) {
  std::string location;
  int64_t offset = 0;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset" && !absl::SimpleAtoi(entry.value(), &offset)) offset = -1;
  }
  const std::filesystem::path path =
      onnx::checker::resolve_external_data_location(folder_, location, proto.name());
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path));
  if (offset < 0 || offset > size - bytes) {
    Refuse(Reason::kBadTensor, Quote(location), " does not hold tensor ", Quote(proto.name()));
  }
  // Tied weights may share their bytes, but each tensor gets a copy.
  constexpr int64_t kMostCopies = 16;
  int64_t& bytes_read = bytes_read_[std::filesystem::canonical(path)];
  bytes_read += bytes;
  if (bytes_read > Product({size, kMostCopies})) {
    Refuse(Reason::kTooLarge, "the tensors in ", Quote(location), " take more than ", kMostCopies,
           " times its size");
  }
  std::string data(bytes, '\0');
  if (!std::ifstream(path, std::ios::binary).seekg(offset).read(data.data(), bytes)) {
    Refuse(Reason::kBadTensor, "cannot read ", Quote(location));
  }
  return data;
}

Tensor ReadTensor(const Proto& proto, ExternalData* external) {
  const DType dtype = FromOnnxType(proto.data_type());
  Tensor tensor = {{{dtype}, {proto.dims().begin(), proto.dims().end()}}};
  if (!CheckTensorType(tensor.type).ok() || std::ranges::count(tensor.type.shape, kAnySize) > 0) {
    Refuse(Reason::kBadTensor, "tensor ", Quote(proto.name()),
           " has a negative size or is too large");
  }
  const int bytes = tensor.type.element.bytes();
  if (proto.data_location() == Proto::EXTERNAL) {
    if (external == nullptr)
      Refuse(Reason::kBadTensor, "only an initializer or a Constant may have external data");
    tensor.data = external->Read(proto, tensor.type.bytes());
  } else if (proto.has_raw_data()) {
    tensor.data = proto.raw_data();
  } else if (dtype == DType::kF32) {
    tensor.data = LowBytes(proto.float_data(), bytes);
  } else {
    tensor.data = dtype == DType::kS64 ? LowBytes(proto.int64_data(), bytes)
                                       : LowBytes(proto.int32_data(), bytes);
  }
  if (std::ssize(tensor.data) != tensor.type.bytes()) {
    Refuse(Reason::kBadTensor, "tensor ", Quote(proto.name()), " is ", tensor.type.ToString(),
           ", but has ", tensor.data.size(), " bytes");
  }
  return tensor;
}

}  // namespace fuseline::onnx_import
