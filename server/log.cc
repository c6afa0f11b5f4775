#include "server/log.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "utf8_validity.h"

namespace fuseline {
namespace {

std::string Quoted(std::string_view text) {
  return absl::StrCat("\"", absl::StrReplaceAll(Printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}),
                      "\"");
}

// A reader that stalls must not stall the server, so lines are dropped until it goes on.
class Output {
 public:
  void Write(std::string_view line) {
    constexpr int kPatienceMilliseconds = 200;
    const absl::MutexLock lock(mutex_);
    while (!line.empty()) {
      pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
      stalled_ = poll(&output, 1, stalled_ ? 0 : kPatienceMilliseconds) == 0;
      if (stalled_) return;
      const ssize_t written =
          write(output.fd, line.data(), std::min<size_t>(line.size(), PIPE_BUF));
      if (written <= 0) return;
      line.remove_prefix(written);
    }
  }

 private:
  absl::Mutex mutex_;
  bool stalled_ ABSL_GUARDED_BY(mutex_) = false;
};

class Sink final : public absl::LogSink {
 public:
  explicit Sink(LogFormat format) : format_(format) {}

  void Send(const absl::LogEntry& entry) override {
    // Protobuf reports each string that is not UTF-8, which is a failed call like any other.
    if (entry.source_basename() == "wire_format_lite.cc") return;
    WriteLog(format_, entry.log_severity(), entry.text_message());
  }

 private:
  LogFormat format_;
};

}  // namespace

std::string Printable(std::string_view text) {
  std::string line(text);
  std::ranges::replace_if(line, absl::ascii_iscntrl, ' ');
  for (size_t at = 0; at < line.size(); ++at) {
    at += utf8_range::SpanStructurallyValid(std::string_view(line).substr(at));
    if (at < line.size()) line[at] = '?';
  }
  return line;
}

void WriteLog(LogFormat format, absl::LogSeverity severity, std::string_view message,
              std::initializer_list<LogField> fields) {
  if (severity < absl::MinLogLevel()) return;
  const std::string time = absl::FormatTime("%FT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
  const std::string_view level = absl::LogSeverityName(severity);
  std::string line;
  if (format == LogFormat::kJson) {
    line = absl::StrCat(R"({"time":")", time, R"(","level":")", level, R"(","message":)",
                        Quoted(message));
    for (const auto& [key, value] : fields)
      absl::StrAppend(&line, ",\"", key, "\":", Quoted(value));
    line += "}\n";
  } else {
    line = absl::StrCat(time, " ", level, " ", Printable(message));
    for (const auto& [key, value] : fields) absl::StrAppend(&line, " ", key, "=", Quoted(value));
    line += "\n";
  }
  static absl::NoDestructor<Output> output;
  output->Write(line);
}

void RedirectLog(LogFormat format, absl::LogSeverityAtLeast least) {
  static absl::NoDestructor<Sink> sink(format);
  absl::AddLogSink(sink.get());
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::SetMinLogLevel(least);
}

}  // namespace fuseline
