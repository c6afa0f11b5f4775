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
  // Its calls count as Execute's.
  ExecuteStream(Engine& engine, std::shared_ptr<Call> call)
      : Stream(engine, std::move(call), {.most_owed = 1 << 16, .joined_bytes = 1 << 20}),
        method_(engine.metrics()->Of("Execute")) {}

 private:
  void Receive(grpc::ByteBuffer message, int64_t number) override;
  void Conclude(uint64_t id, absl::Time arrived, absl::StatusOr<absl::Cord> reply);

  Metrics::Method& method_;
};

}  // namespace fuseline
