// The fixture of tests that send requests to a real server, once for each main loop.

#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "tests/support/requests.h"
#include "tests/support/rig.h"
#include "tests/support/server_process.h"
#include "tests/support/tensors.h"

namespace fuseline::test {

// Checks run side by side, because most of their time is the server compiling. A failure is
// reported with its request, at the latest when the test ends.
class OperatorFixture : public testing::TestWithParam<ForcedLoop> {
 protected:
  using Check = std::function<absl::Status(const v1::ExecuteRequest&)>;

  void TearDown() override;

  // The response must agree with Reference(request, samples). A graph is registered first.
  void ExpectCorrect(v1::ExecuteRequest request, int64_t samples = 0);

  // An operation as it is, and again with constant weights, which are packed ahead of time.
  void ExpectCorrectBothWays(const v1::ExecuteRequest& operation, int64_t samples = 0);

  // As ExpectCorrect, and it must take at most this many kernels, and this many more that only pack
  // an operand. A product whose k is cut into parts counts once.
  void ExpectFused(int kernels, v1::ExecuteRequest request, int packs = 0);

  // The only output must be exactly `values`, and the reference must allow them.
  void ExpectValues(v1::ExecuteRequest request, std::vector<double> values);

  void Expect(v1::ExecuteRequest request, Check check);

  Client& client() { return client_; }

  RandomTensors random;

 private:
  absl::StatusOr<v1::ExecuteRequest> Registered(v1::ExecuteRequest request);
  void AwaitOldest();

  Client& client_ = SharedServer(GetParam()).client();
  std::deque<std::future<std::string>> failures_;
};

std::string MainLoopName(const testing::TestParamInfo<ForcedLoop>& info);

}  // namespace fuseline::test

// Declares a suite for TEST_P whose tests end in /best, /portable and so on.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are type names.
#define FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(suite, fixture) \
  using suite = fixture;                                  \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(LoopsToTest()), MainLoopName)
// NOLINTEND(bugprone-macro-parentheses)
