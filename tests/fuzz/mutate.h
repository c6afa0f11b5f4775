// Changes to serialized messages that keep them parseable, so that a fuzzer gets past the parser.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "google/protobuf/message.h"

namespace fuseline::test {

inline std::string_view AsText(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// These are LLVMFuzzerCustomMutator and LLVMFuzzerCustomCrossOver for messages of `type`.

// Mostly changes a few fields, and sometimes the bytes. A string may become one of `words`.
size_t Mutate(const google::protobuf::Message& type, uint8_t* data, size_t size, size_t max_size,
              unsigned seed, absl::Span<const std::string> words = {});

// Gives `first` a part of `second`, beside or in the place of one of its own.
size_t CrossOver(const google::protobuf::Message& type, std::string_view first,
                 std::string_view second, uint8_t* out, size_t max_size, unsigned seed);

}  // namespace fuseline::test
