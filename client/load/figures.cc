#include "client/load/figures.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "utf8_validity.h"

namespace fuseline {
namespace {

std::optional<double> PerRequest(absl::Duration sum, const ServerTotals& totals) {
  if (totals.requests == 0) return std::nullopt;
  return absl::ToDoubleMilliseconds(sum) / totals.requests;
}

}  // namespace

std::optional<double> Milliseconds(const Histogram& histogram, double percent) {
  if (histogram.empty()) return std::nullopt;
  return absl::ToDoubleMilliseconds(histogram.Percentile(percent));
}

std::optional<double> MeanMilliseconds(const Histogram& histogram) {
  if (histogram.empty()) return std::nullopt;
  return absl::ToDoubleMilliseconds(histogram.Mean());
}

std::optional<double> MeanQueueMilliseconds(const LoadResult& result) {
  return PerRequest(result.server.queue_time, result.server);
}

std::optional<double> MeanDeviceMilliseconds(const LoadResult& result) {
  return PerRequest(result.server.device_time, result.server);
}

std::string_view LoopName(const LoadOptions& options) {
  if (!options.rate) return "closed";
  return options.arrivals == Arrivals::kPoisson ? "poisson" : "fixed";
}

std::string LevelName(const LoadOptions& options) {
  return options.rate ? absl::StrFormat("rate %.10g/s", *options.rate)
                      : absl::StrCat("concurrency ", options.concurrency);
}

std::string Headline(const LoadResult& result) {
  return absl::StrFormat("%s, with %.1f requests/s and a p99 of %s ms", LevelName(result.options),
                         result.goodput(), Decimal(Milliseconds(result.latency, 99), 3));
}

bool SendersLagged(const LoadResult& result) {
  // Under a millisecond, the delay is that of waking a thread, which more would not shorten.
  return result.send_delay.Percentile(99) >=
         std::max(absl::Milliseconds(1), result.latency.Percentile(99) / 2);
}

std::string Decimal(std::optional<double> number, int decimals) {
  return number ? absl::StrFormat("%.*f", decimals, *number) : "-";
}

std::string ValidUtf8(std::string_view text) {
  std::string valid;
  while (true) {
    const size_t length = utf8_range::SpanStructurallyValid(text);
    valid += text.substr(0, length);
    if (length == text.size()) return valid;
    valid += "\uFFFD";
    text.remove_prefix(length + 1);
  }
}

std::string Printable(std::string_view text) {
  std::string printable = ValidUtf8(text);
  for (char& c : printable) {
    if (absl::ascii_iscntrl(c)) c = ' ';
  }
  return printable;
}

}  // namespace fuseline
