#include "client/load/study.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/load/figures.h"

namespace fuseline {
namespace {

constexpr double kSearchPrecision = 1.03;
// A search goes no lower than a rate with this many requests in a run.
constexpr double kFewestRequests = 5;

std::vector<std::string> Missed(const LoadResult& result, const LoadLimits& limits) {
  std::vector<std::string> missed;
  const absl::Duration p99 = result.latency.Percentile(99);
  if (limits.max_p99 && result.answered == 0) {
    missed.emplace_back("no request was answered, so there is no p99");
  } else if (limits.max_p99 && p99 > *limits.max_p99) {
    missed.push_back(absl::StrFormat("p99 is %.3f ms, over the limit of %g",
                                     absl::ToDoubleMilliseconds(p99),
                                     absl::ToDoubleMilliseconds(*limits.max_p99)));
  }
  if (100.0 * result.failed() > limits.max_failed_percent * result.total()) {
    missed.push_back(absl::StrFormat("%d of %d requests failed, over the limit of %g%%",
                                     result.failed(), result.total(), limits.max_failed_percent));
  }
  return missed;
}

// A short run can end before a growing queue has reached a generous limit on latency. The time that
// the queue takes to drain gives it away.
bool FellBehind(const LoadResult& result) {
  const absl::Duration jitter = std::max(result.options.duration / 20, absl::Milliseconds(50));
  return result.elapsed - result.options.duration > jitter + 2 * result.latency.Percentile(1);
}

// Three significant digits, which people can type again.
double Rounded(double rate) {
  const double unit = std::pow(10, std::floor(std::log10(rate)) - 2);
  return std::round(rate / unit) * unit;
}

}  // namespace

const StudyRun* Study::Best() const {
  const auto merit = [&](const StudyRun& run) {
    return search ? run.options.rate.value_or(0) : run.goodput();
  };
  const StudyRun* best = nullptr;
  for (const StudyRun& run : runs) {
    if (run.missed.empty() && merit(run) > (best != nullptr ? merit(*best) : 0)) best = &run;
  }
  return best;
}

StudyRunner::StudyRunner(Driver& driver, LoadControl control,
                         std::function<void(const StudyRun&)> on_run, Study& study)
    : driver_(driver), control_(std::move(control)), on_run_(std::move(on_run)), study_(study) {}

bool StudyRunner::Run(const LoadOptions& options) {
  StudyRun run{RunLoad(driver_, options, control_)};
  run.missed = Missed(run, study_.limits);
  if (study_.search && options.rate && FellBehind(run)) {
    run.missed.emplace_back("the answers fell behind the rate");
  }
  if (control_.stopped()) run.missed.emplace_back("the run was cut short");
  on_run_(study_.runs.emplace_back(std::move(run)));
  return !control_.stopped();
}

void StudyRunner::Sweep(absl::Span<const LoadOptions> levels) {
  for (const LoadOptions& level : levels) {
    if (!Run(level)) break;
  }
  for (const StudyRun& run : study_.runs) {
    const std::string where = levels.size() > 1 ? "at " + LevelName(run.options) + ", " : "";
    for (const std::string& limit : run.missed) study_.missed.push_back(where + limit);
  }
  Conclude();
}

void StudyRunner::Search(LoadOptions options) {
  study_.search = true;
  if (!options.rate && Run(options) && study_.runs.back().answered > 0) {
    options.rate = Rounded(study_.runs.back().throughput());
  }
  std::optional<double> passed;
  std::optional<double> failed;
  while (options.rate && Run(options)) {
    const double rate = *options.rate;
    (study_.runs.back().missed.empty() ? passed : failed) = rate;
    if (passed && failed) {
      if (*failed <= *passed * kSearchPrecision) break;
      options.rate = Rounded(std::sqrt(*passed * *failed));
    } else if (passed) {
      options.rate = Rounded(rate * 2);
    } else {
      if (rate / 3 * absl::ToDoubleSeconds(options.duration) < kFewestRequests) break;
      options.rate = Rounded(rate / 3);
    }
  }
  if (control_.stopped()) {
    study_.missed.emplace_back("the search was cut short");
  } else if (!passed) {
    study_.missed.emplace_back("no rate was within the limits");
  }
  Conclude();
}

void StudyRunner::Conclude() {
  const std::optional<double> least = study_.limits.min_goodput;
  const StudyRun* best = study_.Best();
  // Without a best run, a limit has been missed already, or nothing was answered in time.
  if (!least || (best == nullptr && !study_.missed.empty())) return;
  if (const double goodput = best != nullptr ? best->goodput() : 0; goodput < *least) {
    study_.missed.push_back(
        absl::StrFormat("goodput is %.1f requests/s, under the limit of %.10g", goodput, *least));
  }
}

}  // namespace fuseline
