// Attention, which no request can name, between guard regions and against a naive softmax.

#include <algorithm>
#include <cmath>
#include <future>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "graph/builder.h"
#include "graph/infer.h"
#include "kernels/plan.h"
#include "tests/support/operator_fixture.h"
#include "tests/support/reference/interval.h"
#include "tests/support/rig.h"

namespace fuseline::test {
namespace {

constexpr int64_t kHeads = 3;

using Values = std::vector<std::vector<double>>;  // Of each operand.

// The masks are [queries, keys], and all heads share them.
struct Problem {
  ElementType type;
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t value_depth;
  Attention op = {.scale = 0.7};
  int masks = 0;          // The bias, and then `keep`.
  bool computed = false;  // The keys are the input's negation, and so are not in memory.

  std::vector<v1::Tensor> RandomOperands() const {
    RandomTensors random;
    std::vector<v1::Tensor> operands = {
        random(type, {kHeads, queries, depth}), random(type, {kHeads, keys, depth}),
        random(type, {kHeads, keys, value_depth}), random(type, {queries, keys}),
        random({DType::kBool}, {queries, keys})};
    operands.resize(3 + masks);
    return operands;
  }

  Graph ToGraph(const std::vector<v1::Tensor>& operands) const {
    std::vector<std::string_view> names = {"q", "k", "v", "bias", "keep"};
    names.resize(operands.size());
    GraphBuilder builder;
    for (size_t i = 0; i < names.size(); ++i) builder.AddInput(names[i], TypeOf(operands[i]));
    if (computed) {
      builder.AddNode("negated", Elementwise{FindElementwise("neg")}, {"k"});
      names[1] = "negated";
    }
    builder.AddNode("y", op, names);
    builder.AddOutput("y");
    return std::move(builder).Build("attention").value();
  }

  // The score of a query and a key of its head, and the sum of its products' magnitudes.
  std::pair<double, double> Score(const Values& x, int64_t row, int64_t key) const {
    double score = 0;
    double size = 0;
    for (int64_t d = 0; d < depth; ++d) {
      const double term = op.scale * x[0][row * depth + d] * x[1][key * depth + d];
      score += computed ? -term : term;
      size += std::abs(term);
    }
    const int64_t place = row % queries * keys + key % keys;
    if (masks > 0) score += x[3][place];
    if (masks > 1 && x[4][place] == 0) score = op.fill;
    return {score, size};
  }

  // One row of the result. An error in a score is a relative error in its weight.
  std::vector<Interval> Expected(const Values& x, int64_t row) const {
    const double rounded = op.allow_f16 || op.allow_tf32 ? 0x1p-10 : 0;
    const double stored = type == kF16 ? 0x1p-11 : 0;
    const int64_t first_key = row / queries * keys;
    std::vector<double> scores;
    std::vector<double> errors;
    for (int64_t j = 0; j < keys; ++j) {
      const auto [score, size] = Score(x, row, first_key + j);
      scores.push_back(score);
      errors.push_back(RoundingOver(keys) + stored + 2 * rounded + (kEpsilon + rounded) * size);
    }
    double top = -kInf;
    for (const double score : scores) top = std::fmax(top, score);
    double total = 0;
    for (double& score : scores) total += score = std::exp(score - top);
    if (std::isnan(total) && op.zero_for_nan) return std::vector<Interval>(value_depth);

    std::vector<Interval> results;
    for (int64_t e = 0; e < value_depth; ++e) {
      const auto value = [&](int64_t j) { return x[2][(first_key + j) * value_depth + e]; };
      double sum = 0;
      for (int64_t j = 0; j < keys; ++j) sum += scores[j] / total * value(j);
      double margin = stored * std::abs(sum);
      for (int64_t j = 0; j < keys; ++j) {
        if (scores[j] == 0) continue;
        margin += scores[j] / total * errors[j] * (std::abs(value(j)) + std::abs(sum));
      }
      results.push_back(Interval::Around(sum, margin));
    }
    return results;
  }
};

class Attentions : public testing::TestWithParam<ForcedLoop> {
 protected:
  // Returns the kernel's name.
  static std::string ExpectCorrect(const Problem& p, std::vector<v1::Tensor> operands = {}) {
    SCOPED_TRACE(absl::StrFormat("%s, %d queries, %d keys, depths %d and %d, %d masks",
                                 p.type.ToString(), p.queries, p.keys, p.depth, p.value_depth,
                                 p.masks));
    if (operands.empty()) operands = p.RandomOperands();
    std::vector<Tensor> inputs;
    Values values;
    for (const v1::Tensor& operand : operands) {
      inputs.push_back({TypeOf(operand), std::string(operand.data())});
      values.push_back(ValuesOf(operand));
    }
    const Rig::Run run = SharedRig(GetParam()).RunGuarded(p.ToGraph(operands), inputs).value();
    const char* element = run.output.data.data();
    for (int64_t row = 0; row < kHeads * p.queries; ++row) {
      for (const Interval& expected : p.Expected(values, row)) {
        const double got = LoadElement(p.type.dtype, element);
        element += p.type.bytes();
        if (expected.Contains(got)) continue;
        ADD_FAILURE() << absl::StrFormat("row %d has %.9g, not in [%.9g, %.9g]", row, got,
                                         expected.low, expected.high);
        return "";
      }
    }
    return run.kernels.back();
  }
};

INSTANTIATE_TEST_SUITE_P(, Attentions, testing::ValuesIn(LoopsToTest()), MainLoopName);

TEST_P(Attentions, TakeAnyLengths) {
  for (const ElementType& type : {kF32, kF16}) {
    for (const auto& [queries, keys] : {std::pair{2, 2}, {17, 63}, {64, 128}, {600, 197}}) {
      ExpectCorrect({type, queries, keys, 16, 16});
    }
  }
}

TEST_P(Attentions, SpreadNanAndInfNoFurtherThanTheMathsSays) {
  for (const bool zero_for_nan : {false, true}) {
    const Problem p = {zero_for_nan ? kF16 : kF32,
                       19,
                       140,
                       8,
                       8,
                       {.fill = -INFINITY, .zero_for_nan = zero_for_nan},
                       /*masks=*/2};
    std::vector<v1::Tensor> x = p.RandomOperands();
    for (int64_t j = 0; j < p.keys; ++j) {
      x[3] = WithElement(x[3], j, -kInf);                             // No key at all.
      x[4] = WithElement(x[4], p.keys + j, j == p.keys - 1 ? 1 : 0);  // Only the last.
      x[3] = WithElement(x[3], 2 * p.keys + j, j < 130 ? -Traits(p.type.dtype).highest : 0);
    }
    x[0] = WithElement(x[0], 5 * p.depth, kNaN);
    // The first key and value of a head lie where the last head's padding would be read from.
    x[1] = WithElement(x[1], p.keys * p.depth, kNaN);
    x[2] = WithElement(x[2], 2 * p.keys * p.value_depth, kNaN);
    x[2] = WithElement(x[2], 9 * p.value_depth + 1, kInf);
    ExpectCorrect(p, x);
  }
}

// Each of these is a program of its own, and only the tensor cores' kernel tells them apart.
TEST_P(Attentions, TakeEveryDepthAndPrecisionOnTensorCores) {
  if (ExpectCorrect({kF16, 2, 2, 16, 16}) != "attention_mma") GTEST_SKIP();
  std::vector<Problem> problems = {{kF32, 70, 133, 64, 64, {.allow_f16 = true}},
                                   {kF32, 70, 133, 64, 64, {.allow_tf32 = true}}};
  for (const ElementType& type : {kF32, kF16}) {
    for (const auto& [depth, value_depth] :
         {std::pair{64, 64}, {8, 24}, {40, 40}, {80, 80}, {128, 128}, {256, 256}}) {
      problems.push_back(
          {type, 70, 133, depth, value_depth, {.scale = 0.3, .fill = -2}, /*masks=*/2});
    }
    problems.push_back({type, 1, 1, 64, 64});
    problems.push_back({type, 64, 2048, 64, 64, {}, /*masks=*/1});
    problems.push_back({type, 70, 133, 40, 24, {}, /*masks=*/0, /*computed=*/true});
  }
  std::vector<std::future<std::string>> checks;  // Side by side, since most of each is compiling.
  checks.reserve(problems.size());
  for (const Problem& p : problems)
    checks.push_back(std::async(std::launch::async, [&] { return ExpectCorrect(p); }));
}

std::string KernelFor(const Problem& p, MainLoop loop) {
  const std::vector<v1::Tensor> operands = p.RandomOperands();
  const Graph graph = p.ToGraph(operands);
  const std::vector types = {TypeOf(operands[0]), TypeOf(operands[1]), TypeOf(operands[2])};
  return MakePlan(graph, InferTypes(graph, types).value(), {loop, 100})->launches.back().kernel;
}

TEST(AttentionPlans, UseTensorCoresForWholeRunsThatFitTheRegisters) {
  EXPECT_EQ(KernelFor({kF32, 4, 4, 128, 128}, MainLoop::kHopper), "attention_mma");
  EXPECT_EQ(KernelFor({kF32, 4, 4, 64, 64}, MainLoop::kAmpere), "attention");
  EXPECT_EQ(KernelFor({kF16, 4, 4, 64, 64}, MainLoop::kAmpere), "attention_mma");
  EXPECT_EQ(KernelFor({kF16, 4, 4, 256, 256}, MainLoop::kHopper), "attention_mma");
  EXPECT_EQ(KernelFor({kF32, 4, 4, 128, 136}, MainLoop::kHopper), "attention");
  EXPECT_EQ(KernelFor({kF16, 4, 4, 12, 16}, MainLoop::kHopper), "attention");
  EXPECT_EQ(KernelFor({kF16, 4, 4, 16, 12}, MainLoop::kHopper), "attention");
  EXPECT_EQ(KernelFor({kF16, 4, 4, 16, 16}, MainLoop::kPortable), "attention");
  EXPECT_EQ(KernelFor({kF16, 4, 4, 16, 16}, MainLoop::kCpu), "attention_cpu");
}

}  // namespace
}  // namespace fuseline::test
