#include "server/graph_model.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "graph/infer.h"
#include "re2/re2.h"

namespace fuseline {
namespace {

constexpr size_t kMostSizes = 64;

class GraphModel final : public Model {
 public:
  GraphModel(std::shared_ptr<const Graph> graph, std::vector<Port> outputs)
      : inputs_(InputPorts(*graph)),
        outputs_(std::move(outputs)),
        specialization_(std::make_shared<Specialization>(std::move(graph))) {}

  absl::Span<const Port> inputs() const override { return inputs_; }
  absl::Span<const Port> outputs() const override { return outputs_; }

  absl::StatusOr<std::shared_ptr<const Specialization>> Specialize(
      absl::Span<const TensorType> /*inputs*/, absl::Span<const absl::Cord> /*data*/) override {
    return specialization_;
  }

 private:
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::shared_ptr<const Specialization> specialization_;
};

// The sizes that a free axis is likeliest to need: those of the inputs and constants.
std::set<int64_t> MentionedSizes(const Graph& graph) {
  std::set<int64_t> sizes = {1, 2};
  for (const Value& value : graph.values) {
    if (value.node() != nullptr) continue;
    const Tensor* constant = value.constant();
    const Shape& shape =
        (constant != nullptr ? constant->type : std::get<Input>(value.source).declared).shape;
    sizes.insert(shape.begin(), shape.end());
  }
  sizes.erase(kAnySize);
  return sizes;
}

// Whether no choice of the free sizes could mend a failure. It must be the same for each size that
// the graph mentions, apart from the shapes that it quotes.
bool FailsAtAnySize(const Graph& graph, absl::Span<const Port> inputs,
                    const absl::Status& failure) {
  for (const Port& input : inputs) {
    // Its axes may need different sizes.
    if (std::ranges::count(input.type.shape, kAnySize) > 1) return false;
  }
  const auto gist = [](const absl::Status& status) {
    std::string message(status.message());
    RE2::GlobalReplace(&message, R"(\[[0-9,]*\])", "");
    return message;
  };
  const std::set<int64_t> sizes = MentionedSizes(graph);
  return sizes.size() <= kMostSizes && std::ranges::all_of(sizes, [&](int64_t size) {
           return gist(InferTypes(graph, TypesAt(inputs, size, size)).status()) == gist(failure);
         });
}

// An output's size is free if it differs between any two choices of the inputs' free sizes.
absl::StatusOr<std::vector<Port>> OutputPorts(const Graph& graph) {
  const std::vector<Port> inputs = InputPorts(graph);
  std::set<int64_t> sizes = MentionedSizes(graph);
  sizes.insert({224, 1024});  // Large enough for the windows and strides of a deep network.
  std::vector<Port> outputs;
  const auto try_sizes = [&](int64_t rows, int64_t length) {
    const absl::StatusOr<ValueTypes> types = InferTypes(graph, TypesAt(inputs, rows, length));
    for (size_t i = 0; types.ok() && i < graph.outputs.size(); ++i) {
      const TensorType& type = (*types)[graph.outputs[i]];
      if (i == outputs.size()) outputs.push_back({graph.values[graph.outputs[i]].name, type});
      Shape& shape = outputs[i].type.shape;
      std::ranges::transform(shape, type.shape, shape.begin(),
                             [](int64_t a, int64_t b) { return a == b ? a : kAnySize; });
    }
  };
  // Each try visits every value, so a large graph gets fewer.
  constexpr size_t kMostVisits = 1 << 21;
  for (const int64_t size : sizes | std::views::take(kMostVisits / graph.values.size())) {
    try_sizes(1, size);
    try_sizes(size, size);
  }
  if (outputs.empty()) return InferTypes(graph, TypesAt(inputs, 1, 1)).status();
  return outputs;
}

}  // namespace

std::vector<Port> InputPorts(const Graph& graph) {
  std::vector<Port> ports;
  ports.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs) {
    ports.push_back({graph.values[id].name, std::get<Input>(graph.values[id].source).declared});
  }
  return ports;
}

std::vector<TensorType> TypesAt(absl::Span<const Port> inputs, int64_t rows, int64_t length) {
  std::vector<TensorType> types;
  for (const Port& input : inputs) {
    Shape& shape = types.emplace_back(input.type).shape;
    if (!shape.empty() && shape[0] == kAnySize) shape[0] = rows;
    std::ranges::replace(shape, kAnySize, length);
  }
  return types;
}

bool HasFreeAxis(absl::Span<const Port> inputs, int first) {
  return std::ranges::any_of(inputs, [&](const Port& input) {
    const Shape& shape = input.type.shape;
    return input.type.rank() > first &&
           std::count(shape.begin() + first, shape.end(), kAnySize) > 0;
  });
}

absl::Status CheckCanRun(const Graph& graph) {
  const std::vector<Port> inputs = InputPorts(graph);
  absl::Status status = InferTypes(graph, TypesAt(inputs, 1, 1)).status();
  if (status.ok() || !HasFreeAxis(inputs, 0) || FailsAtAnySize(graph, inputs, status))
    return status;
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Model>> MakeGraphModel(std::shared_ptr<const Graph> graph) {
  ASSIGN_OR_RETURN(std::vector<Port> outputs, OutputPorts(*graph));
  return std::make_shared<GraphModel>(std::move(graph), std::move(outputs));
}

}  // namespace fuseline
