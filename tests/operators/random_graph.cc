#include "tests/operators/random_graph.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "tests/support/reference.h"
#include "tests/support/requests.h"
#include "tests/support/tensors.h"

namespace fuseline::test {
namespace {

constexpr int kMostNodes = 10;
constexpr int64_t kMostElements = 20'000;

constexpr std::array kTypes = {kF32,
                               kF16,
                               kF32,
                               kF16,
                               kF32,
                               kF16,
                               kS32,
                               kU8,
                               kS16,
                               kS8,
                               QS8(4),
                               QS16(8),
                               QAsymm8(0.021, 117),
                               QAsymm8Signed(0.033, -5)};

// Whether a comparison with this value could still catch a mistake.
bool IsSharp(const Array& value) {
  double largest = 0;
  double widest = 0;
  for (const Interval x : value.elements) {
    if (!std::isfinite(x.middle())) return false;
    largest = std::max(largest, x.magnitude());
    widest = std::max(widest, x.radius());
  }
  return value.Is(TypeClass::kFloat) ? largest < 1e4 && widest <= largest / 50 : widest <= 1;
}

class Generator {
 public:
  explicit Generator(absl::FunctionRef<int(int)> pick)
      : pick_(pick), random_(pick(1000)), weights_are_constants_(Flip()) {}

  v1::ExecuteRequest Generate() && {
    Shape shape(OneOf({2, 4, 4, 3, 1}));
    for (int64_t& size : shape) size = Size(shape.size() > 2 ? 9 : 65);
    std::vector<std::string> trunk = {Leaf(kTypes[pick_(kTypes.size())], shape)};
    const size_t nodes = 1 + pick_(kMostNodes);
    for (int tries = 0; tries < 20 * kMostNodes && spec_.nodes.size() < nodes; ++tries) {
      // Growing from an earlier value makes branches, which Partner joins into diamonds.
      x_ = trunk[trunk.size() - 1 - (pick_(4) == 3 ? pick_(trunk.size()) : 0)];
      if (std::optional<std::string> name = TryNode()) trunk.push_back(*name);
    }
    for (const std::string& name : trunk) {
      if (uses_[name] == 0 || (name != trunk[0] && pick_(5) == 4)) spec_.outputs.push_back(name);
    }
    return GraphRequest(std::move(spec_));
  }

 private:
  // Each rule writes a node on x, as "op(operands) attributes", or nothing where x does not suit
  // it.
  using Rule = std::string (Generator::*)();

  std::optional<std::string> TryNode() {
    const GraphSpec before = spec_;
    const Rule rule = OneOf<Rule>(
        {&Generator::Unary, &Generator::Binary, &Generator::Binary, &Generator::Binary,
         &Generator::Cast, &Generator::Reshape, &Generator::Transpose, &Generator::Reduce,
         &Generator::Softmax, &Generator::Gemm, &Generator::Gemm, &Generator::Conv2d,
         &Generator::Conv2d, &Generator::LocallyConnected, &Generator::Pool2d, &Generator::Resize});
    const std::string call = (this->*rule)();
    if (call.empty()) return std::nullopt;
    const std::string text = absl::StrCat("n", spec_.nodes.size(), " = ", call);
    const v1::Node node = ParseNode(text);
    std::vector<const Array*> operands;
    for (const std::string& name : node.inputs()) operands.push_back(&values_.at(name));
    Array value = Evaluate(node, operands);
    if (Product(value.shape) > kMostElements || !IsSharp(value)) {
      spec_ = before;
      return std::nullopt;
    }
    for (const std::string& name : node.inputs()) ++uses_[name];
    values_[node.name()] = std::move(value);
    spec_.nodes.push_back(text);
    return node.name();
  }

  std::string Unary() {
    if (x().Is(TypeClass::kFixedPoint)) return "";
    const int op = pick_(x().Is(TypeClass::kInteger) ? 2 : 4);
    return absl::StrCat(std::array{"relu", "clamp", "sigmoid", "tanh"}[op], "(", x_, ")",
                        op == 1 ? " min: -1 max: 2" : "");
  }

  std::string Binary() {
    if (x().Is(TypeClass::kFixedPoint)) return "";
    std::array operands = {x_, Partner()};
    const bool swap = Flip();
    const bool in_place =
        BroadcastShape(x().shape, values_.at(operands[1]).shape) == x().shape && Flip();
    if (swap) std::swap(operands[0], operands[1]);
    return absl::Substitute("$0($1) in_place: $2", OneOf({"add", "sub", "mul"}),
                            absl::StrJoin(operands, ", "), in_place ? 1 + int{swap} : 0);
  }

  std::string Cast() {
    return absl::StrCat("cast(", x_, ") ", CastTo(kTypes[pick_(kTypes.size())]));
  }

  std::string Reshape() {
    Shape shape;
    int64_t rest = Product(x().shape);
    for (int axes = pick_(4); axes > 0; --axes) {
      shape.push_back(std::gcd(rest, Size(65)));
      rest /= shape.back();
    }
    shape.insert(shape.begin() + pick_(shape.size() + 1), -1);
    return absl::StrCat("reshape(", x_, ") shape: ", ShapeToString(shape));
  }

  std::string Transpose() {
    Shape axes(x().rank());
    std::iota(axes.begin(), axes.end(), 0);
    for (int i = 1; i < x().rank(); ++i) std::swap(axes[i], axes[pick_(i + 1)]);
    return absl::StrCat("transpose(", x_, ") perm: ", ShapeToString(axes));
  }

  std::string Reduce() {
    if (x().Is(TypeClass::kFixedPoint)) return "";
    Shape axes;
    for (int axis = 0; axis < x().rank(); ++axis) {
      if (pick_(3) == 0) axes.push_back(axis);
    }
    const int op = pick_(v1::Reduce::Op_ARRAYSIZE);
    return absl::Substitute("reduce($0) op: $1 axes: $2 keep_dims: $3", x_, op, ShapeToString(axes),
                            Flip());
  }

  std::string Softmax() {
    if (!x().Is(TypeClass::kFloat) || x().rank() == 0) return "";
    const int axis = -1 - pick_(x().rank());
    return absl::Substitute("softmax($0) axis: $1 log: $2", x_, axis, Flip());
  }

  std::string Gemm() {
    if (x().Is(TypeClass::kInteger) || x().rank() < 2) return "";
    const bool transpose_a = Flip();
    const bool transpose_b = Flip();
    const int64_t depth = x().shape[x().rank() - 1 - int{transpose_a}];
    const int64_t columns = Size(65);
    Shape b = Flip() ? Shape(x().shape.begin(), x().shape.end() - 2) : Shape{};
    b.insert(b.end(), {transpose_b ? columns : depth, transpose_b ? depth : columns});
    const std::string weights = Weights(x().element, b);
    const std::string c = Bias({columns});
    return absl::Substitute("$0($1, $2$3) transpose_a: $4 transpose_b: $5 $6",
                            c.empty() ? "matmul" : "gemm", x_, weights, c, transpose_a, transpose_b,
                            c.empty() ? "" : "alpha: 0.5 beta: -1");
  }

  std::string Conv2d() {
    if (!IsImage()) return "";
    const auto layout = OneOf({v1::NHWC, v1::NCHW});
    const int64_t channels = x().shape[layout == v1::NHWC ? 3 : 1];
    const auto groups = OneOf<int64_t>({1, 1, channels, std::gcd(channels, 2)});
    const int64_t filters = groups * Size(groups > 2 ? 2 : 17);
    const Window window = RandomWindow(layout, /*dilation=*/1 + pick_(2));
    const auto [height, width] = window.taps;
    const std::string weights =
        Weights(x().element, layout == v1::NHWC ? Shape{filters, height, width, channels / groups}
                                                : Shape{filters, channels / groups, height, width});
    return absl::Substitute("conv2d($0, $1$2) layout: $3 groups: $4 $5", x_, weights,
                            Bias({filters}), layout, groups, window.attributes);
  }

  std::string LocallyConnected() {
    if (!IsImage() || !x().Is(TypeClass::kFloat)) return "";
    const Window window = RandomWindow(v1::NCHW);
    const int64_t filters = Size(9);
    const std::string weights = Weights(
        x().element, {window.positions, filters, x().shape[1], window.taps[0], window.taps[1]});
    return absl::Substitute("locally_connected($0, $1$2) $3", x_, weights,
                            Bias({window.positions, filters}), window.attributes);
  }

  std::string Pool2d() {
    if (!IsImage()) return "";
    const auto layout = OneOf({v1::NHWC, v1::NCHW});
    const Window window = RandomWindow(layout);
    return absl::Substitute("pool2d($0) layout: $1 size: $2 $3 op: $4", x_, layout,
                            ShapeToString(window.taps), window.attributes,
                            OneOf({"MAX", "AVERAGE", "AVERAGE count_padding: true"}));
  }

  std::string Resize() {
    if (!IsImage()) return "";
    const std::array choices = {pick_(2), pick_(2), pick_(3)};
    return absl::Substitute("resize($0) layout: $1 mode: $2 coordinates: $3 size: $4", x_,
                            choices[0], choices[1], choices[2], ShapeToString({Size(9), Size(9)}));
  }

  struct Window {
    std::array<int64_t, 2> taps{};
    int64_t positions = 1;
    std::string attributes;
  };

  Window RandomWindow(v1::Layout layout, int64_t dilation = 1) {
    Window window;
    Shape strides;
    Shape pads;
    for (size_t axis = 0; axis < 2; ++axis) {
      const int64_t pixels = x().shape[axis + (layout == v1::NHWC ? 1 : 2)];
      const int64_t taps = window.taps[axis] =
          1 + pick_(std::min<int64_t>(3, CeilDiv(pixels, dilation)));
      strides.push_back(1 + pick_(2));
      pads.insert(pads.end(), {pick_(taps), pick_(taps)});
      window.positions *= (pixels + pads[2 * axis] + pads.back() - taps) / strides.back() + 1;
    }
    window.attributes =
        absl::StrCat("stride: ", ShapeToString(strides), " pad: ", ShapeToString(pads));
    if (dilation > 1)
      absl::StrAppend(&window.attributes, " dilation: ", ShapeToString({dilation, dilation}));
    return window;
  }

  // A value that broadcasts with x: an operand of an earlier node, or else a new leaf.
  std::string Partner() {
    const auto fits = [&](const Shape& shape) {
      return std::mismatch(shape.rbegin(), shape.rend(), x().shape.rbegin(), x().shape.rend(),
                           [](int64_t a, int64_t b) { return a == b || a == 1; })
                 .first == shape.rend();
    };
    for (const auto& [name, count] : uses_) {
      const Array& value = values_.at(name);
      if (name != x_ && value.element.dtype == x().element.dtype && fits(value.shape) && !Flip())
        return name;
    }
    Shape shape(x().shape.begin() + pick_(x().rank() + 1), x().shape.end());
    for (int64_t& size : shape) {
      if (pick_(4) == 3) size = size == 1 ? 3 : 1;
    }
    return Weights(x().element, shape);
  }

  // ", name" or nothing.
  std::string Bias(const Shape& shape) {
    return Flip() ? ", " + Weights(x().Is(TypeClass::kQuantized) ? kS32 : x().element, shape) : "";
  }

  std::string Weights(ElementType element, const Shape& shape) {
    return Leaf(element, shape, weights_are_constants_ || Flip());
  }

  // Codes stay small, so that few results saturate.
  std::string Leaf(ElementType element, const Shape& shape, bool constant = false) {
    std::optional<Range> range;
    if (element.type_class() != TypeClass::kFloat && element != kU8) {
      const double spread = element.dtype == DType::kQS16 ? 300 : 25;
      range = {element.zero_point - spread, element.zero_point + spread};
    }
    std::string name = absl::StrCat("t", spec_.inputs.size() + spec_.constants.size());
    v1::Tensor tensor = random_(element, shape, range);
    values_[name] = Evaluate(tensor);
    (constant ? spec_.constants : spec_.inputs).emplace_back(name, std::move(tensor));
    return name;
  }

  int64_t Size(int64_t most) {
    constexpr std::array kSizes = {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 32, 33, 64, 65};
    return kSizes[pick_(std::ranges::upper_bound(kSizes, most) - kSizes.begin())];
  }

  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[pick_(choices.size())];
  }

  bool Flip() { return pick_(2) == 1; }
  const Array& x() const { return values_.at(x_); }
  bool IsImage() const {
    return x().rank() == 4 && (x().Is(TypeClass::kFloat) || x().Is(TypeClass::kQuantized));
  }

  absl::FunctionRef<int(int)> pick_;
  RandomTensors random_;
  bool weights_are_constants_;  // Then the batch has one input, and may merge.
  GraphSpec spec_;
  std::map<std::string, Array> values_;
  std::map<std::string, int> uses_;
  std::string x_;  // The first operand of the node being written.
};

}  // namespace

v1::ExecuteRequest RandomGraphRequest(absl::FunctionRef<int(int)> pick) {
  return Generator(pick).Generate();
}

}  // namespace fuseline::test
