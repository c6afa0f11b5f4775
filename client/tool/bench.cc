#include "client/tool/bench.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/load/data_report.h"
#include "client/load/html_report.h"
#include "client/load/text_report.h"
#include "client/tool/bench_workload.h"
#include "files/file.h"

namespace fuseline {
namespace {

struct Report {
  std::string path;
  std::string (*write)(const Study&);
};

// Finds a mistyped path before the test, and not after it.
absl::StatusOr<std::vector<Report>> Reports(const BenchArguments& arguments) {
  std::vector<Report> reports;
  for (const Report& report :
       {Report{arguments.json_file, JsonReport}, Report{arguments.csv_file, CsvReport},
        Report{arguments.html_file, HtmlReport}}) {
    if (report.path.empty()) continue;
    if (std::ranges::count(reports, report.path, &Report::path) > 0) {
      return InFile(report.path, absl::InvalidArgumentError("is given for two reports"));
    }
    reports.push_back(report);
    if (report.path == "-") continue;
    if (std::error_code error; std::filesystem::is_directory(report.path, error)) {
      return InFile(report.path, absl::InvalidArgumentError("is a folder"));
    }
    if (access(report.path.c_str(), W_OK) == 0) continue;
    const std::filesystem::path folder = std::filesystem::path(report.path).parent_path() / ".";
    if (errno != ENOENT || access(folder.c_str(), W_OK) != 0) {
      return InFile(report.path, absl::ErrnoToStatus(errno, "cannot write"));
    }
  }
  return reports;
}

absl::Status WriteReports(absl::Span<const Report> reports, const Study& study) {
  std::vector<FileContents> files;
  for (const Report& report : reports) {
    if (report.path == "-") {
      absl::PrintF("%s", report.write(study));
    } else {
      files.push_back({.path = report.path, .header = report.write(study)});
    }
  }
  return WriteFiles(files);
}

// The first Ctrl-C ends the test with a report of it so far, and the second ends the process.
const std::atomic<bool>* StopOnInterrupt() {
  static constinit std::atomic<bool> stop = false;
  struct sigaction action = {};
  action.sa_handler = [](int) { stop = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  return &stop;
}

// Replaces the terminal's last line, which it could not do once that had wrapped.
void ShowStatus(std::string_view line) {
  winsize size = {};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  absl::FPrintF(stderr, "\r%s\x1b[K", line.substr(0, (size.ws_col > 0 ? size.ws_col : 80) - 1));
}

std::string ProtocolName(const ClientOptions& options, const BenchArguments& arguments) {
  if (!arguments.open_inference) return options.stream ? "fuseline" : "fuseline, unary";
  return arguments.shared_memory ? "open-inference, shared memory" : "open-inference";
}

std::vector<LoadOptions> Levels(const BenchArguments& arguments, const LoadOptions& common) {
  std::vector<LoadOptions> levels;
  for (const double rate : arguments.rates) levels.emplace_back(common).rate = rate;
  if (!levels.empty()) return levels;
  for (const double callers : arguments.concurrencies) {
    levels.emplace_back(common).concurrency = static_cast<int>(callers);
  }
  return levels;
}

}  // namespace

absl::Status BenchCommand(const std::string& server, const ClientOptions& client_options,
                          const RequestArguments& request, const BenchArguments& arguments) {
  ASSIGN_OR_RETURN(const std::vector<Report> reports, Reports(arguments));
  ASSIGN_OR_RETURN(const Workload workload,
                   PrepareWorkload(server, client_options, request, arguments));
  LoadOptions common = arguments.load;
  common.max_in_flight = workload.max_in_flight;
  common.deadline = client_options.timeout;
  const std::vector<LoadOptions> levels = Levels(arguments, common);

  const bool terminal = isatty(STDERR_FILENO) != 0;
  LoadControl control = {.stop = StopOnInterrupt()};
  if (terminal) {
    control.progress = [](const LoadResult& so_far, bool warming_up) {
      ShowStatus(ProgressLine(so_far, warming_up));
    };
  }
  std::FILE* out = std::ranges::count(reports, "-", &Report::path) > 0 ? stderr : stdout;
  const auto print = [&](std::string_view text) {
    if (terminal) ShowStatus("");
    absl::FPrintF(out, "%s", text);
    std::fflush(out);
  };

  Study study = {.server = server,
                 .protocol = ProtocolName(client_options, arguments),
                 .target = request.target,
                 .inputs = workload.inputs,
                 .limits = arguments.limits};
  const bool table = arguments.search || levels.size() > 1;
  if (table) print(StudyTitles());
  StudyRunner runner(
      *workload.driver, control,
      [&](const StudyRun& run) { print(table ? StudyRow(run) : LoadReport(run)); }, study);
  if (arguments.search) {
    runner.Search(levels.front());
  } else {
    runner.Sweep(levels);
  }
  if (table) print(StudySummary(study));

  RETURN_IF_ERROR(WriteReports(reports, study));
  if (study.missed.empty()) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrJoin(study.missed, "; "));
}

}  // namespace fuseline
