#include "server/request_log.h"

#include "absl/log/log.h"
#include "absl/random/random.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "re2/re2.h"

namespace fuseline {

std::string RequestIdOf(const grpc::ServerContext& context) {
  static constexpr re2::LazyRE2 kPlain = {"[[:word:].:/=+-]{1,128}"};
  const auto given = context.client_metadata().find({kRequestIdKey.data(), kRequestIdKey.size()});
  if (given != context.client_metadata().end()) {
    std::string id(given->second.data(), given->second.size());
    if (RE2::FullMatch(id, *kPlain)) return id;
  }
  thread_local absl::InsecureBitGen random;
  return absl::StrFormat("%016x", random());
}

bool RequestLog::Takes(const absl::Status& status) {
  constexpr int64_t kMostInASecond = 20;
  if (which_ != LoggedRequests::kFailed) return which_ == LoggedRequests::kAll;
  if (status.ok()) return false;
  if (const int64_t now = absl::ToUnixSeconds(absl::Now()); second_.exchange(now) != now) {
    const int64_t skipped = failures_.exchange(0) - kMostInASecond;
    LOG_IF(WARNING, skipped > 0) << skipped << " more failed calls were not logged";
  }
  return ++failures_ <= kMostInASecond;
}

void RequestLog::Write(std::string_view id, std::string_view method,
                       const grpc::ServerContext& context, absl::Time arrived,
                       const absl::Status& status) {
  WriteLog(format_, absl::IsInternal(status) ? absl::LogSeverity::kError : absl::LogSeverity::kInfo,
           status.ok() ? "answered" : "failed",
           {{"request_id", id},
            {"method", method},
            {"peer", context.peer()},
            {"seconds", absl::StrFormat("%.6f", absl::ToDoubleSeconds(absl::Now() - arrived))},
            {"code", absl::StatusCodeToString(status.code())},
            {"error", status.message()}});
}

}  // namespace fuseline
