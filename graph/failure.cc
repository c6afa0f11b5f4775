#include "graph/failure.h"

#include <array>

#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"

namespace fuseline {
namespace {

constexpr std::string_view kReasonKey = "fuseline/reason";
constexpr std::string_view kOpKey = "fuseline/op";
constexpr std::string_view kNodeKey = "fuseline/node";

constexpr auto kReasonNames = std::to_array<std::string_view>(
    {"bad_tensor", "bad_quantization", "bad_graph", "bad_input", "unknown_operator",
     "operand_count", "bad_attribute", "unsupported_type", "type_mismatch", "rank_mismatch",
     "shape_mismatch", "output_mismatch", "too_large"});
static_assert(kReasonNames.size() == static_cast<size_t>(Reason::kTooLarge) + 1);

}  // namespace

// A status travels in gRPC's trailers, which clients limit to 8 KB.
std::string_view Shorten(std::string_view text) {
  constexpr size_t kMaxBytes = 128;
  if (text.size() <= kMaxBytes) return text;
  size_t end = kMaxBytes;
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;
  return text.substr(0, end);
}

absl::Status InvalidBecause(Reason reason, std::string_view message) {
  absl::Status status = absl::InvalidArgumentError(message);
  status.SetPayload(kReasonKey, absl::Cord(kReasonNames[static_cast<size_t>(reason)]));
  return status;
}

absl::Status AtNode(const absl::Status& failure, std::string_view op, std::string_view node) {
  absl::Status status(failure.code(), absl::StrCat(op, " ", Quote(node), ": ", failure.message()));
  if (const std::optional<Failure> cause = GetFailure(failure)) {
    SetFailure({cause->reason, std::string(op), std::string(Shorten(node))}, status);
  }
  return status;
}

std::optional<Failure> GetFailure(const absl::Status& status) {
  const std::optional<absl::Cord> reason = status.GetPayload(kReasonKey);
  if (!reason) return std::nullopt;
  return Failure{.reason = std::string(*reason),
                 .op = std::string(status.GetPayload(kOpKey).value_or(absl::Cord("graph"))),
                 .node = std::string(status.GetPayload(kNodeKey).value_or(absl::Cord()))};
}

void SetFailure(const Failure& failure, absl::Status& status) {
  status.SetPayload(kReasonKey, absl::Cord(failure.reason));
  status.SetPayload(kOpKey, absl::Cord(failure.op));
  status.SetPayload(kNodeKey, absl::Cord(failure.node));
}

std::string Quote(std::string_view text) {
  const std::string_view shown = Shorten(text);
  return absl::StrCat("\"", absl::Utf8SafeCEscape(shown), shown == text ? "\"" : "...\"");
}

}  // namespace fuseline
