// Every operator, class of types and kind of kernel, between guard regions and on poisoned outputs.
// The sizes leave ragged edges, and are small enough for a simulator such as Oclgrind.

#include <string>
#include <vector>

#include "tests/support/operator_fixture.h"
#include "tests/support/rig.h"
#include "tests/support/verify.h"

namespace fuseline::test {
namespace {

constexpr ElementType kQuantized = QAsymm8(0.02, 121);

struct Row {
  const char* op;
  ElementType type;
  std::vector<Shape> operands;
  bool constant_weights = false;
};

class SmallShapes : public testing::TestWithParam<ForcedLoop> {
 protected:
  static void ExpectCorrect(const v1::ExecuteRequest& request) {
    const absl::StatusOr<v1::ExecuteResponse> response = SharedRig(GetParam()).RunGuarded(request);
    const absl::Status status = response.ok() ? Verify(request, *response) : response.status();
    EXPECT_TRUE(status.ok()) << Summarize(request) << "\n" << status;
  }

  void ExpectCorrect(const std::vector<Row>& table) {
    for (const Row& row : table) {
      std::vector<v1::Tensor> operands;
      operands.reserve(row.operands.size());
      for (const Shape& shape : row.operands) operands.push_back(random(row.type, shape));
      const v1::ExecuteRequest request = Operation(row.op, operands);
      ExpectCorrect(row.constant_weights ? WithConstantWeights(request) : request);
    }
  }

  RandomTensors random;
};

INSTANTIATE_TEST_SUITE_P(, SmallShapes, testing::ValuesIn(LoopsToTest()), MainLoopName);

TEST_P(SmallShapes, ElementwiseOperatorsAndViewsStayInBounds) {
  ExpectCorrect({
      {"add", kF16, {{3, 16}, {16}}},
      {"sub in_place: RHS", kU8, {{3, 1}, {3, 7}}},
      {"mul", kQuantized, {{19}, {19}}},
      {"transpose", kS16, {{5, 9}}},
      {"transpose", kF32, {{17, 20}}},
      {"reshape shape: -1", QS8(3), {{2, 3}}},
  });
  ExpectCorrect(GraphRequest({
      .inputs = {{"x", random(kF32, {21})}},
      .nodes = {"a = relu(x)", "b = clamp(a) max: 0.5", "c = sigmoid(b)", "d = tanh(c)",
                "y = cast(d) to: QS16 fraction_bits: 9"},
      .outputs = {"b", "y"},
  }));
}

TEST_P(SmallShapes, MatrixProductsStayInBounds) {
  ExpectCorrect({
      {"gemm beta: 2", kF32, {{17, 9}, {9, 19}, {19}}},
      {"gemm", kF16, {{18, 16}, {16, 24}}, true},
      {"matmul transpose_a: true transpose_b: true", kF16, {{2, 5, 11}, {9, 5}}},
      {"matmul", kF32, {{1, 33}, {33, 9}}},
      {"matmul transpose_b: true", kF16, {{3, 16}, {9, 16}}, true},
      {"matmul", kF32, {{65, 4}, {4, 68}}},
      {"matmul", kF32, {{5, 259}, {259, 3}}},
      {"matmul", kF32, {{3, 0}, {0, 3}}},
      {"gemm", QS8(6), {{11, 3}, {3, 9}, {11, 9}}},
      {"gemm", QS16(13), {{1, 3}, {3, 9}}},
      {"matmul output_scale: 0.2", kQuantized, {{11, 7}, {7, 9}}},
  });
}

TEST_P(SmallShapes, ImageOperatorsStayInBounds) {
  ExpectCorrect({
      {"conv2d pad: [1, 1, 1, 1]", kF16, {{1, 4, 3, 8}, {9, 3, 3, 8}, {9}}, true},
      {"conv2d pad: [0, 2, 1, 0] dilation: [2, 1]", kF32, {{1, 5, 4, 3}, {5, 2, 2, 3}}},
      {"conv2d pad: [0, 0, 1, 1] stride: [1, 2]", kF16, {{1, 3, 7, 3}, {16, 2, 3, 3}}, true},
      {"conv2d layout: NCHW groups: 2", kF32, {{1, 4, 5, 4}, {6, 2, 2, 2}}},
      {"conv2d groups: 4 pad: [1, 1, 1, 1]", kF16, {{1, 3, 3, 4}, {4, 3, 3, 1}}},
      {"conv2d pad: [1, 0, 1, 0] output_scale: 0.2", kQuantized, {{1, 4, 3, 2}, {3, 2, 2, 2}}},
      {"locally_connected pad: [1, 0, 0, 0]", kF32, {{1, 2, 2, 3}, {4, 3, 2, 2, 2}, {4, 3}}},
      {"locally_connected", kF16, {{17, 2, 2, 3}, {2, 9, 2, 2, 2}}, true},
      {"pool2d size: [2, 3] pad: [1, 0, 1, 2]", kF16, {{1, 3, 3, 5}}},
      {"pool2d op: AVERAGE layout: NCHW", kQuantized, {{1, 2, 3, 3}}},
      {"resize size: [5, 2] mode: BILINEAR", kF32, {{1, 3, 3, 2}}},
      {"resize size: [2, 5] layout: NCHW", kQuantized, {{1, 2, 3, 3}}},
  });
}

TEST_P(SmallShapes, ReductionsStayInBounds) {
  ExpectCorrect({
      {"reduce axes: 1", kF16, {{3, 70}}},
      {"reduce op: MAX axes: 0", kF32, {{5, 19}}},
      {"reduce op: PROD axes: [0, 2]", kS8, {{2, 3, 2}}},
      {"reduce op: MEAN axes: 1", kQuantized, {{2, 5, 16}}},
      {"reduce op: ARGMIN", kF32, {{33'001}}},
      {"softmax", kF32, {{2, 37}}},
      {"softmax", kF16, {{3, 131}}},
      {"softmax axis: 0", kF32, {{8300, 5}}},
      {"softmax axis: 0 log: true", kF16, {{3, 5}}},
  });
}

}  // namespace
}  // namespace fuseline::test
