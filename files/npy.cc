#include "files/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "files/file.h"
#include "graph/failure.h"
#include "proto/tensor_codec.h"
#include "re2/re2.h"

namespace fuseline {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int kMostAxes = 64;

struct NumpyType {
  std::string_view code;
  std::string_view name;
  DType dtype;
};

constexpr auto kTypes = std::to_array<NumpyType>({
    {"f4", "float32", DType::kF32},
    {"f2", "float16", DType::kF16},
    {"i8", "int64", DType::kS64},
    {"i4", "int32", DType::kS32},
    {"i2", "int16", DType::kS16},
    {"i1", "int8", DType::kS8},
    {"u1", "uint8", DType::kU8},
    {"b1", "bool", DType::kBool},
});

struct Header {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

template <typename... Parts>
absl::Status Bad(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::StatusOr<DType> ParseType(std::string_view code) {
  const auto* type = std::ranges::find(kTypes, code, &NumpyType::code);
  if (type != kTypes.end()) return type->dtype;
  if (code == "f8") {
    return Bad("holds float64, NumPy's default, which Fuseline does not compute in; ",
               "save array.astype(np.float32) instead");
  }
  if (code == "O") return Bad("holds pickled Python objects; save an array of numbers instead");
  const auto name = [](std::string* out, const NumpyType& row) { out->append(row.name); };
  return Bad("holds NumPy's type ", Quote(code), "; convert it with astype() to one of ",
             absl::StrJoin(kTypes, ", ", name));
}

// `text` is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
absl::StatusOr<Header> ParseHeader(std::string_view text) {
  const auto find = [&](std::string_view key, std::string_view value, auto*... groups) {
    return RE2::PartialMatch(text, absl::StrCat("['\"]", key, R"(['"]\s*:\s*)", value), groups...);
  };
  if (find("descr", R"(\[)")) return Bad("holds records; save each field as an array of its own");
  std::string_view byte_order;
  std::string_view code;
  std::string_view fortran_order;
  std::string_view sizes;
  if (!find("descr", R"(['"]([<>|=]?)([^'"]+)['"])", &byte_order, &code) ||
      !find("fortran_order", "(True|False)", &fortran_order) ||
      !find("shape", R"(\(([^)]*)\))", &sizes)) {
    return Bad("has a damaged header: ", Quote(text));
  }
  Header header{.big_endian = byte_order == ">", .fortran_order = fortran_order == "True"};
  ASSIGN_OR_RETURN(header.type.element.dtype, ParseType(code));
  for (const std::string_view word : absl::StrSplit(sizes, ',', absl::SkipWhitespace())) {
    if (header.type.rank() == kMostAxes) return Bad("has more than NumPy's ", kMostAxes, " axes");
    int64_t& size = header.type.shape.emplace_back();
    // Python 2 wrote its long integers as "3L".
    if (!absl::SimpleAtoi(absl::StripSuffix(word, "L"), &size) || size < 0) {
      return Bad("has a header with the impossible size ", Quote(word));
    }
  }
  return header;
}

// Removes everything before the elements from `file`, and returns the header's text.
absl::StatusOr<std::string_view> ConsumeHeader(std::string_view& file) {
  if (file.empty()) return Bad("is empty");
  if (file.starts_with("PK")) {
    return Bad("is a zip archive, as np.savez and torch.save write; save each array with np.save");
  }
  if (file.starts_with('\x80')) return Bad("is a pickle; save the array with np.save");
  if (!absl::ConsumePrefix(&file, kMagic)) return Bad("is not a .npy file; np.save writes those");

  constexpr std::string_view kCutShort = "ends inside its header";
  if (file.size() < 2 + sizeof(uint32_t)) return Bad(kCutShort);
  const int version = static_cast<uint8_t>(file[0]);
  if (version < 1 || version > 3) return Bad("has format version ", version, ", not 1, 2 or 3");
  const size_t length_bytes = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  uint32_t length = 0;
  std::memcpy(&length, &file[2], length_bytes);
  file.remove_prefix(2 + length_bytes);
  if (file.size() < length) return Bad(kCutShort);
  const std::string_view text = file.substr(0, length);
  file.remove_prefix(length);
  return text;
}

std::string ToRowMajor(const TensorType& type, std::string_view column_major) {
  const int bytes = type.element.bytes();
  std::string row_major(column_major.size(), '\0');
  if (row_major.empty()) return row_major;
  Shape strides(type.rank(), bytes);
  for (int axis = 1; axis < type.rank(); ++axis) {
    strides[axis] = strides[axis - 1] * type.shape[axis - 1];
  }
  Shape index(type.rank(), 0);
  int64_t from = 0;
  for (size_t to = 0; to < row_major.size(); to += bytes) {
    std::memcpy(&row_major[to], &column_major[from], bytes);
    for (int axis = type.rank() - 1; axis >= 0; --axis) {
      from += strides[axis];
      if (++index[axis] < type.shape[axis]) break;
      from -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return row_major;
}

void SwapBytes(int element_bytes, std::string& data) {
  for (auto element = data.begin(); element != data.end(); element += element_bytes) {
    std::reverse(element, element + element_bytes);
  }
}

absl::StatusOr<v1::Tensor> Decode(std::string file) {
  std::string_view elements = file;
  ASSIGN_OR_RETURN(const std::string_view text, ConsumeHeader(elements));
  ASSIGN_OR_RETURN(const Header header, ParseHeader(text));
  const TensorType& type = header.type;
  if (std::cmp_not_equal(elements.size(), type.bytes())) {
    return Bad(std::cmp_less(elements.size(), type.bytes()) ? "is cut short" : "is too long",
               ": its header describes ", type.ToString(), ", which takes ", type.bytes(),
               " bytes, but ", elements.size(), " follow");
  }
  v1::Tensor tensor;
  EncodeType(type, &tensor);
  if (header.fortran_order) {
    tensor.set_data(ToRowMajor(type, elements));
  } else {
    file.erase(0, file.size() - elements.size());
    tensor.set_data(std::move(file));
  }
  if (header.big_endian) SwapBytes(type.element.bytes(), *tensor.mutable_data());
  return tensor;
}

}  // namespace

absl::StatusOr<v1::Tensor> ReadNpy(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(std::string file, ReadFile(path));
  absl::StatusOr<v1::Tensor> tensor = Decode(std::move(file));
  if (!tensor.ok()) return InFile(path, tensor.status());
  return tensor;
}

std::string NpyHeader(const TensorType& type) {
  const DType storage = PlainType(type.element.dtype);
  std::string text =
      absl::StrCat("{'descr': '", type.element.bytes() == 1 ? "|" : "<",
                   std::ranges::find(kTypes, storage, &NumpyType::dtype)->code,
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(type.shape, ", "),
                   type.rank() == 1 ? "," : "", "), }");
  // Version 1.0 and a 16-bit length follow the magic; the elements start at a multiple of 64.
  constexpr int64_t kPrefixBytes = kMagic.size() + 4;
  const int64_t length = RoundUp(kPrefixBytes + std::ssize(text) + 1, 64) - kPrefixBytes;
  text.resize(length - 1, ' ');
  const std::string prefix = {1, 0, static_cast<char>(length), static_cast<char>(length >> 8)};
  return absl::StrCat(kMagic, prefix, text, "\n");
}

bool Reinterpret(const ElementType& meaning, v1::Tensor& tensor) {
  if (static_cast<v1::DataType>(PlainType(meaning.dtype)) != tensor.dtype()) return false;
  EncodeType({meaning, {tensor.shape().begin(), tensor.shape().end()}}, &tensor);
  return true;
}

}  // namespace fuseline
