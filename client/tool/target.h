// What the first argument of a command names.

#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "fuseline/client.h"

namespace fuseline {

using Target = std::variant<v1::Node, v1::Graph, v1::Model>;

// Before a name, says that it is a model's, whatever operators and files exist.
inline constexpr std::string_view kModelPrefix = "model:";

// A word with a dot or a slash is a graph file, and any other an operator, which `settings` are
// for. Where there is no such file or operator, it is one of the server's models, which must be
// ready.
absl::StatusOr<Target> ReadTarget(Client& client, std::string_view word,
                                  absl::Span<const std::string> settings);

}  // namespace fuseline
