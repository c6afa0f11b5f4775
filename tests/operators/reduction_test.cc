#include <array>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/operator_fixture.h"

namespace fuseline::test {
namespace {

constexpr std::array kOps = {"SUM", "PROD", "MEAN", "MIN", "MAX", "SUM_SQUARE", "ARGMIN", "ARGMAX"};

class ReductionFixture : public OperatorFixture {
 protected:
  // Float factors stay near one, so that their product neither vanishes nor overflows.
  void ExpectReduces(std::string_view op, ElementType type, const Shape& shape,
                     std::string_view attributes = "") {
    const bool factors = op == "PROD" && type.type_class() == TypeClass::kFloat;
    ExpectCorrect(
        Operation(absl::StrCat("reduce op: ", op, " ", attributes),
                  {factors ? random(type, shape, Range{0.99, 1.01}) : random(type, shape)}));
  }
};

FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(Reductions, ReductionFixture);
FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(Softmaxes, OperatorFixture);

TEST_P(Reductions, EveryOperatorWorksOnInnerOuterMiddleAndSeveralAxes) {
  for (const char* op : kOps) {
    for (const char* axes : {"axes: -1", "axes: 0", "axes: [1, 2] keep_dims: true", "axes: [3, -3]",
                             "axes: [0, 2]", ""}) {
      ExpectReduces(op, kF32, {5, 6, 7, 33}, axes);
    }
  }
}

TEST_P(Reductions, EveryOperatorTakesHalvesAndIntegers) {
  for (const char* op : kOps) {
    ExpectReduces(op, kF16, {37, 72}, "axes: 0");
    for (const ElementType type : {kS32, kU8}) ExpectReduces(op, type, {40, 5}, "axes: 1");
    for (const ElementType type : {kS16, kS8}) ExpectReduces(op, type, {5, 40}, "axes: 0");
  }
}

TEST_P(Reductions, QuantizedCodesReduceAsTheirRealValues) {
  for (const char* op : {"SUM_SQUARE", "ARGMIN", "ARGMAX"}) {
    const std::string reduce = absl::StrCat("reduce axes: 1 op: ", op);
    ExpectCorrect(Operation(reduce, {random(QAsymm8(0.01, 40), {9, 70}, Range{20, 60})}));
    ExpectCorrect(Operation(reduce, {random(QAsymm8Signed(0.01, -9), {2, 70, 9}, Range{-30, 10})}));
  }
}

TEST_P(Reductions, AnyLengthAndAnyNumberOfOutputsWork) {
  for (const int64_t power : {2, 8, 32, 128, 256, 1024, 4096}) {
    for (const int64_t size : {power - 1, power, power + 1}) {
      for (const char* axes : {"axes: 0", "axes: 1"}) {
        ExpectReduces("SUM", kF16, {size, 24}, axes);
        ExpectReduces("SUM", kF16, {3, size}, axes);
      }
    }
  }
  ExpectReduces("SUM", kF32, {});
  ExpectReduces("MAX", kF32, {2, 3, 2, 3, 2, 3, 2, 3}, "axes: [0, 2, 4, 6]");
}

TEST_P(Reductions, FewOutputsOfMillionsOfElementsAreAccurate) {
  for (const char* op : {"MEAN", "ARGMAX"}) {
    ExpectReduces(op, kF32, {3'000'001});
    ExpectReduces(op, kF16, {700'001, 3}, "axes: 0");
  }
  ExpectReduces("SUM", kS32, {2, 1 << 20}, "axes: 1");
  ExpectReduces("MEAN", kS32, {1'000'003, 2}, "axes: 0");
  ExpectReduces("SUM_SQUARE", kF32, {1025, 2, 1023}, "axes: [0, 2]");
  ExpectReduces("MIN", kF32, {2, 1 << 20}, "axes: 1");
  ExpectReduces("MEAN", QAsymm8(0.1, 7), {1'500'000});
}

TEST_P(Reductions, ALargeMatrixOfOddWidthSumsDownItsColumns) {
  ExpectReduces("SUM", kU8, {1025, 4099}, "axes: 0");
}

TEST_P(Reductions, PositionsAmongHalvesAreRightAtAnyLength) {
  for (const int64_t length : {1 << 15, (1 << 15) + 1}) {
    const v1::Tensor x = WithElement(random(kF16, {length}), length - 1, -kInf);
    ExpectValues(Operation("reduce op: ARGMIN", {x}), {static_cast<double>(length - 1)});
    ExpectValues(Operation("reduce op: ARGMIN", {WithElement(x, 77, kNaN)}), {77});
  }
}

TEST_P(Reductions, IntegerMeansTruncateAndDoNotWrap) {
  ExpectValues(Operation("reduce op: MEAN", {FromValues(kS32, {2}, {-3, -4})}), {-3});
  ExpectValues(Operation("reduce op: MEAN", {Filled(kS32, {3}, INT32_MAX)}), {INT32_MAX});
  ExpectValues(Operation("reduce op: MEAN", {Filled(kU8, {3}, 200)}), {200});
  ExpectValues(Operation("reduce op: SUM", {Filled(kU8, {3}, 200)}), {88});
}

TEST_P(Reductions, PositionsAreThoseOfTheFirstExtremeOrTheFirstNan) {
  for (const auto& [op, extreme] :
       {std::pair{"reduce op: ARGMAX", kInf}, {"reduce op: ARGMIN", -kInf}}) {
    for (const int64_t length : {9, 100'000}) {
      const auto at = [&](const v1::Tensor& x, double value, int64_t first) {
        return WithElement(WithElement(x, first, value), length - 1, value);
      };
      const v1::Tensor peaks = at(random(kF32, {length}), extreme, 3);
      ExpectValues(Operation(op, {peaks}), {3});
      ExpectValues(Operation(op, {at(peaks, kNaN, 6)}), {6});
      ExpectValues(Operation(op, {Filled(kF32, {length}, -extreme)}), {0});
    }
  }
}

TEST_P(Reductions, NothingReducesToTheIdentity) {
  const std::vector<std::tuple<const char*, double, double>> identities = {
      {"SUM", 0, 0},
      {"PROD", 1, 1},
      {"MEAN", kNaN, 0},
      {"MIN", kInf, INT16_MAX},
      {"MAX", -kInf, INT16_MIN},
      {"SUM_SQUARE", 0, 0},
  };
  for (const auto& [op, of_floats, of_integers] : identities) {
    const std::string reduce = absl::StrCat("reduce axes: 1 op: ", op);
    ExpectValues(Operation(reduce, {Declared(kF32, {2, 0})}), {of_floats, of_floats});
    ExpectValues(Operation(reduce, {Declared(kS16, {2, 0})}), {of_integers, of_integers});
  }
}

TEST_P(Softmaxes, WorkOnAnyAxis) {
  for (const ElementType type : {kF32, kF16}) {
    for (const char* op : {"softmax", "softmax axis: 0 beta: 0.3", "softmax axis: -2 log: true",
                           "softmax beta: -2 log: true"}) {
      ExpectCorrect(Operation(op, {random(type, {5, 18, 33}, Range{-8, 8})}));
    }
  }
}

TEST_P(Softmaxes, AnyLengthWorks) {
  for (const int64_t length : {1, 2, 31, 32, 33, 255, 256, 257, 1023, 1024, 1025, 300'001}) {
    ExpectCorrect(Operation("softmax", {random(kF32, {3, length}, Range{-8, 8})}));
  }
}

TEST_P(Softmaxes, OddRowsMayStartAnywhereInAVector) {
  for (const int64_t length : {127, 129, 255, 1499}) {
    ExpectCorrect(Operation("softmax", {random(kF16, {9, length}, Range{-2, 2})}));
  }
  ExpectCorrect(GraphRequest({.inputs = {{"x", random(kF16, {9, 131})}, {"g", random(kF16, {131})}},
                              .nodes = {"s = softmax(x) log: true", "y = mul(s, g)"}}));
}

// A work-group holds 2^13 or 2^15 elements of a row on a GPU, and 2^16 on a CPU.
TEST_P(Softmaxes, RowsMayBeTooLongToHold) {
  for (const int64_t held : {1 << 13, 1 << 15, 1 << 16}) {
    for (const int64_t length : {held, held + 4}) {
      ExpectCorrect(Operation("softmax", {random(kF32, {2, length}, Range{-8, 8})}));
    }
  }
  const v1::Tensor masked = WithElement(Filled(kF32, {2, 70'000}, -kInf), 69'999, 5);
  ExpectCorrect(Operation("softmax", {WithElement(WithElement(masked, 70'001, kNaN), 139'000, 1)}));
  for (const int64_t length : {512, 2052}) {
    ExpectCorrect(Operation("softmax axis: 0 log: true", {random(kF32, {length, 512})}));
  }
}

TEST_P(Softmaxes, LargeAndMaskedLogitsDoNotOverflow) {
  const v1::Tensor logits = FromValues(
      kF32, {3, 4}, {4e4, 40001, 40002, 40003, -kInf, -3e38, -kInf, -3e38, 0, kNaN, 1, 2});
  for (const char* op : {"softmax", "softmax log: true"}) {
    ExpectCorrect(Operation(op, {logits}));
    ExpectCorrect(Operation(op, {WithElement(Filled(kF32, {2000}, -kInf), 1999, 5)}));
  }
  ExpectCorrect(Operation("softmax beta: -1", {FromValues(kF32, {3}, {-500, 0, 500})}));
}

}  // namespace
}  // namespace fuseline::test
