// Messages whose large byte strings pass between gRPC and the program without a copy.

#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/byte_buffer.h"

namespace fuseline {

// The long `bytes` fields of a parsed message, still in the slices that they arrived in.
class Payloads {
 public:
  // For a message that holds all its own bytes.
  Payloads() = default;

  // Leaves a stand-in for each such field, so read them all through Of.
  static absl::StatusOr<Payloads> Parse(grpc::ByteBuffer bytes, google::protobuf::Message* message);

  absl::Cord Of(const std::string& field) const;
  // Puts the contents in the place of a stand-in.
  void Restore(std::string* field) const;

 private:
  class Lifter;

  const absl::Cord* Find(const std::string& field) const;

  std::vector<absl::Cord> lifted_;
};

// Adds a field of bytes, or a serialized message, to another serialized message.
void AppendField(int number, absl::Cord contents, absl::Cord& message);

grpc::ByteBuffer ToByteBuffer(const absl::Cord& bytes);

}  // namespace fuseline
