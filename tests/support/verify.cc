#include "tests/support/verify.h"

#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/substitute.h"
#include "tests/support/reference.h"
#include "tests/support/tensors.h"

namespace fuseline::test {
namespace {

constexpr int kElementsShown = 4;

std::string PositionOf(int64_t index, Shape shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    index /= std::exchange(shape[axis], index % shape[axis]);
  }
  return ShapeToString(shape);
}

// Empty where there is none.
std::string Difference(const Array& expected, const v1::Tensor& tensor, bool sampled) {
  const TensorType type = {expected.element, expected.shape};
  const std::vector<double> values = ValuesOf(tensor);
  if (TypeOf(tensor) != type || values.size() != expected.elements.size()) {
    return absl::Substitute("is $0 with $1 elements, not $2", TypeOf(tensor).ToString(),
                            values.size(), type.ToString());
  }
  const int64_t unknown = std::ranges::count_if(expected.elements, &Interval::unknown);
  if (unknown > 0 && (!sampled || unknown == type.count())) {
    return absl::Substitute("has $0 elements that the reference does not know", unknown);
  }
  int64_t wrong = 0;
  std::string shown;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (expected[i].unknown() || expected[i].Contains(values[i])) continue;
    if (++wrong > kElementsShown) continue;
    absl::StrAppendFormat(&shown, "\n  %s is %.9g, not in [%.9g, %.9g]", PositionOf(i, type.shape),
                          values[i], expected[i].low, expected[i].high);
  }
  if (wrong == 0) return "";
  return absl::Substitute("$0 is wrong in $1 of $2 elements:$3", type.ToString(), wrong,
                          type.count() - unknown, shown);
}

}  // namespace

absl::Status Compare(const std::vector<Array>& expected, const v1::ExecuteResponse& response,
                     bool sampled) {
  if (response.outputs_size() != std::ssize(expected)) {
    return absl::DataLossError(
        absl::Substitute("there are $0 outputs, not $1", response.outputs_size(), expected.size()));
  }
  for (int i = 0; const v1::Tensor& output : response.outputs()) {
    const std::string difference = Difference(expected[i++], output, sampled);
    if (difference.empty()) continue;
    return absl::DataLossError(absl::Substitute("output \"$0\" $1", output.name(), difference));
  }
  return absl::OkStatus();
}

absl::Status Verify(const v1::ExecuteRequest& request, const v1::ExecuteResponse& response,
                    int64_t samples) {
  return Compare(Reference(request, samples), response, samples > 0);
}

}  // namespace fuseline::test
