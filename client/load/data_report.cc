#include "client/load/data_report.h"

#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/load/figures.h"

namespace fuseline {
namespace {

// Names, with values that are already encoded.
using Fields = std::vector<std::pair<std::string, std::string>>;

std::string Number(std::optional<double> number, std::string_view absent = "null") {
  return number ? absl::StrFormat("%.10g", *number) : std::string(absent);
}

std::optional<double> Concurrency(const LoadOptions& options) {
  return options.rate ? std::nullopt : std::optional<double>(options.concurrency);
}

// What both formats call by the same names.
Fields Counts(const StudyRun& run, std::string_view absent) {
  return {{"concurrency", Number(Concurrency(run.options), absent)},
          {"rate", Number(run.options.rate, absent)},
          {"seconds", Number(absl::ToDoubleSeconds(run.elapsed))},
          {"throughput", Number(run.throughput())},
          {"goodput", Number(run.goodput())},
          {"requests", absl::StrCat(run.total())},
          {"answered", absl::StrCat(run.answered)},
          {"late", absl::StrCat(run.late)},
          {"unsent", absl::StrCat(run.unsent)},
          {"failed", absl::StrCat(run.failed())},
          {"mean_batch_size", Number(run.mean_batch_size(), absent)}};
}

struct Timing {
  std::string_view name;
  std::optional<double> mean;
  const Histogram& histogram;
};

std::vector<Timing> Timings(const StudyRun& run) {
  return {{"latency_ms", MeanMilliseconds(run.latency), run.latency},
          {"send_delay_ms", MeanMilliseconds(run.send_delay), run.send_delay},
          {"queue_ms", MeanQueueMilliseconds(run), run.queue_time},
          {"device_ms", MeanDeviceMilliseconds(run), run.device_time}};
}

Fields Statistics(const Timing& timing, std::string_view absent) {
  Fields fields = {{"mean", Number(timing.mean, absent)}};
  for (const auto& [name, percent] : kQuantiles) {
    fields.emplace_back(name, Number(Milliseconds(timing.histogram, percent), absent));
  }
  return fields;
}

std::string JsonString(std::string_view text) {
  std::string json = "\"";
  for (const char c : ValidUtf8(text)) {
    if (c == '"' || c == '\\') json += '\\';
    json += absl::ascii_iscntrl(c) ? absl::StrFormat("\\u%04x", c) : std::string(1, c);
  }
  return json + "\"";
}

std::string JsonStrings(const std::vector<std::string>& texts) {
  const auto append = [](std::string* json, const std::string& text) { *json += JsonString(text); };
  return absl::StrCat("[", absl::StrJoin(texts, ", ", append), "]");
}

// On one line, unless it has an indent.
std::string JsonObject(const Fields& fields, std::optional<int> indent = {}) {
  const auto append = [](std::string* json, const auto& field) {
    absl::StrAppend(json, JsonString(field.first), ": ", field.second);
  };
  if (!indent) return absl::StrCat("{", absl::StrJoin(fields, ", ", append), "}");
  const std::string line = "\n" + std::string(*indent, ' ');
  return absl::StrCat("{", line, "  ", absl::StrJoin(fields, "," + line + "  ", append), line, "}");
}

std::string JsonRun(const StudyRun& run) {
  Fields fields = Counts(run, "null");
  fields.emplace(fields.begin(), "loop", JsonString(LoopName(run.options)));
  for (const Timing& timing : Timings(run)) {
    fields.emplace_back(timing.name, JsonObject(Statistics(timing, "null")));
  }
  Fields errors;
  for (const auto& [code, some] : run.errors) {
    errors.emplace_back(code, JsonObject({{"count", absl::StrCat(some.count)},
                                          {"first", JsonString(some.first_message)}}));
  }
  fields.emplace_back("errors", JsonObject(errors));
  fields.emplace_back("missed", JsonStrings(run.missed));
  return JsonObject(fields, 2);
}

std::string CsvText(std::string_view text) {
  const std::string printable = Printable(text);
  const std::string_view start = absl::StripLeadingAsciiWhitespace(printable);
  const bool formula = !start.empty() && absl::StrContains("=+-@", start[0]);
  return absl::StrCat(formula ? "\"'" : "\"", absl::StrReplaceAll(printable, {{"\"", "\"\""}}),
                      "\"");
}

Fields CsvRun(const Study& study, const StudyRun& run) {
  Fields fields = Counts(run, "");
  fields.insert(fields.begin(), {{"target", CsvText(study.target)},
                                 {"protocol", CsvText(study.protocol)},
                                 {"loop", std::string(LoopName(run.options))}});
  for (const Timing& timing : Timings(run)) {
    for (const auto& [name, value] : Statistics(timing, "")) {
      fields.emplace_back(absl::StrCat(timing.name, "_", name), value);
    }
  }
  const auto append = [](std::string* text, const auto& errors) {
    absl::StrAppend(text, errors.second.count, " ", errors.first, ": ",
                    errors.second.first_message);
  };
  fields.emplace_back("errors", CsvText(absl::StrJoin(run.errors, "; ", append)));
  fields.emplace_back("missed", CsvText(absl::StrJoin(run.missed, "; ")));
  return fields;
}

}  // namespace

std::string JsonReport(const Study& study) {
  const LoadLimits& limits = study.limits;
  const std::string max_p99 =
      limits.max_p99 ? Number(absl::ToDoubleMilliseconds(*limits.max_p99)) : "null";
  const StudyRun* best = study.Best();
  const auto append = [](std::string* json, const StudyRun& run) { *json += JsonRun(run); };
  const Fields fields = {
      {"server", JsonString(study.server)},
      {"protocol", JsonString(study.protocol)},
      {"target", JsonString(study.target)},
      {"inputs", JsonStrings(study.inputs)},
      {"limits", JsonObject({{"max_p99_ms", max_p99},
                             {"max_errors_percent", Number(limits.max_failed_percent)},
                             {"min_throughput", Number(limits.min_goodput)}})},
      {"passed", study.missed.empty() ? "true" : "false"},
      {"missed", JsonStrings(study.missed)},
      {"best", best != nullptr ? absl::StrCat(best - study.runs.data()) : "null"},
      {"runs", absl::StrCat("[", absl::StrJoin(study.runs, ", ", append), "]")}};
  return JsonObject(fields, 0) + "\n";
}

std::string CsvReport(const Study& study) {
  const auto name = [](std::string* row, const auto& field) { *row += field.first; };
  const auto value = [](std::string* row, const auto& field) { *row += field.second; };
  std::string csv;
  for (const StudyRun& run : study.runs) {
    const Fields fields = CsvRun(study, run);
    if (csv.empty()) csv = absl::StrJoin(fields, ",", name) + "\n";
    absl::StrAppend(&csv, absl::StrJoin(fields, ",", value), "\n");
  }
  return csv;
}

}  // namespace fuseline
