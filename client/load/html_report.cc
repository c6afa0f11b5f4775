#include "client/load/html_report.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/load/figures.h"
#include "client/load/plot.h"

namespace fuseline {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --rule: #8884; --good: #2a9150; --bad: #dc4a3d; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1000px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.6em; }
h2 { font-size: 1.15em; margin: 2em 0 .4em; }
h1, dd, li, .words td:last-child { overflow-wrap: anywhere; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1em 1.5em; }
dd, figure { margin: 0; }
dt, .note { opacity: .7; }
.passed { color: var(--good); }
.missed { color: var(--bad); }
.best { font-weight: bold; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: .3em .6em; border-bottom: 1px solid var(--rule); text-align: right; }
td:first-child { white-space: nowrap; }
tr > :first-child, .words tr > * { text-align: left; }
svg { min-width: 640px; }
figure { overflow-x: auto; }
text { fill: CanvasText; font-size: 13px; }
polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round; }
circle { fill: currentColor; stroke: currentColor; stroke-width: 1.5; }
.hollow { fill: Canvas; }
.grid { stroke: var(--rule); }
.limit { stroke: CanvasText; stroke-dasharray: 6 4; }
figcaption { text-align: center; font-size: 13px; }
figcaption span { display: inline-block; margin: 0 .6em; }
figcaption i { display: inline-block; width: 1.4em; margin: .3em .4em; border-top: 3px solid; }
</style>
)";

using Runs = std::vector<const StudyRun*>;

std::string Element(std::string_view tag, std::string_view text) {
  return absl::StrCat("<", tag, ">", EscapeHtml(text), "</", tag, ">");
}

std::string Row(std::string_view tag, const std::vector<std::string>& cells,
                std::string_view style = "") {
  std::string row = absl::StrCat("<tr class='", style, "'>");
  for (const std::string& cell : cells) row += Element(tag, cell);
  return row + "</tr>\n";
}

std::string Verdict(const Study& study) {
  if (study.missed.empty()) {
    return absl::StrCat("<p class='passed'><b>Passed:</b> ",
                        study.search ? "the search found a rate" : "every run is",
                        " within the limits.</p>\n");
  }
  std::string html = "<div class='missed'><b>Failed:</b><ul>";
  for (const std::string& limit : study.missed) html += Element("li", limit);
  return html + "</ul></div>\n";
}

std::string Facts(const Study& study) {
  std::string html;
  const auto add = [&](std::string_view name, std::string_view value) {
    absl::StrAppend(&html, Element("dt", name), Element("dd", value), "\n");
  };
  if (const StudyRun* best = study.Best()) add("Best", Headline(*best));
  add("Server", absl::StrCat(study.server, " (", study.protocol, ")"));
  add("Inputs", absl::StrJoin(study.inputs, ", "));
  const LoadOptions& options = study.runs.back().options;
  add("Load",
      absl::StrFormat("%s%s, for %v after %v of warm-up", LoopName(options),
                      options.rate ? " arrivals" : " loop", options.duration, options.warm_up));
  if (options.deadline != absl::InfiniteDuration()) add("Deadline", absl::StrCat(options.deadline));
  return absl::StrCat("<dl>", html, "</dl>\n");
}

// By rising load, whatever order a search made them in. Its first guess is of another kind.
Runs Plotted(const Study& study) {
  Runs runs;
  const bool open_loop = study.runs.back().options.rate.has_value();
  for (const StudyRun& run : study.runs) {
    if (run.answered > 0 && run.options.rate.has_value() == open_loop) runs.push_back(&run);
  }
  std::ranges::stable_sort(runs, {}, [](const StudyRun* run) {
    return run->options.rate.value_or(run->options.concurrency);
  });
  return runs;
}

std::string LatencyAgainstThroughput(const Runs& runs, const LoadLimits& limits) {
  Plot plot = {.x_title = "throughput, requests/s"};
  double highest = 0;
  for (const auto& [name, percent] : absl::MakeSpan(kQuantiles).first(3)) {
    PlotLine& line = plot.lines.emplace_back(std::string(name));
    for (const StudyRun* run : runs) {
      const double latency = absl::ToDoubleMilliseconds(run->latency.Percentile(percent));
      const std::string note =
          absl::StrFormat("%s: %.1f requests/s, %s %.3f ms", LevelName(run->options),
                          run->throughput(), name, latency);
      line.points.push_back({run->throughput(), latency, note, !run->missed.empty()});
      highest = std::max(highest, run->throughput());
    }
  }
  plot.x_ticks = LinearTicks(highest);
  if (limits.max_p99) plot.limit_milliseconds = absl::ToDoubleMilliseconds(*limits.max_p99);
  return absl::StrCat("<h2>Latency against throughput</h2>\n",
                      "<p class='note'>Each point is a run; a hollow one missed a limit.</p>\n",
                      DrawPlot(plot));
}

// Each further nine gets as much room as the one before.
std::string Distributions(const Runs& runs) {
  Plot plot = {.x_title = "percentile",
               .x_ticks = {{0, "0"}, {1, "90"}, {2, "99"}, {3, "99.9"}, {4, "99.99"}}};
  constexpr int kStepsPerNine = 20;
  for (const StudyRun* run : runs) {
    PlotLine& line = plot.lines.emplace_back(LevelName(run->options));
    // A line ends where its run has too few requests to say more.
    const double most_nines = std::min(std::log10(run->answered), plot.x_ticks.back().value);
    for (int step = 0; step <= most_nines * kStepsPerNine; ++step) {
      const double nines = static_cast<double>(step) / kStepsPerNine;
      const absl::Duration latency = run->latency.Percentile(100 - 100 * std::pow(10, -nines));
      line.points.push_back({nines, absl::ToDoubleMilliseconds(latency)});
    }
  }
  return absl::StrCat("<h2>Latency by percentile</h2>\n", DrawPlot(plot));
}

std::string RunTable(const Study& study) {
  std::vector<std::string> titles = {"load", "requests/s", "goodput"};
  for (const Quantile& quantile : kQuantiles) titles.emplace_back(quantile.name);
  titles.insert(titles.end(), {"batch", "queue", "device", "errors", "late", "unsent"});
  std::string rows = Row("th", titles);
  const StudyRun* best = study.Best();
  for (const StudyRun& run : study.runs) {
    std::vector<std::string> cells = {LevelName(run.options), Decimal(run.throughput(), 1),
                                      Decimal(run.goodput(), 1)};
    for (const Quantile& quantile : kQuantiles) {
      cells.push_back(Decimal(Milliseconds(run.latency, quantile.percent), 3));
    }
    cells.insert(cells.end(),
                 {Decimal(run.mean_batch_size(), 1), Decimal(MeanQueueMilliseconds(run), 3),
                  Decimal(MeanDeviceMilliseconds(run), 3), absl::StrCat(run.error_count()),
                  absl::StrCat(run.late), absl::StrCat(run.unsent)});
    const std::string_view verdict = run.missed.empty() ? "" : "missed";
    rows += Row("td", cells, &run == best ? "best" : verdict);
  }
  return absl::StrCat(
      "<h2>Runs</h2>\n<p class='note'>Times are in milliseconds. Batch, queue and device are the "
      "server's means.</p>\n<div class='scroll'><table>\n",
      rows, "</table></div>\n");
}

std::string ProblemTable(const Study& study) {
  std::string rows;
  for (const StudyRun& run : study.runs) {
    const auto add = [&](std::string_view problem) {
      rows += Row("td", {LevelName(run.options), std::string(problem)});
    };
    for (const std::string& limit : run.missed) add(limit);
    for (const auto& [code, errors] : run.errors) {
      add(absl::StrCat(errors.count, " ", code, ", the first: ", errors.first_message));
    }
    if (SendersLagged(run)) add(kSendersLagged);
  }
  if (rows.empty()) return "";
  return absl::StrCat("<h2>Problems</h2>\n<table class='words'>\n", rows, "</table>\n");
}

}  // namespace

std::string HtmlReport(const Study& study) {
  const std::string title = "Load test of " + study.target;
  const Runs runs = Plotted(study);
  const std::string plots =
      runs.empty() ? "" : LatencyAgainstThroughput(runs, study.limits) + Distributions(runs);
  return absl::StrCat(kHead, Element("title", title), "\n", Element("h1", title), "\n",
                      Verdict(study), Facts(study), plots, RunTable(study), ProblemTable(study),
                      "</html>\n");
}

}  // namespace fuseline
