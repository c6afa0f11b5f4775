// Random valid graphs of every operator, on small tensors.

#pragma once

#include "absl/functional/function_ref.h"
#include "fuseline/v1/service.pb.h"

namespace fuseline::test {

// `pick(n)` gives a number below n and is the only source of chance; smaller numbers make simpler
// graphs. The reference knows every element of every value, within a narrow interval.
v1::ExecuteRequest RandomGraphRequest(absl::FunctionRef<int(int)> pick);

}  // namespace fuseline::test
