// A naive interpreter of the API in double precision. It is written from the comments in
// graph.proto and shares nothing with the operator definitions or the kernels.

#pragma once

#include <cstdint>
#include <vector>

#include "fuseline/v1/service.pb.h"
#include "tests/support/reference/array.h"

namespace fuseline::test {

// The outputs of a valid request that carries its operation or graph. Given a number of samples,
// each product computes only about that many elements, and all that follow from the rest are
// unknown.
std::vector<Array> Reference(const v1::ExecuteRequest& request, int64_t samples = 0);

// One value of a graph, as later nodes may see it.
Array Evaluate(const v1::Tensor& tensor);
Array Evaluate(const v1::Node& node, const std::vector<const Array*>& operands,
               int64_t samples = 0);

}  // namespace fuseline::test
