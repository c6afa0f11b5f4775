#include "client/load/checker.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "graph/failure.h"

namespace fuseline {
namespace {

double LargestMagnitude(const RawTensor& tensor) {
  const size_t bytes = tensor.datatype->bytes;
  double largest = 0;
  for (size_t at = 0; bytes > 0 && at + bytes <= tensor.data.size(); at += bytes) {
    const double value = tensor.datatype->load(&tensor.data[at]);
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

double DefaultTolerance(const Datatype& datatype) {
  if (!datatype.real) return 0;
  return datatype.bytes == 2 ? 1e-2 : 1e-4;
}

template <typename... Parts>
absl::Status Wrong(const Parts&... parts) {
  return absl::DataLossError(absl::StrCat(parts...));
}

}  // namespace

Checker::Checker(absl::Span<const RawTensor> expected, std::optional<double> tolerance)
    : tolerance_(tolerance) {
  for (const RawTensor& tensor : expected) {
    expected_.push_back(
        {tensor.datatype, tensor.shape, std::string(tensor.data), LargestMagnitude(tensor)});
  }
}

absl::Status Checker::Check(absl::Span<const RawTensor> outputs) const {
  if (outputs.size() != expected_.size()) {
    return Wrong("the answer has ", outputs.size(), " outputs instead of ", expected_.size());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    RETURN_IF_ERROR(Compare(outputs[i], expected_[i])).SetPrepend()
        << "output " << Quote(outputs[i].name) << " ";
  }
  return absl::OkStatus();
}

absl::Status Checker::Compare(const RawTensor& output, const Expected& expected) const {
  if (output.shape != expected.shape) {
    return Wrong("has the shape ", ShapeToString(output.shape), " instead of ",
                 ShapeToString(expected.shape));
  }
  const Datatype& actual_type = *output.datatype;
  const Datatype& expected_type = *expected.datatype;
  const bool same_type = &actual_type == &expected_type;
  // Most answers are the same to the bit, which takes far less time to see.
  if (same_type && output.data == expected.data) return absl::OkStatus();
  if (actual_type.bytes == 0 || expected_type.bytes == 0) return Wrong("has other bytes");

  const int64_t count = std::ssize(expected.data) / expected_type.bytes;
  if (std::ssize(output.data) != count * actual_type.bytes) {
    return Wrong("has ", output.data.size(), " bytes instead of ", count * actual_type.bytes);
  }
  const double allowed = tolerance_.value_or(DefaultTolerance(actual_type)) * expected.magnitude;
  for (int64_t i = 0; i < count; ++i) {
    const double actual = actual_type.load(&output.data[i * actual_type.bytes]);
    const double wanted = expected_type.load(&expected.data[i * expected_type.bytes]);
    if (actual == wanted || std::abs(actual - wanted) <= allowed) continue;
    if (std::isnan(actual) && std::isnan(wanted)) continue;
    return Wrong("has ", actual, " at element ", i, ", which is not within ", allowed, " of ",
                 wanted);
  }
  // A double does not hold every 64-bit integer.
  if (same_type && !actual_type.real && allowed == 0) return Wrong("differs in its last digits");
  return absl::OkStatus();
}

}  // namespace fuseline
