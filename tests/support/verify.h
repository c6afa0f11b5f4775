// Holds a response to the reference.

#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "fuseline/v1/service.pb.h"
#include "tests/support/reference/array.h"

namespace fuseline::test {

// Fails, naming the first wrong elements, unless the outputs have the reference's types and shapes
// and every element is in its interval. An unknown element fails too, unless the reference was
// sampled, so a comparison cannot pass by saying nothing.
absl::Status Compare(const std::vector<Array>& expected, const v1::ExecuteResponse& response,
                     bool sampled = false);

// Compares with Reference(request, samples).
absl::Status Verify(const v1::ExecuteRequest& request, const v1::ExecuteResponse& response,
                    int64_t samples = 0);

}  // namespace fuseline::test
