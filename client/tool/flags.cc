#include "client/tool/flags.h"

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "files/file.h"
#include "files/flags.h"

namespace fuseline {
namespace {

constexpr size_t kMostLevels = 200;
constexpr int kMostInFlight = 1 << 16;

// Items with commas between them: N, or FROM:TO by doubling, or FROM:TO:STEP.
std::vector<double> ParseLevels(const std::string& flag, std::string_view text,
                                const Bounds& bounds) {
  std::vector<double> levels;
  for (const std::string_view item : absl::StrSplit(text, ',')) {
    std::vector<double> range;
    for (const std::string_view word : absl::StrSplit(item, absl::MaxSplits(':', 2))) {
      range.push_back(ParseNumber(flag, word, bounds));
    }
    const double last = range[range.size() == 1 ? 0 : 1];
    if (last < range[0]) throw CLI::ValidationError(flag, "a range must not fall");
    // Steps such as 0.1 do not add up exactly.
    for (double level = range[0]; level < last * (1 - 1e-9) && levels.size() <= kMostLevels;) {
      levels.push_back(level);
      level += range.size() == 3 ? range[2] : level;
    }
    levels.push_back(last);
  }
  if (levels.size() <= kMostLevels) return levels;
  throw CLI::ValidationError(flag, absl::StrCat("a sweep has at most ", kMostLevels, " levels"));
}

CLI::Option* AddLevels(CLI::App& app, const std::string& flag, Bounds bounds,
                       std::vector<double>& levels, const std::string& help) {
  const auto parse = [flag, bounds, &levels](const std::string& text) {
    levels = ParseLevels(flag, text, bounds);
  };
  return app.add_option_function<std::string>(flag, parse, help)->type_name("LEVELS");
}

void AddLoadFlags(CLI::App& bench, BenchArguments& arguments) {
  bench.option_defaults()->group("Load");
  LoadOptions& load = arguments.load;
  CLI::Option* concurrency =
      AddLevels(bench, "--concurrency", {1, kMostInFlight, true}, arguments.concurrencies,
                "Requests in flight, in a closed loop; 1,4,16 or 1:64 or 8:64:8 is a sweep")
          ->default_str("16");
  AddLevels(bench, "--rate", {1e-3, 1e9}, arguments.rates,
            "Requests per second, in an open loop; a sweep as above")
      ->excludes(concurrency);
  AddChoice(bench, "--arrivals", load.arrivals,
            {{"poisson", Arrivals::kPoisson}, {"fixed", Arrivals::kFixed}},
            "When an open loop's requests fall due");
  bench.add_flag("--search", arguments.search, "Find the highest rate within --max-p99");
  AddSeconds(bench, "--duration", load.duration, "How long to measure each level");
  AddSeconds(bench, "--warm-up", load.warm_up, "How long to run before measuring");
  bench
      .add_option("--max-in-flight", arguments.max_in_flight,
                  "Beyond this, an open loop counts requests as unsent")
      ->check(CLI::Range(1, 1 << 20));
  // The rest of the cores are for the answers, and often for the server.
  load.senders = std::clamp<int>(std::thread::hardware_concurrency() / 4, 1, 8);
  bench.add_option("--senders", load.senders, "Threads that send in an open loop")
      ->check(CLI::Range(1, 256))
      ->capture_default_str();
}

void AddCallFlags(CLI::App& bench, ClientOptions& client, RequestArguments& request,
                  BenchArguments& arguments) {
  bench.option_defaults()->group("Calls");
  AddChoice(bench, "--protocol", arguments.open_inference,
            {{"fuseline", false}, {"open-inference", true}}, "The server's API");
  bench.add_flag("--shared-memory", arguments.shared_memory,
                 "Keep tensors in system shared memory; implies open-inference");
  bench.add_flag_callback(
      "--unary", [&client] { client.stream = false; }, "Make a call of each request; no streams");
  bench.add_option("--connections", client.connections, "Connections to the server")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  AddNumber(
      bench, "--attempts", "N", {1, 5, true},
      [&arguments](double n) { arguments.attempts = static_cast<int>(n); },
      "Repeat a call that is UNAVAILABLE, as the SDKs do with 5")
      ->default_str("1");
  AddChoice(bench, "--priority", arguments.priority,
            {{"normal", v1::NORMAL}, {"high", v1::HIGH}, {"low", v1::LOW}}, "Of every request");
  bench.add_option("--batch", request.batch, "The free first size of a model's declared inputs")
      ->check(CLI::Range(1, 1 << 30))
      ->excludes(bench.get_option("inputs"));
}

void AddVerdictFlags(CLI::App& bench, BenchArguments& arguments) {
  bench.option_defaults()->group("Checks and limits");
  bench.add_flag("--check", arguments.check, "Compare each answer with the first");
  bench
      .add_option("--expect", arguments.expected_files,
                  "Compare each answer with files; one for each output, in order")
      ->type_name("OUT.npy")
      ->allow_extra_args(false);
  AddNumber(
      bench, "--tolerance", "SHARE", {0, 1e9}, [&](double x) { arguments.tolerance = x; },
      "Of an output's largest magnitude; implies --check");
  LoadLimits& limits = arguments.limits;
  CLI::Option* max_p99 = AddNumber(
      bench, "--max-p99", "MILLISECONDS", {0, 1e9},
      [&](double x) { limits.max_p99 = absl::Milliseconds(x); }, "Fail if p99 is higher");
  bench.get_option("--search")->needs(max_p99);
  AddNumber(
      bench, "--min-throughput", "PER_SECOND", {0, 1e12}, [&](double x) { limits.min_goodput = x; },
      "Fail if the best goodput is lower");
  AddNumber(
      bench, "--max-errors", "PERCENT", {0, 100}, [&](double x) { limits.max_failed_percent = x; },
      "Fail if more requests are errors, late or unsent")
      ->default_str("0");
}

}  // namespace

void AddCredentialFlags(CLI::App& app, Credentials& credentials) {
  const auto add_file = [&](const std::string& flag, std::string& contents, const char* help) {
    const auto read = [flag, &contents](const std::string& path) {
      const absl::StatusOr<std::string> text = ReadFile(path);
      if (!text.ok()) throw CLI::ValidationError(flag, std::string(text.status().message()));
      contents = absl::StripPrefix(*text, "\uFEFF");
      if (contents.empty()) throw CLI::ValidationError(flag, path + " is empty");
    };
    return app.add_option_function<std::string>(flag, read, help)->type_name("FILE");
  };
  app.add_flag("--tls", credentials.tls, "Use TLS, as each --tls- flag implies");
  add_file("--tls-ca", credentials.roots,
           "Who signed the server's certificate, if not a public CA");
  CLI::Option* certificate = add_file("--tls-cert", credentials.certificate, "The client's own");
  certificate->needs(add_file("--tls-key", credentials.key, "Its key")->needs(certificate));
  app.add_option("--tls-server-name", credentials.server_name, "If it is not the address's host")
      ->type_name("NAME");
  if (const char* token = secure_getenv("FUSELINE_TOKEN")) credentials.token = token;
  add_file("--token-file", credentials.token, "Holds a bearer token, as FUSELINE_TOKEN may");
}

void AddBenchFlags(CLI::App& bench, ClientOptions& client, RequestArguments& request,
                   BenchArguments& arguments) {
  AddLoadFlags(bench, arguments);
  AddCallFlags(bench, client, request, arguments);
  AddVerdictFlags(bench, arguments);
  bench.option_defaults()->group("Reports (- is standard output)");
  bench.add_option("--json", arguments.json_file, "Every figure")->type_name("FILE");
  bench.add_option("--csv", arguments.csv_file, "A row for each run")->type_name("FILE");
  bench.add_option("--html", arguments.html_file, "A page with plots")->type_name("FILE");

  bench.callback([&] {
    if (arguments.shared_memory && !arguments.open_inference && bench.count("--protocol") > 0) {
      throw CLI::ValidationError("--shared-memory", "needs --protocol open-inference");
    }
    arguments.open_inference |= arguments.shared_memory;
    if (arguments.open_inference && !request.settings.empty()) {
      throw CLI::ValidationError("--set", "is for operators, and open-inference has only models");
    }
    if (arguments.search && std::max(arguments.rates.size(), arguments.concurrencies.size()) > 1) {
      throw CLI::ValidationError("--search", "starts from one level, not from a sweep");
    }
    if ((arguments.search || !arguments.rates.empty()) &&
        arguments.load.duration == absl::ZeroDuration()) {
      throw CLI::ValidationError("--duration", "an open loop needs some time");
    }
  });
}

}  // namespace fuseline
