// One ExecuteStream call.

#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "server/stream.h"

namespace fuseline {

// Each call is answered when it is done, together with any others that are by the next write.
class ExecuteStream final : public Stream {
 public:
  explicit ExecuteStream(Setting setting)
      : Stream(std::move(setting),
               {.method = "Execute", .most_owed = 1 << 16, .joined_bytes = 1 << 20}) {}

 private:
  void Receive(grpc::ByteBuffer message, int64_t number) override;
  void Conclude(uint64_t id, absl::Time arrived, absl::StatusOr<absl::Cord> reply);
};

}  // namespace fuseline
