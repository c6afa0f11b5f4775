// Decodes a request from the wire. An input's first byte gives the type of its message in the
// lowest two bits, and in the others the size of the slices in which the rest arrives.

#include <memory>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/log/globals.h"
#include "server/call.h"
#include "server/graph_model.h"
#include "server/oip/decode.h"
#include "tests/fuzz/mutate.h"

namespace fuseline::test {
namespace {

using google::protobuf::DynamicCastMessage;
using google::protobuf::Message;
using inference::ModelInferRequest;

const Message& TypeFor(uint8_t head) {
  if (head % 2 == 1) return ModelInferRequest::default_instance();
  if (head % 4 == 0) return v1::ExecuteRequest::default_instance();
  return v1::ExecuteStreamRequest::default_instance();
}

// Returns an input of each type as it is. They are named for their types: "F32", "BOOL".
std::shared_ptr<const Graph> EchoGraph() {
  v1::Graph graph;
  for (int dtype = v1::F32; dtype <= v1::DataType_MAX; ++dtype) {
    const DTypeTraits& traits = Traits(static_cast<DType>(dtype));
    const ElementType element = {
        .dtype = static_cast<DType>(dtype),
        .scale = traits.type_class == TypeClass::kQuantized ? 1.0F : 0,
        .fraction_bits = traits.type_class == TypeClass::kFixedPoint ? 4 : 0};
    Describe(traits.name, {element, {kAnySize, 2}}, graph.add_inputs());
    graph.add_outputs(traits.name);
  }
  return DecodeGraph(graph, "echo").value();
}

grpc::ByteBuffer InSlices(std::string_view bytes, size_t slice_size) {
  std::vector<grpc::Slice> slices;
  for (size_t at = 0; at < bytes.size(); at += slice_size) {
    const std::string_view part = bytes.substr(at, slice_size);
    slices.emplace_back(part.data(), part.size());
  }
  return {slices.data(), slices.size()};
}

void Restore(const Payloads& payloads, v1::ExecuteRequest& request) {
  const auto restore = [&](auto* tensors) {
    for (v1::Tensor& tensor : *tensors) payloads.Restore(tensor.mutable_data());
  };
  restore(request.mutable_inputs());
  restore(request.mutable_outputs());
  if (!request.has_graph()) return;
  restore(request.mutable_graph()->mutable_inputs());
  restore(request.mutable_graph()->mutable_constants());
}

void CheckCall(const absl::StatusOr<Call>& call) {
  if (!call.ok()) {
    CHECK(absl::IsInvalidArgument(call.status()) || absl::IsNotFound(call.status()) ||
          absl::IsResourceExhausted(call.status()) || absl::IsUnimplemented(call.status()))
        << call.status();
    return;
  }
  CHECK_EQ(call->inputs.size(), call->graph->inputs.size());
  for (size_t i = 0; i < call->inputs.size(); ++i) {
    CHECK_EQ(std::ssize(call->inputs[i]), call->signature->inputs.at(i).bytes());
  }
}

// Wherever the short way for like calls answers, the long way must agree.
void CheckLikeCalls(const v1::ExecuteStreamRequest& message, Registry& registry,
                    const Decoding& how) {
  const v1::ExecuteRequest* earlier = nullptr;
  Job job;
  for (const v1::ExecuteStreamRequest::Call& each : message.calls()) {
    absl::StatusOr<Call> call = Call::From(each.request(), registry, how);
    CheckCall(call);
    if (const auto like =
            earlier == nullptr ? std::nullopt : Call::Like(*earlier, job, each.request(), how)) {
      CHECK_OK(call);
      CHECK_EQ(like->graph->id, call->graph->id);
      CHECK(like->signature->inputs == call->signature->inputs);
      CHECK(like->inputs == call->inputs);
    }
    earlier = call.ok() ? &each.request() : nullptr;
    if (call.ok()) job = call->TakeJob();
  }
}

void CheckInference(const ModelInferRequest& request, const Payloads& payloads,
                    const std::shared_ptr<Model>& model) {
  const oip::Regions none;
  const auto fetch = [](const oip::Place&, int64_t) { return absl::InternalError("no region"); };
  Urgency urgency;
  std::vector<oip::Wanted> wanted;
  CheckCall(oip::Decode(request, payloads, model, {}, {&none, fetch}, urgency, wanted));
  for (const oip::Wanted& output : wanted) CHECK_LT(output.index, model->outputs().size());
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);  // Protobuf logs each bad string.
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::shared_ptr<const Graph> graph = EchoGraph();
  static const std::shared_ptr<Model> model = MakeGraphModel(graph).value();
  if (size < 2) return -1;
  const std::string_view bytes = AsText(data + 1, size - 1);
  const std::unique_ptr<Message> message(TypeFor(data[0]).New());
  const absl::StatusOr<Payloads> payloads =
      Payloads::Parse(InSlices(bytes, 7 + 16 * (data[0] / 4)), message.get());
  // Protobuf's own parser is the reference.
  const std::unique_ptr<Message> plain(message->New());
  const bool parses = plain->ParseFromString(bytes);
  CHECK(payloads.ok() || !parses) << payloads.status();
  if (!payloads.ok()) return 0;

  Registry registry;
  registry.Add(graph);
  const Decoding how = {.payloads = &*payloads};
  if (auto* request = DynamicCastMessage<v1::ExecuteRequest>(message.get())) {
    CheckCall(request->has_model() ? Call::From(*request, model, how)
                                   : Call::From(*request, registry, how));
    Restore(*payloads, *request);
    CHECK(!parses || request->SerializeAsString() == plain->SerializeAsString());
  } else if (const auto* calls = DynamicCastMessage<v1::ExecuteStreamRequest>(message.get())) {
    CheckLikeCalls(*calls, registry, how);
  } else {
    CheckInference(DynamicCastMessage<ModelInferRequest>(*message), *payloads, model);
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  if (size == 0 || max_size < 2) return size;
  if (seed % 16 == 0) data[0] ^= (seed >> 8) & 0xfc;
  return 1 + Mutate(TypeFor(data[0]), data + 1, size - 1, max_size - 1, seed);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size,
                                            const uint8_t* second, size_t second_size, uint8_t* out,
                                            size_t max_size, unsigned seed) {
  if (first_size == 0 || second_size == 0 || max_size == 0) return 0;
  out[0] = first[0];
  return 1 + CrossOver(TypeFor(first[0]), AsText(first + 1, first_size - 1),
                       AsText(second + 1, second_size - 1), out + 1, max_size - 1, seed);
}

}  // namespace fuseline::test
