// Imports an ONNX file, specializes it for some inputs, and plans the result.

#include <string>
#include <vector>

#include "graph/onnx/evaluate.h"
#include "graph/onnx/import.h"
#include "onnx/defs/schema.h"
#include "onnx/onnx_pb.h"
#include "server/decode_graph.h"
#include "server/graph_model.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/plan_checks.h"
#include "tests/fuzz/scratch.h"

namespace fuseline::test {
namespace {

// The names of ONNX's operators and of their attributes.
std::vector<std::string> Words() {
  std::vector<std::string> words;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas()) {
    words.insert(words.end(), 2, schema.Name());
    for (const auto& [name, attribute] : schema.attributes()) words.push_back(name);
  }
  return words;
}

// Only a small input has any, in case it decides a shape.
absl::Cord ElementsFor(const TensorType& type) {
  if (type.count() > 64) return {};
  return absl::Cord(onnx_import::FromNumbers(type, std::vector<double>(type.count(), 2)).data);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const Scratch scratch;
  static const auto external_data = scratch.Write("weights.bin", std::string(256, '\1'));
  // The size stands in for chance, so that an input is a plain ONNX file.
  const auto model = ImportOnnx(scratch.Write("model.onnx", AsText(data, size)), "id",
                                static_cast<Precision>(size % 3));
  if (!model.ok()) return 0;
  const std::vector<TensorType> inputs = TypesAt((*model)->inputs(), 2, 5);
  std::vector<absl::Cord> elements;
  for (const TensorType& input : inputs) {
    if (!CheckConcreteType(input).ok()) return 0;
    elements.push_back(ElementsFor(input));
  }
  const auto traced = (*model)->Specialize(inputs, elements);
  if (traced.ok()) CheckPlans(*(*traced)->graph, inputs, {static_cast<MainLoop>(size % 4)});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  static const std::vector<std::string> words = Words();
  return Mutate(onnx::ModelProto(), data, size, max_size, seed, words);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size,
                                            const uint8_t* second, size_t second_size, uint8_t* out,
                                            size_t max_size, unsigned seed) {
  return CrossOver(onnx::ModelProto(), AsText(first, first_size), AsText(second, second_size), out,
                   max_size, seed);
}

}  // namespace fuseline::test
