#include "client/load_report.h"

#include <array>
#include <format>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace fuseline {
namespace {

struct Column {
  std::string_view title;
  double percent;
};

constexpr auto kColumns =
    std::to_array<Column>({{"p50", 50}, {"p90", 90}, {"p99", 99}, {"p99.9", 99.9}, {"max", 100}});

std::string Titles() {
  std::string row = std::format("{:16}", "milliseconds");
  for (const Column& column : kColumns) row += std::format(" {:>9}", column.title);
  return row + "\n";
}

std::string Row(std::string_view title, const Histogram& histogram) {
  std::string row = std::format("{:16}", title);
  for (const Column& column : kColumns) {
    row +=
        std::format(" {:9.3f}", absl::ToDoubleMilliseconds(histogram.Percentile(column.percent)));
  }
  return row + "\n";
}

}  // namespace

std::string LoadReport(const LoadResult& result) {
  std::string report = std::format(
      "throughput:      {:.1f} requests/s ({} in {:.2f} s)\n"
      "mean batch size: {:.2f}\n",
      result.requests_per_second(), result.requests, absl::ToDoubleSeconds(result.elapsed),
      result.mean_batch_size());
  if (result.errors.empty()) report += "errors:          none\n";
  for (const auto& [code, errors] : result.errors) {
    report += std::format("errors:          {} {}, the first: {}\n", errors.count,
                          absl::StatusCodeToString(code), errors.first_message);
  }
  return absl::StrCat(report, "\n", Titles(), Row("latency", result.latency),
                      Row("  in the queue", result.queue_time),
                      Row("  on the device", result.device_time));
}

}  // namespace fuseline
