#include "client/load_report.h"

#include <array>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace fuseline {
namespace {

struct Column {
  std::string_view title;
  double percent;
};

constexpr auto kColumns =
    std::to_array<Column>({{"p50", 50}, {"p90", 90}, {"p99", 99}, {"p99.9", 99.9}, {"max", 100}});

std::string Titles() {
  std::string row = absl::StrFormat("%-16s", "milliseconds");
  for (const Column& column : kColumns) absl::StrAppendFormat(&row, " %9s", column.title);
  return row + "\n";
}

std::string Row(std::string_view title, const Histogram& histogram) {
  std::string row = absl::StrFormat("%-16s", title);
  for (const Column& column : kColumns) {
    absl::StrAppendFormat(&row, " %9.3f",
                          absl::ToDoubleMilliseconds(histogram.Percentile(column.percent)));
  }
  return row + "\n";
}

}  // namespace

std::string LoadReport(const LoadResult& result) {
  std::string report = absl::StrFormat(
      "throughput:      %.1f requests/s (%d in %.2f s)\n"
      "mean batch size: %.2f\n",
      result.requests_per_second(), result.requests, absl::ToDoubleSeconds(result.elapsed),
      result.mean_batch_size());
  if (result.errors.empty()) report += "errors:          none\n";
  for (const auto& [code, errors] : result.errors) {
    absl::StrAppendFormat(&report, "errors:          %d %s, the first: %s\n", errors.count,
                          absl::StatusCodeToString(code), errors.first_message);
  }
  return absl::StrCat(report, "\n", Titles(), Row("latency", result.latency),
                      Row("  in the queue", result.queue_time),
                      Row("  on the device", result.device_time));
}

}  // namespace fuseline
