#include "client/load/text_report.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/load/figures.h"

namespace fuseline {
namespace {

constexpr std::string_view kStudyRow = "%-13s %10s %11s %8s %8s %8s %6s %8s %8s %8s%s\n";

std::string Titles() {
  std::string row = absl::StrFormat("%-16s", "milliseconds");
  for (const Quantile& quantile : kQuantiles) absl::StrAppendFormat(&row, " %9s", quantile.name);
  return row + "\n";
}

std::string Row(std::string_view title, const Histogram& histogram) {
  if (histogram.empty()) return "";
  std::string row = absl::StrFormat("%-16s", title);
  for (const Quantile& quantile : kQuantiles) {
    absl::StrAppendFormat(&row, " %9s", Decimal(Milliseconds(histogram, quantile.percent), 3));
  }
  return row + "\n";
}

std::string Failures(const Tally& tally) {
  std::string lines;
  if (tally.errors.empty()) lines += "errors:          none\n";
  for (const auto& [code, errors] : tally.errors) {
    absl::StrAppendFormat(&lines, "errors:          %d %s, the first: %s\n", errors.count, code,
                          Printable(errors.first_message));
  }
  if (tally.unsent > 0) {
    absl::StrAppendFormat(
        &lines, "unsent:          %d, with --max-in-flight reached or the senders behind\n",
        tally.unsent);
  }
  return lines;
}

}  // namespace

std::string LoadReport(const LoadResult& result) {
  std::string report;
  if (result.options.rate) {
    absl::StrAppendFormat(&report, "offered:         %.10g requests/s, %s (%d in all)\n",
                          *result.options.rate, LoopName(result.options), result.total());
  }
  absl::StrAppendFormat(&report, "throughput:      %.1f requests/s (%d in %.2f s)\n",
                        result.throughput(), result.answered,
                        absl::ToDoubleSeconds(result.elapsed));
  if (result.options.deadline != absl::InfiniteDuration()) {
    absl::StrAppendFormat(&report, "goodput:         %.1f requests/s (%d answers were late)\n",
                          result.goodput(), result.late);
  }
  if (result.mean_batch_size()) {
    absl::StrAppend(&report, "mean batch size: ", Decimal(result.mean_batch_size(), 2), "\n");
  }
  if (result.server.requests > 0 && result.queue_time.empty()) {
    absl::StrAppend(&report, "server's means:  ", Decimal(MeanQueueMilliseconds(result), 3),
                    " ms in the queue, ", Decimal(MeanDeviceMilliseconds(result), 3),
                    " ms on the device\n");
  }
  absl::StrAppend(&report, Failures(result));
  if (SendersLagged(result)) absl::StrAppend(&report, "warning:         ", kSendersLagged, "\n");
  if (result.answered == 0) return report;
  return absl::StrCat(report, "\n", Titles(), Row("latency", result.latency),
                      Row("  before sending", result.send_delay),
                      Row("  in the queue", result.queue_time),
                      Row("  on the device", result.device_time));
}

std::string StudyTitles() {
  return absl::StrFormat(kStudyRow, "load", "requests/s", "goodput", "p50 ms", "p99 ms", "max ms",
                         "batch", "queue", "device", "failed", "");
}

std::string StudyRow(const StudyRun& run) {
  const LoadOptions& options = run.options;
  return absl::StrFormat(
      kStudyRow,
      options.rate ? absl::StrFormat("%.10g/s", *options.rate)
                   : absl::StrCat(options.concurrency, " at once"),
      Decimal(run.throughput(), 1), Decimal(run.goodput(), 1),
      Decimal(Milliseconds(run.latency, 50), 3), Decimal(Milliseconds(run.latency, 99), 3),
      Decimal(Milliseconds(run.latency, 100), 3), Decimal(run.mean_batch_size(), 1),
      Decimal(MeanQueueMilliseconds(run), 3), Decimal(MeanDeviceMilliseconds(run), 3),
      absl::StrCat(run.failed()), run.missed.empty() ? "" : "  missed");
}

std::string StudySummary(const Study& study) {
  std::string summary = "\n";
  if (const StudyRun* best = study.Best()) {
    absl::StrAppend(&summary, "best:            ", Headline(*best), "\n");
  }
  Tally all;
  for (const StudyRun& run : study.runs) all.Add(run);
  summary += Failures(all);
  if (const auto lagged = std::ranges::count_if(study.runs, SendersLagged); lagged > 0) {
    absl::StrAppend(&summary, "warning:         in ", lagged, " of the runs, ", kSendersLagged,
                    "\n");
  }
  return summary;
}

std::string ProgressLine(const LoadResult& so_far, bool warming_up) {
  const LoadOptions& options = so_far.options;
  return absl::StrFormat("%s: %s%.1f/%g s, %.0f/s, p99 %s ms, %d failed", LevelName(options),
                         warming_up ? "warm-up " : "", absl::ToDoubleSeconds(so_far.elapsed),
                         absl::ToDoubleSeconds(warming_up ? options.warm_up : options.duration),
                         so_far.throughput(), Decimal(Milliseconds(so_far.latency, 99), 2),
                         so_far.failed());
}

}  // namespace fuseline
