// Runs of load that belong together, a sweep or a search, and the limits that they are held to.

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "absl/types/span.h"
#include "client/load/load.h"

namespace fuseline {

struct LoadLimits {
  // For each run.
  std::optional<absl::Duration> max_p99;
  // For each run: the share of its requests that may be errors, late or unsent.
  double max_failed_percent = 0;
  // For the best run, in requests per second.
  std::optional<double> min_goodput;
};

struct StudyRun : LoadResult {
  // The limits that it missed, in words.
  std::vector<std::string> missed;
};

struct Study {
  // What was measured. Each is the user's text.
  std::string server;
  std::string protocol;
  std::string target;
  std::vector<std::string> inputs;

  LoadLimits limits;
  bool search = false;
  std::vector<StudyRun> runs;
  // Why the study as a whole fails; empty if it passes.
  std::vector<std::string> missed;

  // Of the runs that missed no limit, the one with the highest goodput; in a search, with the
  // highest rate. Null if there is none.
  const StudyRun* Best() const;
};

// Makes a study's runs, and its verdict.
class StudyRunner {
 public:
  // `on_run` gets each run as it ends.
  StudyRunner(Driver& driver, LoadControl control, std::function<void(const StudyRun&)> on_run,
              Study& study);

  // Every level must be within the limits.
  void Sweep(absl::Span<const LoadOptions> levels);

  // Finds, to within 3%, the highest rate that is within the limits and that the server keeps up
  // with. Starts at `options.rate`, or else at what a closed loop achieves.
  void Search(LoadOptions options);

 private:
  // False if the study was stopped.
  bool Run(const LoadOptions& options);
  void Conclude();

  Driver& driver_;
  const LoadControl control_;
  const std::function<void(const StudyRun&)> on_run_;
  Study& study_;
};

}  // namespace fuseline
