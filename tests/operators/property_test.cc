// Properties of random graphs. The default run is short and always the same; for another, or a
// longer one: RC_PARAMS="seed=7 max_success=500" fuseline-tests --gtest_filter='RandomGraphs.*'

#include <cstdlib>
#include <functional>
#include <sstream>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "rapidcheck.h"
#include "tests/operators/random_graph.h"
#include "tests/support/operator_fixture.h"
#include "tests/support/rig.h"
#include "tests/support/verify.h"

namespace fuseline::test {
namespace {

FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(RandomGraphs, testing::TestWithParam<ForcedLoop>);

void ExpectOfRandomGraphs(uint64_t seed,
                          const std::function<absl::Status(const v1::ExecuteRequest&)>& property) {
  const char* params = secure_getenv("RC_PARAMS");
  const rc::detail::Configuration config = rc::detail::configFromString(
      params != nullptr ? params : "", {.testParams = {.seed = seed, .maxSuccess = 10}});
  rc::detail::TestResult result = rc::detail::checkTestable(
      [&] {
        const v1::ExecuteRequest request = RandomGraphRequest([](int count) {
          return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, count));
        });
        const absl::Status status = property(request);
        if (!status.ok()) RC_FAIL(absl::StrCat(Summarize(request), "\n", status.ToString()));
      },
      rc::detail::TestMetadata{}, config.testParams);
  // The failure shows the graph, which says more than the hundreds of numbers that chose it.
  if (result.is<rc::detail::FailureResult>()) {
    result.get<rc::detail::FailureResult>().counterExample.clear();
  }
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << report.str();
}

// Types without a NaN get their highest code.
v1::ExecuteRequest FilledWithNan(v1::ExecuteRequest request) {
  for (v1::Tensor& input : *request.mutable_inputs()) {
    const auto [element, shape] = TypeOf(input);
    const bool floats = element.type_class() == TypeClass::kFloat;
    input.set_data(Filled(element, shape, floats ? kNaN : Traits(element.dtype).highest).data());
  }
  return request;
}

TEST_P(RandomGraphs, FusedEqualsTheReference) {
  ExpectOfRandomGraphs(/*seed=*/1, [](const v1::ExecuteRequest& request) -> absl::Status {
    ASSIGN_OR_RETURN(const v1::ExecuteResponse response, SharedRig(GetParam()).RunGuarded(request));
    return Verify(request, response);
  });
}

// A batch may take other tiles, so "equal" means that both lie in the reference's intervals.
TEST_P(RandomGraphs, BatchedBetweenNansEqualsAlone) {
  ExpectOfRandomGraphs(/*seed=*/2, [](const v1::ExecuteRequest& request) -> absl::Status {
    Rig& rig = SharedRig(GetParam());
    ASSIGN_OR_RETURN(const v1::ExecuteResponse alone, rig.RunTogether({request})[0]);
    RETURN_IF_ERROR(Verify(request, alone));
    const v1::ExecuteRequest neighbour = FilledWithNan(request);
    ASSIGN_OR_RETURN(const v1::ExecuteResponse batched,
                     rig.RunTogether({neighbour, request, neighbour})[1]);
    if (const int size = batched.stats().batch_size(); size != 3) {
      return absl::InternalError(absl::StrCat("three requests ran in a batch of ", size));
    }
    return Verify(request, batched);
  });
}

}  // namespace
}  // namespace fuseline::test
