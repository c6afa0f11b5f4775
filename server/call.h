// A request to compute something, from its decoding and validation to its reply.

#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/hash/hash.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "fuseline/v1/service.pb.h"
#include "graph/infer.h"
#include "graph/model.h"
#include "kernels/plan.h"
#include "server/decode_graph.h"
#include "server/limits.h"
#include "server/registry.h"
#include "worker/job.h"

namespace fuseline {

// Sets all but the elements.
void Describe(std::string_view name, const TensorType& type, v1::Tensor* tensor);

inline size_t OwnerOf(const Model& model) { return absl::HashOf(&model); }  // For a Job.

struct Urgency {
  Priority priority = Priority::kNormal;
  Patience patience;
};

// A request that is known to be valid.
struct Call {
  // Here a one-off graph's constants are inputs like any other, so that callers who send the same
  // nodes with their own weights share a plan and a batch.
  std::shared_ptr<const Graph> graph;
  std::shared_ptr<const Signature> signature;
  Elements inputs;  // In the graph's order.
  // Both are null unless the call is to a model.
  std::shared_ptr<Model> model;
  std::shared_ptr<const Specialization> specialization;

  // All validation happens here.
  static absl::StatusOr<Call> From(const v1::ExecuteRequest& request, Registry& registry,
                                   const Decoding& how = {}, const RequestLimits& limits = {});

  // Likewise for a request whose target is this registered graph.
  static absl::StatusOr<Call> From(const v1::ExecuteRequest& request,
                                   std::shared_ptr<const Graph> graph, const Decoding& how,
                                   const RequestLimits& limits);

  // Or `model`.
  static absl::StatusOr<Call> From(const v1::ExecuteRequest& request, std::shared_ptr<Model> model,
                                   const Decoding& how = {}, const RequestLimits& limits = {});
  // `names` has one for each of `inputs`. If all are empty, the inputs are in the model's order.
  static absl::StatusOr<Call> From(std::shared_ptr<Model> model,
                                   absl::Span<const std::string_view> names,
                                   std::vector<DecodedTensor> inputs,
                                   const RequestLimits& limits = {});

  // A shorter way for a request that differs only in its elements from an earlier, valid one, whose
  // job is given. Nothing for any other.
  static std::optional<Call> Like(const v1::ExecuteRequest& earlier, const Job& job,
                                  const v1::ExecuteRequest& request, const Decoding& how);

  // The outputs that the caller sees, which a model's checks are not.
  size_t output_count() const { return model ? model->outputs().size() : graph->outputs.size(); }
  std::string_view output_name(size_t i) const {
    return model ? model->outputs()[i].name : graph->values[graph->outputs[i]].name;
  }
  const TensorType& output_type(size_t i) const { return signature->outputs[i]; }

  absl::StatusOr<Plan> PlanFor(const Target& target, const PlanOptions& options = {}) const;

  // Fails if the device found one of the model's checks true.
  absl::Status CheckOutcome(const Outcome& outcome) const;

  // A job, without its callback, which takes the inputs.
  Job TakeJob();

  // Adds the name and type of each output.
  void DescribeOutputs(google::protobuf::RepeatedPtrField<v1::Tensor>* outputs) const;

  // An ExecuteResponse, serialized, which shares the outcome's bytes.
  absl::Cord Reply(const Outcome& outcome, absl::Time queued) const;
};

}  // namespace fuseline
