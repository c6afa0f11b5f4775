// The log's lines about calls, each with an id that the caller sees too.

#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "grpcpp/server_context.h"
#include "server/log.h"

namespace fuseline {

enum class LoggedRequests : uint8_t { kNone, kFailed, kAll };

inline constexpr std::string_view kRequestIdKey = "x-request-id";

// The caller's own, if it sent one that is short and plain, or else a random one.
std::string RequestIdOf(const grpc::ServerContext& context);

// Thread-safe.
class RequestLog {
 public:
  RequestLog(LogFormat format, LoggedRequests which) : format_(format), which_(which) {}

  // Whether to write a call that ended so. Unless all are logged, a flood of failures is not.
  bool Takes(const absl::Status& status);

  void Write(std::string_view id, std::string_view method, const grpc::ServerContext& context,
             absl::Time arrived, const absl::Status& status);

 private:
  const LogFormat format_;
  const LoggedRequests which_;
  std::atomic<int64_t> second_ = 0;
  std::atomic<int64_t> failures_ = 0;  // In that second.
};

}  // namespace fuseline
