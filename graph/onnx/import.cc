// A model is traced again for each new set of input shapes. So shape arithmetic folds away, and no
// pass ever sees a symbolic size. Traces share the model's constants, and are cheap beside a
// compile.

#include "graph/onnx/import.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "graph/lru_cache.h"
#include "graph/onnx/functions.h"
#include "graph/onnx/interpreter.h"
#include "graph/onnx/tensors.h"
#include "onnx/checker.h"
#include "onnx/defs/schema.h"

namespace fuseline {
namespace {

using onnx_import::Refuse;
using onnx_import::Var;

// Where refusals, and the exceptions of the ONNX library, become a status.
template <typename Function>
auto Caught(Function function) -> absl::StatusOr<decltype(function())> {
  try {
    return function();
  } catch (const onnx_import::Refusal& refusal) {
    return refusal.status;
  } catch (const std::exception& error) {
    return Invalid(Reason::kBadGraph, "not a valid model: ",
                   absl::Utf8SafeCEscape(std::string_view(error.what()).substr(0, 1000)));
  }
}

Port ReadPort(const onnx::ValueInfoProto& info) {
  if (!info.type().has_tensor_type())
    Refuse(Reason::kUnsupportedType, Quote(info.name()), " is not a tensor");
  const onnx::TypeProto::Tensor& tensor = info.type().tensor_type();
  Port port = {info.name(), {{onnx_import::FromOnnxType(tensor.elem_type())}}};
  for (const auto& dim : tensor.shape().dim()) {
    port.type.shape.push_back(dim.has_dim_value() ? std::max(dim.dim_value(), kAnySize) : kAnySize);
  }
  return port;
}

int OpsetOf(const onnx::ModelProto& model) {
  const int newest = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
  for (const onnx::OperatorSetIdProto& opset : model.opset_import()) {
    if (!opset.domain().empty() && opset.domain() != "ai.onnx") continue;
    if (opset.version() > newest)
      Refuse(Reason::kBadGraph, "opset ", opset.version(), " is newer than ", newest);
    return static_cast<int>(std::max<int64_t>(opset.version(), 0));
  }
  return newest;
}

bool HasExternalData(const onnx::GraphProto& graph) {
  const auto external = [](const onnx::TensorProto& t) { return t.external_data_size() > 0; };
  return std::ranges::any_of(graph.initializer(), external) ||
         std::ranges::any_of(graph.node(), [&](const onnx::NodeProto& node) {
           return std::ranges::any_of(node.attribute(), external, &onnx::AttributeProto::t);
         });
}

class OnnxModel final : public Model {
 public:
  OnnxModel(const std::filesystem::path& file, std::string id, Precision precision)
      : id_(std::move(id)), precision_(precision) {
    onnx::ModelProto model;
    if (std::ifstream stream(file, std::ios::binary);
        !model.ParseFromIstream(&stream) || !model.has_graph()) {
      Refuse(Reason::kBadGraph, "the file cannot be read as an ONNX model");
    }
    opset_ = OpsetOf(model);
    const bool simple = model.functions().empty() && !HasExternalData(model.graph());
    onnx_import::InlineFunctions(model);
    if (const auto names = onnx_import::UnsupportedOperators(model.graph(), opset_);
        !names.empty()) {
      Refuse(Reason::kUnknownOperator, "unsupported operators at opset ", opset_, ": ",
             absl::StrJoin(names, ", "));
    }
    // Given the path, the checker parses the file again. It needs that to find external data, and
    // to see functions as they were before inlining.
    if (simple) {
      onnx::checker::check_model(model);
    } else {
      onnx::checker::check_model(file.string());
    }
    graph_ = std::move(*model.mutable_graph());
    onnx_import::VerifyNodes(graph_, opset_);
    TakeConstants(std::filesystem::absolute(file).parent_path());
    for (const onnx::ValueInfoProto& input : graph_.input()) {
      if (!constants_.contains(input.name())) inputs_.push_back(ReadPort(input));
    }
    for (const onnx::ValueInfoProto& output : graph_.output()) outputs_.push_back(ReadPort(output));
  }

  absl::Span<const Port> inputs() const override { return inputs_; }
  absl::Span<const Port> outputs() const override { return outputs_; }

  absl::StatusOr<std::shared_ptr<const Specialization>> Specialize(
      absl::Span<const TensorType> inputs, absl::Span<const absl::Cord> data) override {
    {
      const absl::MutexLock lock(mutex_);
      if (const auto* known = traces_.Find(KeyOf(inputs, data))) return *known;
    }
    return Caught([&] { return TraceFor(inputs, data); });
  }

 private:
  // Moves initializers and Constant nodes' tensors out of the message, so that each is held once.
  void TakeConstants(const std::filesystem::path& folder) {
    onnx_import::ExternalData external(folder);
    const auto take = [&](const std::string& name, onnx::TensorProto& tensor) {
      constants_[name] = {std::make_shared<Tensor>(onnx_import::ReadTensor(tensor, &external)),
                          absl::StrCat(id_, "/", constants_.size())};
      onnx::TensorProto().Swap(&tensor);
    };
    for (onnx::TensorProto& tensor : *graph_.mutable_initializer())
      take(std::string(tensor.name()), tensor);
    for (onnx::NodeProto& node : *graph_.mutable_node()) {
      if (node.op_type() != "Constant" || node.attribute_size() != 1 || !node.attribute(0).has_t())
        continue;
      take(node.output(0), *node.mutable_attribute(0)->mutable_t());
    }
  }

  std::string KeyOf(absl::Span<const TensorType> inputs, absl::Span<const absl::Cord> data) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    std::string key = id_;
    for (const TensorType& input : inputs) key += ShapeToString(input.shape);
    for (const int i : deciding_inputs_)
      absl::StrAppend(&key, i, "=", std::cmp_less(i, data.size()) ? std::string(data[i]) : "");
    return key;
  }

  std::shared_ptr<const Specialization> TraceFor(absl::Span<const TensorType> inputs,
                                                 absl::Span<const absl::Cord> data) {
    onnx_import::Trace trace(precision_);
    onnx_import::Scope scope;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      trace.SetName(inputs_[i].name);
      scope[inputs_[i].name] = trace.AddInput(inputs[i], i < data.size() ? data[i] : absl::Cord());
    }
    for (const auto& [name, constant] : constants_) {
      trace.SetName(name);
      scope[name] = trace.AddConstant(constant);
    }
    Interpret(graph_, opset_, trace, scope);
    std::vector<Var> outputs;
    for (const Port& port : outputs_) {
      const Var output = onnx_import::Lookup(scope, port.name);
      if (output.type().element != port.type.element) {
        Refuse(Reason::kOutputMismatch, "output ", Quote(port.name), " is declared as ",
               port.type.ToString(), ", but would be ", output.type().ToString());
      }
      outputs.push_back(output);
    }

    const absl::MutexLock lock(mutex_);
    deciding_inputs_.insert(trace.deciding_inputs().begin(), trace.deciding_inputs().end());
    const std::string key = KeyOf(inputs, data);
    if (const auto* known = traces_.Find(key)) return *known;  // Another thread was faster.
    auto traced = std::make_shared<Specialization>(std::move(trace).Finish(key, outputs));
    traces_.Put(key, traced);
    return traced;
  }

  const std::string id_;
  const Precision precision_;
  int opset_ = 0;
  onnx::GraphProto graph_;
  std::map<std::string, Constant> constants_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;

  absl::Mutex mutex_;
  std::set<int> deciding_inputs_ ABSL_GUARDED_BY(mutex_);  // Those whose elements a trace has read.
  LruCache<std::string, std::shared_ptr<const Specialization>> traces_ ABSL_GUARDED_BY(mutex_){512};
};

}  // namespace

absl::StatusOr<std::shared_ptr<Model>> ImportOnnx(const std::filesystem::path& file, std::string id,
                                                  Precision precision) {
  return Caught([&]() -> std::shared_ptr<Model> {
    return std::make_shared<OnnxModel>(file, std::move(id), precision);
  });
}

}  // namespace fuseline
