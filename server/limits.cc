#include "server/limits.h"

#include "absl/status/status_macros.h"
#include "graph/failure.h"

namespace fuseline {
namespace {

template <typename Number>
absl::Status AtMost(Number limit, std::string_view flag, std::string_view before, Number found,
                    std::string_view after) {
  if (found <= limit) return absl::OkStatus();
  return Invalid(Reason::kTooLarge, before, " ", found, after, ", but the limit is ", limit, " (",
                 flag, ")");
}

int64_t TotalBytes(absl::Span<const TensorType> types) {
  int64_t bytes = 0;
  for (const TensorType& type : types) bytes += type.bytes();
  return bytes;
}

}  // namespace

absl::Status RequestLimits::Check(const Graph& graph) const {
  return AtMost<int64_t>(values, "--max-nodes", "the graph has", std::ssize(graph.values),
                         " inputs, constants and nodes");
}

absl::Status RequestLimits::Check(const Signature& signature) const {
  const Demand& demand = signature.demand;
  RETURN_IF_ERROR(CheckMessage("the inputs take", TotalBytes(signature.inputs)));
  RETURN_IF_ERROR(CheckMessage("the outputs take", TotalBytes(signature.outputs)));
  RETURN_IF_ERROR(AtMost(rank, "--max-rank", "a tensor has rank", demand.rank, ""));
  RETURN_IF_ERROR(
      AtMost(value_bytes, "--max-tensor-bytes", "a tensor takes", demand.value_bytes, " bytes"));
  return AtMost(work, "--max-work", "the work is about", demand.work, " operations");
}

absl::Status RequestLimits::CheckMessage(std::string_view role, int64_t bytes) const {
  return AtMost(message_bytes, "--max-message-bytes", role, bytes, " bytes");
}

}  // namespace fuseline
