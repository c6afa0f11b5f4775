// Validation and the batch rule, which need no device.

#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "graph/failure.h"
#include "gtest/gtest.h"
#include "server/call.h"
#include "tests/support/requests.h"
#include "tests/support/tensors.h"

namespace fuseline::test {
namespace {

using testing::HasSubstr;

v1::Tensor F32(const Shape& shape) { return Declared(kF32, shape); }

absl::StatusOr<Call> Check(const v1::ExecuteRequest& request, bool needs_elements = false) {
  Registry registry;
  return Call::From(request, registry, {.needs_elements = needs_elements});
}

void ExpectRefused(const v1::ExecuteRequest& request, std::string_view reason, std::string_view op,
                   const std::string& message, bool needs_elements = false) {
  const absl::Status status = Check(request, needs_elements).status();
  SCOPED_TRACE(message);
  ASSERT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
  EXPECT_THAT(status.message(), HasSubstr(message));
  const Failure failure = GetFailure(status).value_or(Failure{});
  EXPECT_EQ(failure.reason, reason);
  EXPECT_EQ(failure.op, op);
}

v1::ExecuteRequest Nodes(std::vector<std::string> nodes, std::vector<std::string> outputs = {}) {
  return GraphRequest(
      {.inputs = {{"x", F32({2, 3})}}, .nodes = std::move(nodes), .outputs = std::move(outputs)});
}

TEST(Validation, AnErrorNamesTheNodeTheExpectationAndWhatArrived) {
  const v1::ExecuteRequest request =
      GraphRequest({.inputs = {{"x", F32({1, 13, 27, 2})}, {"w", F32({4, 3, 3, 3})}},
                    .nodes = {"stem = conv2d(x, w)"}});
  EXPECT_EQ(Check(request).status().message(),
            R"(conv2d "stem": weights have 3 input channels, but input "x" F32[1,13,27,2] has 2)");
}

TEST(Validation, EachOperatorRefusesWhatItCannotCompute) {
  const v1::Tensor image = F32({1, 4, 4, 2});
  const v1::Tensor filters = F32({2, 3, 3, 2});
  const v1::Tensor matrix = F32({2, 3});
  const v1::Tensor codes = Declared(QAsymm8(1, 0), {3, 3});
  struct Row {
    std::string op;
    std::vector<v1::Tensor> operands;
    std::string reason;
    std::string message;
  };
  const std::vector<Row> rows = {
      {"add", {matrix}, "operand_count", "takes 2 operands, but has 1"},
      {"add", {matrix, F32({4})}, "shape_mismatch", "operands must broadcast"},
      {"add", {matrix, Declared(kF16, {3})}, "type_mismatch", "one type"},
      {"add", {F32({65536, 1}), F32({1, 32769})}, "too_large", "[65536,32769] is past the limit"},
      {"add", {F32({32768, 1}), F32({1, 32768})}, "too_large", "the outputs take 4294967296 bytes"},
      {"relu", {F32({1, 1, 1, 1, 1, 1, 1, 1, 1})}, "too_large", "rank 9"},
      {"relu", {F32({0, INT64_MAX, INT64_MAX})}, "too_large", "past the limit"},
      {"relu", {F32({-1, 3})}, "bad_tensor", "negative size"},
      {"relu", {Declared(QAsymm8(0, 0), {1})}, "bad_quantization", "positive, finite scale"},
      {"relu", {Declared(QAsymm8(1, 256), {1})}, "bad_quantization", "zero point from 0 to 255"},
      {"tanh", {Declared(kS32, {1})}, "unsupported_type", "must be float or quantized"},
      {"clamp min: 2 max: 1", {matrix}, "bad_attribute", "min 2 is above max 1"},
      {"clamp min: nan", {matrix}, "bad_attribute", "must not be NaN"},
      {"clamp min: 0.5", {Declared(kU8, {1})}, "bad_attribute", "must be whole"},
      {"cast", {matrix}, "bad_attribute", "needs `to`"},
      {"cast to: QS8 fraction_bits: 7", {matrix}, "bad_quantization", "1 to 6 fraction bits"},
      {"gemm", {matrix, matrix}, "shape_mismatch", "has 3 columns"},
      {"gemm", {F32({2, 1, 1}), F32({3, 1, 1})}, "shape_mismatch", "batch axes must broadcast"},
      {"gemm", {matrix, F32({3, 2}), matrix}, "shape_mismatch", "c must broadcast to [2,2]"},
      {"gemm alpha: inf", {matrix, F32({3, 2})}, "bad_attribute", "must be finite"},
      {"gemm output_scale: 1", {matrix, F32({3, 2})}, "bad_attribute", "only a quantized result"},
      {"gemm", {codes, codes, codes}, "type_mismatch", "c must be S32"},
      {"matmul", {F32({}), matrix}, "rank_mismatch", "must not be scalars"},
      {"conv2d stride: [0, 1]", {image, filters}, "bad_attribute", "stride must be from 1"},
      {"conv2d pad: [1, 1]", {image, filters}, "bad_attribute", "pad takes 4 numbers, but has 2"},
      {"conv2d groups: 3", {image, filters}, "bad_attribute", "groups must divide"},
      {"conv2d dilation: [2, 2]", {image, filters}, "shape_mismatch", "the window spans 5x5"},
      {"conv2d layout: 7", {image, filters}, "bad_attribute", "layout has no value number 7"},
      {"conv2d pad: [2147483647, 0, 0, 0]", {image, filters}, "too_large", "the padded image"},
      {"pool2d size: [2, 2] pad: [2, 0, 0, 0]", {image}, "bad_attribute", "pad must be smaller"},
      {"resize", {image}, "bad_attribute", "positive height and width"},
      {"reduce axes: [1, -1]", {matrix}, "bad_attribute", "axis 1 is named twice"},
      {"reduce op: ARGMAX", {F32({2, 0})}, "shape_mismatch", "no position to find"},
      {"softmax axis: 2", {matrix}, "bad_attribute", "axis 2 is out of range"},
      {"reshape shape: [4, -1]", {matrix}, "shape_mismatch", "does not fit the 6 elements"},
      {"reshape shape: [-1, -1]", {matrix}, "bad_attribute", "one -1"},
      {"transpose perm: [0, 0]", {matrix}, "bad_attribute", "named twice"},
  };
  for (const Row& row : rows) {
    ExpectRefused(Operation(row.op, row.operands), row.reason, row.op.substr(0, row.op.find(' ')),
                  row.message);
  }
}

TEST(Validation, AMalformedGraphIsRefused) {
  ExpectRefused({}, "bad_graph", "graph", "needs an operation, a graph or a graph id");
  ExpectRefused(Nodes({"y = relu(z)"}), "bad_graph", "relu", R"(operand "z" is not)");
  ExpectRefused(Nodes({"x = relu(x)"}), "bad_graph", "graph", R"(two values are named "x")");
  ExpectRefused(Nodes({"a = relu(b)", "b = tanh(a)"}), "bad_graph", "tanh", "depends on itself");
  ExpectRefused(Nodes({"y = relu(x)"}, {"z"}), "bad_graph", "graph", R"(output "z" is not)");

  v1::ExecuteRequest request = Nodes({"y = relu(x)"});
  request.mutable_graph()->set_format_version(2);
  ExpectRefused(request, "bad_graph", "graph", "format version 2");
  request.mutable_graph()->set_format_version(1);
  request.mutable_graph()->mutable_nodes(0)->clear_op();
  ExpectRefused(request, "unknown_operator", "unknown", "no operator");
}

TEST(Validation, InputsMustBeTheDeclaredOnes) {
  v1::ExecuteRequest request = Nodes({"y = relu(x)"});
  ExpectRefused(request, "bad_tensor", "graph", "needs 24 bytes, but has 0", true);
  request.mutable_inputs(0)->set_shape(1, 4);
  ExpectRefused(request, "bad_input", "graph", "must be F32[-1,3], but is F32[2,4]");
  request.mutable_inputs(0)->set_name("y");
  ExpectRefused(request, "bad_input", "graph", R"(no input is named "y")");
  request.clear_inputs();
  ExpectRefused(request, "bad_input", "graph", R"(input "x" is missing)");
}

TEST(Validation, OneOperationsResultsMayFeedAnother) {
  v1::Tensor result = F32({2});
  result.set_name("result");
  EXPECT_EQ(Check(Operation("add", {result, result})).status(), absl::OkStatus());
}

TEST(Validation, ACallersTextIsEscapedAndCutShort) {
  v1::ExecuteRequest request = Nodes({"y = relu(z)"});
  request.mutable_graph()->mutable_nodes(0)->set_inputs(0, "a\n\"b" + std::string(100000, 'c'));
  const absl::Status status = Check(request).status();
  EXPECT_THAT(status.message(), HasSubstr(R"("a\n\"bccc)"));
  EXPECT_LT(status.message().size(), 300);
}

TEST(Validation, NodesMayComeInAnyOrderAndAtAnyDepth) {
  constexpr int kDepth = 20000;
  v1::ExecuteRequest request = Nodes({"n0 = relu(x)"}, {absl::StrCat("n", kDepth)});
  for (int i = kDepth; i > 0; --i) {
    v1::Node& node = *request.mutable_graph()->add_nodes();
    node.set_name(absl::StrCat("n", i));
    node.add_inputs(absl::StrCat("n", i - 1));
    node.mutable_relu();
  }
  const absl::StatusOr<Call> call = Check(request);
  ASSERT_TRUE(call.ok()) << call.status();
  EXPECT_EQ(call->graph->values.back().name, absl::StrCat("n", kDepth));
}

// x is [4,4], as are the constants named for it, so that only the rule can tell the axes apart.
bool Merges(std::vector<std::string> nodes, std::vector<std::string> outputs = {}) {
  const v1::ExecuteRequest request = GraphRequest(
      {.inputs = {{"x", F32({4, 4})}, {"stack", F32({4, 4, 4})}},
       .constants = {{"square", Filled(kF32, {4, 4}, 1)}, {"row", Filled(kF32, {1, 4}, 1)}},
       .nodes = std::move(nodes),
       .outputs = std::move(outputs)});
  const std::shared_ptr<const Graph> graph = DecodeGraph(request.graph(), "").value();
  const std::vector inputs = {TypeOf(request.inputs(0)), TypeOf(request.inputs(1))};
  return RowsAreIndependent(*graph, InferTypes(*graph, inputs).value());
}

TEST(BatchRule, RowsThatNeverMeetAreMerged) {
  for (const std::string node :
       {"y = add(x, x)", "y = mul(x, row)", "y = add(stack, square)", "y = gemm(x, square, row)",
        "y = gemm(x, square, x)", "y = matmul(stack, stack)", "y = matmul(square, stack)",
        "y = reduce(x) axes: 1", "y = softmax(x)", "y = reshape(x) shape: [0, 2, 2]",
        "y = reshape(stack) shape: [-1, 16]", "y = transpose(stack) perm: [0, 2, 1]"}) {
    EXPECT_TRUE(Merges({node})) << node;
  }
}

TEST(BatchRule, RowsThatCouldMeetAreNot) {
  for (const std::string node :
       {"y = add(x, square)", "y = add(stack, x)", "y = gemm(x, x)", "y = gemm(square, x)",
        "y = gemm(x, square) transpose_a: true", "y = gemm(x, square, square)",
        "y = gemm(square, square, x)", "y = matmul(stack, x)", "y = reduce(x)",
        "y = reduce(x) axes: -2 keep_dims: true", "y = softmax(x) axis: 0",
        "y = reshape(x) shape: [4, -1]", "y = reshape(x) shape: [-1, 2]", "y = transpose(x)"}) {
    EXPECT_FALSE(Merges({node})) << node;
  }
  EXPECT_FALSE(Merges({"y = relu(x)", "z = relu(square)"}, {"y", "z"}));
}

}  // namespace
}  // namespace fuseline::test
