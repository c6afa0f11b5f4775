// Validation failures: an INVALID_ARGUMENT status that also carries a stable reason and a culprit.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace fuseline {

// The names are API: they label metrics and reach callers. docs/api.md lists them.
enum class Reason : uint8_t {
  kBadTensor,
  kBadQuantization,
  kBadGraph,
  kBadInput,
  kUnknownOperator,
  kOperandCount,
  kBadAttribute,
  kUnsupportedType,
  kTypeMismatch,
  kRankMismatch,
  kShapeMismatch,
  kOutputMismatch,
  kTooLarge,
};

struct Failure {
  std::string reason;
  std::string op;    // An operator's name, or "graph". Never the caller's text.
  std::string node;  // The caller's text; empty where no node is at fault.
};

absl::Status InvalidBecause(Reason reason, std::string_view message);

template <typename... Parts>
absl::Status Invalid(Reason reason, const Parts&... parts) {
  return InvalidBecause(reason, absl::StrCat(parts...));
}

// Blames a failure on a node: `conv2d "stem": weights have ...`.
absl::Status AtNode(const absl::Status& failure, std::string_view op, std::string_view node);

// What `Invalid` and `AtNode` recorded, or nothing for any other status.
std::optional<Failure> GetFailure(const absl::Status& status);
void SetFailure(const Failure& failure, absl::Status& status);

// The start of a long text. Cuts between UTF-8 characters.
std::string_view Shorten(std::string_view text);

// A caller's text, made fit for a message: quoted, escaped and cut short.
std::string Quote(std::string_view text);

}  // namespace fuseline
