#include "bench/trial.h"

#include <algorithm>
#include <optional>
#include <random>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "files/file.h"
#include "files/npy.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/util/json_util.h"
#include "graph/onnx/import.h"
#include "proto/tensor_codec.h"
#include "tests/support/tensors.h"
#include "tests/support/verify.h"

namespace fuseline::bench {
namespace {

using google::protobuf::Struct;

constexpr int64_t kSamplesOfAProduct = 4096;
constexpr int kSlices = 8;

google::protobuf::Value Take(Struct& line, const std::string& key) {
  google::protobuf::Value value = std::move((*line.mutable_fields())[key]);
  line.mutable_fields()->erase(key);
  return value;
}

// The tensors that a caller supplies.
std::vector<v1::Tensor*> OperandsOf(v1::ExecuteRequest& request) {
  std::vector<v1::Tensor*> operands;
  for (v1::Tensor& input : *request.mutable_inputs()) operands.push_back(&input);
  if (!request.has_graph()) return operands;
  for (v1::Tensor& each : *request.mutable_graph()->mutable_constants()) operands.push_back(&each);
  return operands;
}

// Drawing takes far longer than copying, so large tensors repeat. The period is prime, so that no
// mistaken stride or offset is likely to find the right elements.
std::string RandomBytes(const TensorType& type, std::optional<test::Range> range,
                        test::RandomTensors& random) {
  constexpr int64_t kPeriod = 1'000'003;
  const v1::Tensor period = random(type.element, {std::min(type.count(), kPeriod)}, range);
  const auto size = static_cast<size_t>(type.bytes());
  std::string bytes;
  bytes.reserve(size);
  while (bytes.size() < size) bytes.append(period.data(), 0, size - bytes.size());
  return bytes;
}

absl::Status Fill(v1::ExecuteRequest& request, const Struct& files, const Struct& limits) {
  test::RandomTensors random;
  for (v1::Tensor* tensor : OperandsOf(request)) {
    if (const auto file = files.fields().find(tensor->name()); file != files.fields().end()) {
      ASSIGN_OR_RETURN(v1::Tensor read, ReadNpy(file->second.string_value()));
      tensor->set_data(std::move(*read.mutable_data()));
      continue;
    }
    ASSIGN_OR_RETURN(const TensorType type, DecodeType(*tensor));
    std::optional<test::Range> range;
    if (const auto limit = limits.fields().find(tensor->name()); limit != limits.fields().end()) {
      range = {-limit->second.number_value(), limit->second.number_value()};
    } else if (request.has_model() && type.element.type_class() != TypeClass::kFloat) {
      range = {0, 1};
    }
    tensor->set_data(RandomBytes(type, range, random));
  }
  return absl::OkStatus();
}

// Keeps both ends of an axis and a few places between, which depend only on its length.
void Thin(v1::Tensor& tensor, int axis) {
  const int64_t length = tensor.shape(axis);
  std::mt19937_64 bits(length);
  std::set<int64_t> places = {0, length - 1};
  for (int i = 2; i < kSlices; ++i) places.insert(static_cast<int64_t>(bits() % length));
  tensor.set_shape(axis, std::ssize(places));

  size_t run = test::TypeOf(tensor).element.bytes();
  for (int i = axis + 1; i < tensor.shape_size(); ++i) run *= tensor.shape(i);
  std::string kept;
  for (size_t start = 0; start < tensor.data().size(); start += run * length) {
    for (const int64_t place : places) kept.append(tensor.data(), start + (place * run), run);
  }
  tensor.set_data(std::move(kept));
}

}  // namespace

absl::StatusOr<std::unique_ptr<const Trial>> Trial::From(const std::string& line) {
  Struct fields;
  RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(line, &fields));
  const auto precision = Take(fields, "precision");
  const auto read = Take(fields, "read");
  const auto limits = Take(fields, "limits");
  const auto write = Take(fields, "write");
  const auto slices = Take(fields, "slices");

  auto trial = std::make_unique<Trial>();
  for (const auto& file : write.list_value().values()) {
    trial->output_files_.push_back(file.string_value());
  }
  for (const auto& [name, axis] : slices.struct_value().fields()) {
    trial->sliced_axes_[name] = static_cast<int>(axis.number_value());
  }
  std::string json;
  v1::ExecuteRequest& request = trial->request_;
  RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(fields, &json));
  RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(json, &request));
  if (request.has_graph()) *request.mutable_inputs() = request.graph().inputs();
  RETURN_IF_ERROR(Fill(request, read.struct_value(), limits.struct_value()));
  RETURN_IF_ERROR(request.has_model() ? trial->BindModel(precision.string_value())
                                      : trial->BindGraph());
  return trial;
}

// As a registered graph, whose constants are packed once.
absl::Status Trial::BindGraph() {
  Registry registry;
  ASSIGN_OR_RETURN(auto graph, DecodeGraph(request_.graph(), GraphId(request_.graph())));
  by_id_.set_graph_id(registry.Add(std::move(graph))->id);
  *by_id_.mutable_inputs() = request_.inputs();
  ASSIGN_OR_RETURN(call_, Call::From(by_id_, registry));
  return absl::OkStatus();
}

absl::Status Trial::BindModel(const std::string& precision) {
  const std::map<std::string, Precision> precisions = {
      {"", Precision::kOwn}, {"f16", Precision::kF16}, {"tf32", Precision::kTf32}};
  if (!precisions.contains(precision)) {
    return absl::InvalidArgumentError("the precisions are f16 and tf32");
  }
  const std::string id = absl::StrCat(request_.model(), " ", precision);
  ASSIGN_OR_RETURN(auto model, ImportOnnx(request_.model(), id, precisions.at(precision)));
  ASSIGN_OR_RETURN(call_, Call::From(request_, std::move(model)));
  return absl::OkStatus();
}

absl::Status Trial::Check(v1::ExecuteResponse response) const {
  if (request_.has_model()) return absl::OkStatus();
  v1::ExecuteRequest request = request_;
  std::vector<v1::Tensor*> tensors = OperandsOf(request);
  for (v1::Tensor& output : *response.mutable_outputs()) tensors.push_back(&output);
  for (v1::Tensor* tensor : tensors) {
    const auto axis = sliced_axes_.find(tensor->name());
    if (axis == sliced_axes_.end()) continue;
    if (axis->second < 0 || axis->second >= tensor->shape_size()) {
      return absl::InvalidArgumentError(absl::StrCat(axis->first, " has no axis ", axis->second));
    }
    Thin(*tensor, axis->second);
  }
  return test::Verify(request, response, kSamplesOfAProduct);
}

absl::Status Trial::Write(const v1::ExecuteResponse& response) const {
  std::vector<FileContents> files;
  for (int i = 0; i < std::min<int64_t>(std::ssize(output_files_), response.outputs_size()); ++i) {
    files.push_back({.path = output_files_[i],
                     .header = NpyHeader(call_.output_type(i)),
                     .body = response.outputs(i).data()});
  }
  return WriteFiles(files);
}

}  // namespace fuseline::bench
