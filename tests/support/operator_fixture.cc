#include "tests/support/operator_fixture.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/support/verify.h"

namespace fuseline::test {
namespace {

constexpr size_t kChecksInFlight = 16;

void DescribeKernel(std::string* out, const v1::ExplainResponse::Kernel& kernel) {
  absl::StrAppend(out, kernel.name(), "(", absl::StrJoin(kernel.nodes(), " "), ")");
}

bool Same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

}  // namespace

void OperatorFixture::TearDown() {
  while (!failures_.empty()) AwaitOldest();
}

void OperatorFixture::ExpectCorrect(v1::ExecuteRequest request, int64_t samples) {
  Expect(std::move(request), [=, this](const v1::ExecuteRequest& sent) -> absl::Status {
    ASSIGN_OR_RETURN(const v1::ExecuteRequest call, Registered(sent));
    ASSIGN_OR_RETURN(const v1::ExecuteResponse response, client_.Execute(call));
    return Verify(sent, response, samples);
  });
}

void OperatorFixture::ExpectCorrectBothWays(const v1::ExecuteRequest& operation, int64_t samples) {
  ExpectCorrect(operation, samples);
  ExpectCorrect(WithConstantWeights(operation), samples);
}

void OperatorFixture::ExpectFused(int kernels, v1::ExecuteRequest request, int packs) {
  Expect(std::move(request), [=, this](const v1::ExecuteRequest& sent) -> absl::Status {
    ASSIGN_OR_RETURN(const v1::ExecuteRequest call, Registered(sent));
    ASSIGN_OR_RETURN(const v1::ExecuteResponse response, client_.Execute(call));
    RETURN_IF_ERROR(Verify(sent, response));
    ASSIGN_OR_RETURN(const v1::ExplainResponse plan, client_.Explain(call));
    const int launched = response.stats().kernels();
    const int packing = std::ranges::count_if(plan.kernels(), [](const auto& kernel) {
      return kernel.name() == "pack" || kernel.name() == "join_pixels";
    });
    const int second_passes = std::ranges::count_if(plan.kernels(), [](const auto& kernel) {
      return absl::StrContains(kernel.detail(), ", k in ");
    });
    if (launched <= kernels + second_passes + std::min(packs, packing) &&
        launched == plan.kernels_size())
      return absl::OkStatus();
    return absl::InternalError(absl::StrCat("launched ", launched, " kernels where ", kernels,
                                            " suffice, and planned ",
                                            absl::StrJoin(plan.kernels(), ", ", DescribeKernel)));
  });
}

void OperatorFixture::ExpectValues(v1::ExecuteRequest request, std::vector<double> values) {
  auto check = [this, values = std::move(values)](const v1::ExecuteRequest& sent) -> absl::Status {
    ASSIGN_OR_RETURN(const v1::ExecuteResponse response, client_.Execute(sent));
    const std::vector<double> got = ValuesOf(response.outputs(0));
    if (std::ranges::equal(got, values, Same)) return Verify(sent, response);
    return absl::DataLossError(
        absl::StrCat("gave ", absl::StrJoin(got, ", "), ", not ", absl::StrJoin(values, ", ")));
  };
  Expect(std::move(request), std::move(check));
}

void OperatorFixture::Expect(v1::ExecuteRequest request, Check check) {
  if (failures_.size() == kChecksInFlight) AwaitOldest();
  auto run = [request = std::move(request), check = std::move(check)] {
    const absl::Status status = check(request);
    return status.ok() ? "" : absl::StrCat(Summarize(request), "\n", status.ToString());
  };
  failures_.push_back(std::async(std::launch::async, std::move(run)));
}

absl::StatusOr<v1::ExecuteRequest> OperatorFixture::Registered(v1::ExecuteRequest request) {
  if (!request.has_graph()) return request;
  ASSIGN_OR_RETURN(const std::string id, client_.RegisterGraph(request.graph()));
  request.set_graph_id(id);
  return request;
}

void OperatorFixture::AwaitOldest() {
  const std::string failure = failures_.front().get();
  failures_.pop_front();
  if (!failure.empty()) ADD_FAILURE() << failure;
}

std::string MainLoopName(const testing::TestParamInfo<ForcedLoop>& info) {
  return std::string(info.param ? NameOf(*info.param) : "best");
}

}  // namespace fuseline::test
