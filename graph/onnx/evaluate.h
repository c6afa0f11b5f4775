// The few operators that models compute shapes with, on the host.

#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "graph/graph.h"

namespace fuseline::onnx_import {

// Doubles hold every size exactly, and round only integers so large that they mean "to the end".
struct HostTensor {
  absl::Span<const int64_t> shape;
  absl::Span<const double> values;
};

std::vector<double> ToNumbers(const TensorType& type, std::string_view data);
// Integers are truncated and saturate.
Tensor FromNumbers(TensorType type, absl::Span<const double> values);

// Nothing for an operator that it does not know.
std::optional<std::vector<double>> EvaluateOnHost(const Operator& op,
                                                  absl::Span<const HostTensor> operands,
                                                  const TensorType& result);

}  // namespace fuseline::onnx_import
