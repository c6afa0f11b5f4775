// Writes the first inputs of the request and plan fuzzers.
//
//   fuseline-fuzz-seeds demo/digits/graph.json CORPUS

#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <string>

#include "files/graph_file.h"
#include "inference/inference.pb.h"
#include "tests/operators/random_graph.h"
#include "tests/support/requests.h"
#include "tests/support/tensors.h"

namespace fuseline::test {
namespace {

class Corpus {
 public:
  explicit Corpus(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // The plan fuzzer fills in constants, and reads the sizes from the graph.
  void Add(v1::Graph graph) {
    for (v1::Tensor& constant : *graph.mutable_constants()) constant.clear_data();
    Write("plan", graph.SerializeAsString());
  }

  // The request fuzzer's first byte gives the type of its message.
  void Add(const inference::ModelInferRequest& request) {
    Write("request", '\x21' + request.SerializeAsString());
  }

  void Add(const v1::ExecuteRequest& request) {
    if (request.ByteSizeLong() < 8192) Write("request", '\x20' + request.SerializeAsString());
    if (!request.has_graph()) {
      v1::ExecuteStreamRequest twice;
      for (int i = 0; i < 2; ++i) *twice.add_calls()->mutable_request() = request;
      if (twice.ByteSizeLong() < 8192) Write("request", '\x22' + twice.SerializeAsString());
      return;
    }
    v1::Graph graph = request.graph();
    for (int i = 0; i < request.inputs_size(); ++i) {
      *graph.mutable_inputs(i)->mutable_shape() = request.inputs(i).shape();
    }
    Add(graph);
  }

 private:
  void Write(const std::string& fuzzer, const std::string& bytes) {
    std::filesystem::create_directories(folder_ / fuzzer);
    std::ofstream(folder_ / fuzzer / ("seed" + std::to_string(count_++)), std::ios::binary)
        << bytes;
  }

  std::filesystem::path folder_;
  int count_ = 0;
};

void AddOperations(Corpus& corpus) {
  for (const ElementType element : {kF32, kF16, QAsymm8(0.5, 3)}) {
    const auto ones = [&](const Shape& shape) { return Filled(element, shape, 1); };
    for (const v1::ExecuteRequest& request :
         {Operation("add", {ones({2, 520}), ones({520})}),
          Operation("matmul", {ones({2, 3}), ones({3, 4})}),
          Operation("matmul", {ones({200, 512}), ones({512, 96})}),
          Operation("conv2d pad: [1, 1, 1, 1]", {ones({2, 14, 14, 64}), ones({32, 3, 3, 64})}),
          Operation("conv2d stride: [2, 2]", {ones({1, 30, 30, 3}), ones({16, 7, 7, 3})}),
          Operation("pool2d size: [2, 2]", {ones({1, 4, 4, 2})})}) {
      corpus.Add(request);
      corpus.Add(WithConstantWeights(request));
    }
  }
}

// For the request fuzzer's model, which takes one input of each type.
void AddModelCalls(Corpus& corpus, int64_t f32_rows) {
  v1::ExecuteRequest native;
  inference::ModelInferRequest raw;
  inference::ModelInferRequest typed;
  for (const auto& [element, wire_name] :
       std::initializer_list<std::pair<ElementType, const char*>>{{kF32, "FP32"},
                                                                  {kS32, "INT32"},
                                                                  {kS16, "INT16"},
                                                                  {kS8, "INT8"},
                                                                  {kU8, "UINT8"},
                                                                  {QS8(4), "INT8"},
                                                                  {QS16(4), "INT16"},
                                                                  {QAsymm8(1, 0), "UINT8"},
                                                                  {QAsymm8Signed(1, 0), "INT8"},
                                                                  {{DType::kS64}, "INT64"},
                                                                  {{DType::kBool}, "BOOL"},
                                                                  {kF16, "FP16"}}) {
    v1::Tensor& tensor = *native.add_inputs() =
        Filled(element, {element == kF32 ? f32_rows : 1, 2}, 1);
    tensor.set_name(Traits(element.dtype).name);
    auto& input = *raw.add_inputs();
    input.set_name(tensor.name());
    input.set_datatype(wire_name);
    *input.mutable_shape() = tensor.shape();
    raw.add_raw_input_contents(tensor.data());
    auto& contents = *(*typed.add_inputs() = input).mutable_contents();
    for (int i = 0; i < 2; ++i) {
      contents.add_fp32_contents(1);
      contents.add_int64_contents(1);
      contents.add_int_contents(1);
      contents.add_uint_contents(1);
      contents.add_bool_contents(true);
    }
  }
  corpus.Add(raw);
  typed.add_outputs()->set_name("F32");
  for (const char* key : {"priority", "timeout"})
    (*typed.mutable_parameters())[key].set_int64_param(1);
  corpus.Add(typed);
  auto& place = *raw.add_outputs();
  place.set_name("S8");
  (*place.mutable_parameters())["shared_memory_region"].set_string_param("region");
  (*place.mutable_parameters())["shared_memory_byte_size"].set_uint64_param(2);
  corpus.Add(raw);
  native.set_model("echo");
  corpus.Add(native);
  native.set_graph_id("echo");
  corpus.Add(native);
}

void WriteSeeds(const v1::Graph& demo, Corpus corpus) {
  corpus.Add(demo);
  AddOperations(corpus);
  for (const int64_t rows : {1, 256, 300}) AddModelCalls(corpus, rows);
  for (int seed = 0; seed < 150; ++seed) {
    std::mt19937 bits(seed);
    corpus.Add(RandomGraphRequest([&](int count) { return static_cast<int>(bits() % count); }));
  }
}

}  // namespace
}  // namespace fuseline::test

int main(int argc, char** argv) {
  const absl::StatusOr<fuseline::v1::Graph> demo =
      argc == 3 ? fuseline::ReadGraphFile(argv[1])
                : absl::InvalidArgumentError("usage: fuseline-fuzz-seeds GRAPH CORPUS");
  if (!demo.ok()) {
    std::cerr << demo.status().message() << '\n';
    return 1;
  }
  fuseline::test::WriteSeeds(*demo, fuseline::test::Corpus(argv[2]));
}
