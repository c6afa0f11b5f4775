// Registers a fuseline.v1.Graph, and plans it for every main loop.

#include "server/decode_graph.h"
#include "server/graph_model.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/plan_checks.h"

namespace fuseline::test {
namespace {

// Few changes of a constant's shape would otherwise get past the check of its bytes.
void FillConstants(v1::Graph& graph) {
  constexpr int64_t kMostBytes = 1 << 20;
  for (v1::Tensor& constant : *graph.mutable_constants()) {
    const absl::StatusOr<TensorType> type = DecodeDeclaration("constant", constant);
    if (type.ok() && CheckConcreteType(*type).ok() && type->bytes() <= kMostBytes &&
        constant.values().empty()) {
      constant.mutable_data()->resize(type->bytes());
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  v1::Graph message;
  if (!message.ParseFromString(AsText(data, size))) return -1;
  FillConstants(message);
  const absl::StatusOr<std::shared_ptr<const Graph>> graph = DecodeGraph(message, "id");
  if (!graph.ok() || !CheckCanRun(**graph).ok()) return 0;
  MakeGraphModel(*graph).IgnoreError();
  const std::vector<TensorType> inputs = TypesAt(InputPorts(**graph), 2, 5);
  for (const TensorType& input : inputs) {
    if (!CheckConcreteType(input).ok()) return 0;
  }
  using enum MainLoop;
  CheckPlans(**graph, inputs, {kCpu, kPortable, kAmpere, kHopper});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  return Mutate(v1::Graph(), data, size, max_size, seed);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size,
                                            const uint8_t* second, size_t second_size, uint8_t* out,
                                            size_t max_size, unsigned seed) {
  return CrossOver(v1::Graph(), AsText(first, first_size), AsText(second, second_size), out,
                   max_size, seed);
}

}  // namespace fuseline::test
