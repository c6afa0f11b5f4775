// Protobuf's text format, with its errors returned instead of logged.

#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace fuseline {

// An error gives the line and column of the first mistake.
absl::Status ParseText(std::string_view text, google::protobuf::Message& message);

// Sets `field`, or appends to it, from the text of exactly one value.
absl::Status ParseFieldValue(std::string_view text, const google::protobuf::FieldDescriptor& field,
                             google::protobuf::Message& message);

}  // namespace fuseline
