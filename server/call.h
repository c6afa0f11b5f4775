// An ExecuteRequest, from its decoding and validation to its reply.

#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "fuseline/v1/service.pb.h"
#include "graph/infer.h"
#include "server/decode_graph.h"
#include "server/registry.h"
#include "worker/job.h"

namespace fuseline {

// A request that is known to be valid. It refers to the request's bytes, which must outlive it.
struct Call {
  // Here a one-off graph's constants are inputs like any other, so that callers who send the same
  // nodes with their own weights share a plan and a batch.
  std::shared_ptr<const Graph> graph;
  std::vector<DecodedTensor> inputs;  // In the graph's order.
  ValueTypes types;

  // All validation happens here. Without `needs_elements`, inputs may be types alone.
  static absl::StatusOr<Call> From(const v1::ExecuteRequest& request, Registry& registry,
                                   bool needs_elements);

  // A job, without its deadline and callback, that refers to this call's inputs.
  Job ToJob() const;

  // Adds the name and type of each output.
  void DescribeOutputs(google::protobuf::RepeatedPtrField<v1::Tensor>* outputs) const;

  void Reply(const Outcome& outcome, absl::Time queued, v1::ExecuteResponse* response) const;
};

}  // namespace fuseline
