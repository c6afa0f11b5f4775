// Slices and concatenations, which no request can name, among transposes and between guard regions.

#include <cstdint>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "graph/builder.h"
#include "tests/support/operator_fixture.h"
#include "tests/support/reference/array.h"

namespace fuseline::test {
namespace {

// A graph of views in the making, and the value of its last node. No two inputs' elements are
// equal.
class Chain {
 public:
  explicit Chain(const Shape& shape) : value_(Input(shape)) {}

  Chain& Transposed(const Shape& perm) {
    value_ = Permute(value_, perm);
    return Add(Transpose{perm}, {names_.back()});
  }

  Chain& Sliced(int axis, int64_t start, int64_t size) {
    const int64_t inner = Product(absl::MakeSpan(value_.shape).subspan(axis + 1));
    Shape shape = value_.shape;
    const int64_t whole = std::exchange(shape[axis], size);
    value_ = Tabulate(kF32, shape, [&](int64_t i) {
      return value_[(i / (size * inner) * whole + start) * inner + i % (size * inner)];
    });
    return Add(Slice{axis, start, size}, {names_.back()});
  }

  Chain& Extended(int axis, int64_t size) {
    const std::string_view first = names_.back();
    const int64_t inner = Product(absl::MakeSpan(value_.shape).subspan(axis + 1));
    Shape shape = value_.shape;
    const int64_t own = std::exchange(shape[axis], size) * inner;
    const Array more = Input(shape);
    shape[axis] += value_.shape[axis];
    value_ = Tabulate(kF32, shape, [&](int64_t i) {
      const int64_t outer = i / (own + size * inner);
      const int64_t place = i % (own + size * inner);
      return place < own ? value_[outer * own + place] : more[outer * size * inner + place - own];
    });
    return Add(Concat{axis}, {first, names_.back()});
  }

  void ExpectCorrectOn(Rig& rig) {
    builder_.AddOutput(names_.back());
    const auto run = rig.RunGuarded(std::move(builder_).Build("views").value(), inputs_);
    ASSERT_TRUE(run.ok()) << run.status();
    ASSERT_EQ(run->output.type.shape, value_.shape);
    for (size_t i = 0; i < value_.elements.size(); ++i) {
      ASSERT_EQ(LoadElement(DType::kF32, &run->output.data[4 * i]), value_.elements[i].low) << i;
    }
  }

 private:
  std::string_view NewName() { return names_.emplace_back(absl::StrCat("v", names_.size())); }

  Array Input(const Shape& shape) {
    Array array = Tabulate(kF32, shape, [&](int64_t) { return Interval::Exactly(++last_); });
    Tensor& tensor = inputs_.emplace_back(TensorType{kF32, shape});
    tensor.data.resize(tensor.type.bytes());
    for (size_t i = 0; i < array.elements.size(); ++i) {
      StoreElement(DType::kF32, array.elements[i].low, &tensor.data[4 * i]);
    }
    builder_.AddInput(NewName(), tensor.type);
    return array;
  }

  Chain& Add(Operator op, std::vector<std::string_view> operands) {
    builder_.AddNode(NewName(), std::move(op), std::move(operands));
    return *this;
  }

  GraphBuilder builder_;
  std::deque<std::string> names_;
  std::vector<Tensor> inputs_;
  double last_ = 0;
  Array value_;
};

using ViewChains = testing::TestWithParam<ForcedLoop>;
INSTANTIATE_TEST_SUITE_P(, ViewChains, testing::ValuesIn(LoopsToTest()), MainLoopName);

TEST_P(ViewChains, ASliceOfATransposeWritesItsOwnElementsAlone) {
  for (const int axis : {0, 1}) {
    for (const int64_t start : {0, 3}) {
      Chain({32, 64})
          .Transposed({1, 0})
          .Sliced(axis, start, 20)
          .ExpectCorrectOn(SharedRig(GetParam()));
    }
  }
}

TEST_P(ViewChains, ATransposeOfAConcatenationWritesEveryElement) {
  for (const int axis : {1, 2}) {
    Chain({1, 4, 8}).Extended(axis, 6).Transposed({0, 2, 1}).ExpectCorrectOn(SharedRig(GetParam()));
    Chain({1, 20, 40})
        .Transposed({0, 2, 1})
        .Extended(axis, 17)
        .Transposed({0, 2, 1})
        .ExpectCorrectOn(SharedRig(GetParam()));
  }
}

}  // namespace
}  // namespace fuseline::test
