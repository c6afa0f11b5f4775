#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "tests/support/operator_fixture.h"

namespace fuseline::test {
namespace {

FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(Fusion, OperatorFixture);
FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(Views, OperatorFixture);

TEST_P(Fusion, ConvolutionBiasAddAndReluAreOneKernel) {
  for (const ElementType type : {kF32, kF16}) {
    ExpectFused(1,
                GraphRequest({
                    .inputs = {{"x", random(type, {2, 14, 14, 64})},
                               {"skip", random(type, {2, 14, 14, 64})}},
                    .constants = {{"w", random(type, {64, 3, 3, 64})}, {"b", random(type, {64})}},
                    .nodes = {"conv = conv2d(x, w, b) pad: [1, 1, 1, 1]", "sum = add(conv, skip)",
                              "y = relu(sum)"},
                }));
  }
}

TEST_P(Fusion, EveryProducerTakesAnEpilogue) {
  struct Row {
    const char* producer;
    Shape x;
    Shape weights;
    Shape gain;
    int packs = 0;
  };
  const std::vector<Row> rows = {
      {"p = gemm(x, w) alpha: 0.25", {72, 64}, {64, 40}, {72, 1}},
      {"p = matmul(x, w)", {1, 64}, {64, 40}, {40}},
      {"p = conv2d(x, w) groups: 16", {2, 7, 7, 16}, {16, 3, 3, 1}, {16}},
      {"p = locally_connected(x, w)", {2, 3, 5, 5}, {9, 8, 3, 3, 3}, {8, 1, 1}, 1},
      {"p = pool2d(x) size: [2, 2] stride: [2, 2]", {2, 8, 8, 5}, {}, {4, 1, 5}},
      {"p = reduce(x) op: MEAN axes: 1", {30, 50}, {}, {30}},
      {"p = reduce(x) op: MAX axes: 0 keep_dims: true", {30, 50}, {}, {50}},
  };
  for (const auto& [producer, x, weights, gain, packs] : rows) {
    for (const auto& [type, cast] :
         {std::pair{kF32, "y = cast(t) to: F16"}, {kF16, "y = cast(t) to: F32"}}) {
      ExpectFused(1,
                  GraphRequest({
                      .inputs = {{"x", random(type, x)}},
                      .constants = {{"w", random(type, weights)}, {"gain", random(type, gain)}},
                      .nodes = {producer, "scaled = mul(p, gain)", "t = tanh(scaled)", cast},
                  }),
                  packs);
    }
  }
}

TEST_P(Fusion, QuantizedAndFixedPointProductsRoundBeforeTheirEpilogue) {
  const ElementType quantized = QAsymm8(0.02, 121);
  ExpectFused(1, GraphRequest({
                     .inputs = {{"x", random(quantized, {2, 8, 8, 16})},
                                {"skip", random(QAsymm8(0.3, 128), {2, 6, 6, 24})}},
                     .constants = {{"w", random(quantized, {24, 3, 3, 16})}},
                     .nodes = {"conv = conv2d(x, w) output_scale: 0.8", "sum = add(conv, skip)",
                               "y = relu(sum)"},
                 }));
  ExpectFused(1, GraphRequest({
                     .inputs = {{"a", random(QS16(8), {40, 32}, Range{-500, 500})}},
                     .constants = {{"b", random(QS16(8), {32, 24}, Range{-500, 500})}},
                     .nodes = {"p = gemm(a, b)", "real = cast(p) to: F32", "y = sigmoid(real)"},
                 }));
}

TEST_P(Fusion, ReductionsComputeTheirElementwiseProducers) {
  for (const char* reduce : {"r = reduce(square) axes: 1", "r = reduce(square) op: MAX axes: 0"}) {
    ExpectFused(1, GraphRequest({
                       .inputs = {{"a", random(kF16, {40, 100})}, {"b", random(kF32, {100})}},
                       .nodes = {"wide = cast(a) to: F32", "d = sub(wide, b)", "square = mul(d, d)",
                                 reduce, "y = sigmoid(r)"},
                   }));
  }
  ExpectFused(2, GraphRequest({
                     .inputs = {{"a", random(kF32, {1'000'000})}, {"b", random(kF32, {1'000'000})}},
                     .nodes = {"p = mul(a, b)", "dot = reduce(p)", "y = add(dot, dot)"},
                 }));
}

TEST_P(Fusion, DiamondsAndIntermediateOutputsStayInOneKernel) {
  for (const char* top : {"top = add(x, w)", "top = matmul(x, w)"}) {
    for (const auto& outputs : std::vector<std::vector<std::string>>{{"y"}, {"left", "y", "top"}}) {
      ExpectFused(1, GraphRequest({
                         .inputs = {{"x", random(kF16, {64, 64})}},
                         .constants = {{"w", random(kF16, {64, 64})}},
                         .nodes = {top, "left = sigmoid(top)", "right = clamp(top) min: -1 max: 1",
                                   "y = mul(left, right)"},
                         .outputs = outputs,
                     }));
    }
  }
}

TEST_P(Fusion, BranchesThatMeetAgainAreRight) {
  const std::vector<GraphSpec> specs = {
      {.nodes = {"p = matmul(a, b)", "q = matmul(b, a)", "y = sub(p, q)"}},
      {.nodes = {"p = matmul(a, b)", "r = relu(p)", "q = matmul(r, b)", "y = add(p, q)"}},
      {.nodes = {"p = matmul(a, b)", "m = reduce(p) op: MAX axes: 0", "y = sub(p, m)"}},
      {.nodes = {"p = matmul(a, b)", "t = transpose(p)", "y = add(p, t)"}},
      {.nodes = {"s = add(a, b)", "r = reduce(s) axes: 1"}, .outputs = {"r", "s"}},
      {.nodes = {"r = reduce(a) axes: 1", "t = tanh(r)", "y = mul(t, b)"}, .outputs = {"y", "t"}},
      {.nodes = {"p = matmul(a, b) transpose_b: true", "s = softmax(p)", "y = matmul(s, b)"}},
  };
  for (GraphSpec spec : specs) {
    spec.inputs = {{"a", random(kF32, {33, 33})}, {"b", random(kF32, {33, 33})}};
    ExpectCorrect(GraphRequest(spec));
  }
}

TEST_P(Fusion, AnyValueMayBeAnOutputAndNodesComeInAnyOrder) {
  ExpectCorrect(GraphRequest({
      .inputs = {{"x", random(kF32, {3, 5})}, {"spare", random(kU8, {2})}},
      .constants = {{"c", random(kF32, {5})}},
      .nodes = {"y = add(x, folded)", "folded = tanh(c)", "dead = sigmoid(x)"},
      .outputs = {"y", "x", "c", "folded", "y"},
  }));
}

TEST_P(Fusion, AChainOfHundredsOfNodesTakesAFewKernels) {
  GraphSpec spec = {.inputs = {{"v0", random(kS32, {3, 50})}, {"k", random(kS32, {50})}}};
  for (int i = 0; i < 400; i += 2) {
    spec.nodes.push_back(absl::Substitute("v$0 = mul(v$1, k)", i + 1, i));
    spec.nodes.push_back(absl::Substitute("v$0 = sub(v0, v$1)", i + 2, i + 1));
  }
  ExpectFused(8, GraphRequest(spec));
}

TEST_P(Fusion, HundredsOfInputsOrOutputsSplitIntoSeveralKernels) {
  GraphSpec spec = {.inputs = {{"sum0", random(kF32, {2, 33})}}};
  for (int i = 1; i <= 300; ++i) {
    spec.inputs.emplace_back(absl::StrCat("x", i), random(kF32, {2, 33}));
    spec.nodes.push_back(absl::Substitute("sum$0 = add(sum$1, x$2)", i, i - 1, i));
  }
  ExpectFused(30, GraphRequest(spec));
  for (int i = 1; i <= 300; ++i) spec.outputs.push_back(absl::StrCat("sum", i));
  ExpectFused(60, GraphRequest(spec));
}

TEST_P(Views, MoveElementsOfEverySize) {
  for (const ElementType type : {kF32, kF16, QS8(3), QAsymm8(0.1, 3), kS32}) {
    ExpectCorrect(Operation("transpose", {random(type, {65, 130})}));
    ExpectCorrect(Operation("reshape shape: [0, -1, 2]", {random(type, {3, 4, 5})}));
  }
  for (const char* op : {"transpose", "transpose perm: [0, 1, 2, 3]",
                         "transpose perm: [0, -1, 1, 2]", "transpose perm: [2, 0, 1, 3]"}) {
    ExpectCorrect(Operation(op, {random(kF16, {3, 5, 7, 16})}));
  }
  ExpectCorrect(Operation("transpose", {random(kU8, {2, 3, 2, 3, 2, 3, 2, 3})}));
  ExpectCorrect(Operation("reshape", {random(kF32, {1, 1})}));
}

TEST_P(Views, TransposeMatricesOfAnyProportions) {
  for (const Shape& shape : std::vector<Shape>{{3, 15, 300}, {3, 16, 300}, {2, 290, 32}}) {
    ExpectCorrect(Operation("transpose perm: [0, 2, 1]", {random(kF16, shape)}));
  }
  ExpectCorrect(Operation("transpose", {random(kU8, {144, 160})}));
}

TEST_P(Views, MixTransposedAndStraightOperandsInOneKernel) {
  for (const char* sum : {"s = add(a, b)", "s = add(a, c)"}) {
    ExpectFused(1, GraphRequest({
                       .inputs = {{"a", random(kS16, {72, 72})},
                                  {"b", random(kS16, {72, 72})},
                                  {"c", random(kS16, {72})}},
                       .nodes = {sum, "t = transpose(s)", "y = sub(t, b)"},
                       .outputs = {"y", "s"},
                   }));
  }
}

TEST_P(Views, CostNoKernelBetweenElementwiseNodes) {
  ExpectFused(1,
              GraphRequest({
                  .inputs = {{"a", random(kF32, {6, 20})}, {"b", random(kF32, {4, 30})}},
                  .nodes = {"t = transpose(a)", "r = reshape(t) shape: [4, 30]", "y = add(r, b)"},
              }));
  ExpectFused(
      1, GraphRequest({
             .inputs = {{"a", random(kF32, {6, 20})}},
             .nodes = {"t = transpose(a)", "r = reduce(t) axes: 1", "y = reshape(r) shape: [4, 5]"},
         }));
}

TEST_P(Views, ChainAroundOtherOperators) {
  const std::vector<std::vector<std::string>> chains = {
      {"t = transpose(x) perm: [0, 3, 1, 2]", "r = reshape(t) shape: [6, -1]", "u = transpose(r)",
       "s = reshape(u) shape: [3, -1, 4]", "y = transpose(s) perm: [1, 0, 2]"},
      {"t = transpose(x) perm: [0, 2, 3, 1]", "c = conv2d(t, w) pad: [1, 1, 1, 1]", "r = relu(c)",
       "y = transpose(r) perm: [0, 3, 1, 2]"},
      {"p = pool2d(x) size: [2, 2] layout: NCHW", "flat = reshape(p) shape: [0, -1]",
       "y = matmul(flat, flat) transpose_b: true"},
      {"q = transpose(x) perm: [0, 2, 1, 3]", "k = transpose(x) perm: [0, 2, 3, 1]",
       "scores = matmul(q, k)", "s = softmax(scores)", "v = matmul(s, q)",
       "t = transpose(v) perm: [0, 2, 1, 3]", "y = reshape(t) shape: [0, 0, -1]"},
      {"t = transpose(x)", "r = reshape(t) shape: [15, -1]", "y = reduce(r) op: ARGMAX axes: 0"},
      {"t = transpose(x)", "big = resize(t) size: [7, 9] mode: BILINEAR", "u = transpose(big)",
       "y = softmax(u) axis: 1"},
      {"f = transpose(w) perm: [0, 3, 2, 1]", "y = conv2d(x, f) layout: NCHW"},
  };
  for (const std::vector<std::string>& nodes : chains) {
    for (const ElementType type : {kF32, kF16}) {
      ExpectCorrect(GraphRequest({.inputs = {{"x", random(type, {2, 8, 6, 5})}},
                                  .constants = {{"w", random(type, {16, 3, 3, 8})}},
                                  .nodes = nodes}));
    }
  }
}

}  // namespace
}  // namespace fuseline::test
