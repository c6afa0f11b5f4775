#include "server/flags.h"

#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "files/flags.h"

namespace fuseline {
namespace {

constexpr int64_t kMostBytes = int64_t{1} << 50;

template <typename Number>
void AddLimit(CLI::App& app, const std::string& flag, Number& limit, Bounds bounds,
              const std::string& help) {
  bounds.whole = std::is_integral_v<Number>;
  const auto set = [&limit](double number) { limit = static_cast<Number>(number); };
  AddNumber(app, flag, "N", bounds, set, help)->default_str(absl::StrCat(limit));
}

CLI::Option* AddBytes(CLI::App& app, const std::string& flag, int64_t& bytes, int64_t most,
                      const std::string& help) {
  return app.add_option(flag, bytes, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(CLI::Range(int64_t{1}, most).description(""))
      ->type_name("BYTES");
}

// Each choice is PRECISION or NAME=PRECISION.
void SetPrecisions(const std::vector<std::string>& choices, ModelOptions& models) {
  const std::map<std::string, Precision> precisions = {
      {"own", Precision::kOwn}, {"f16", Precision::kF16}, {"tf32", Precision::kTf32}};
  for (const std::string& choice : choices) {
    const size_t equals = choice.rfind('=');
    const bool named = equals != std::string::npos;
    const std::string word = named ? choice.substr(equals + 1) : choice;
    if (!precisions.contains(word)) {
      throw CLI::ValidationError("--precision", "the precisions are own, f16 and tf32");
    }
    (named ? models.precision_by_name[choice.substr(0, equals)] : models.precision) =
        precisions.at(word);
  }
}

void AddServingFlags(CLI::App& app, ServerOptions& options) {
  DeviceOptions& devices = options.engine.devices;
  ModelOptions& models = options.engine.models;
  SchedulerOptions& scheduler = options.engine.scheduler;
  app.add_option("--listen", options.listen, "Where to serve gRPC")
      ->type_name("HOST:PORT|unix:PATH,...");
  app.add_option("--metrics", options.metrics, "Where to serve /metrics, /livez and /readyz")
      ->type_name("HOST:PORT");
  CLI::Option* folder =
      app.add_option("--models", models.folder, "The folder of models to serve")->type_name("DIR");
  app.add_option_function<std::vector<std::string>>(
         "--precision", [&](const auto& choices) { SetPrecisions(choices, models); },
         "What ONNX models compute in: all, or the one that is named; repeatable")
      ->type_name("[NAME=]own|f16|tf32")
      ->delimiter(',')
      ->take_all()
      ->needs(folder);
  app.add_option("--devices", devices.devices, "auto is every GPU, or else the CPU")
      ->type_name("auto|gpu|cpu|0,1,...");
  app.add_flag("--shared-memory", options.shared_memory,
               "Let local clients pass tensors in system shared memory");
  AddLimit(app, "--max-batch", scheduler.max_batch_jobs, {1, 4096},
           "The most requests in a batch; 1 turns batching off");
  AddSeconds(app, "--max-batch-time", scheduler.max_batch_time,
             "How long a batch of several requests should take at most");
  app.add_option("--kernel-cache", devices.kernel_cache, "Where compiled kernels are kept")
      ->type_name("DIR");
  app.add_option_function<std::string>(
         "--main-loop", [&](const std::string& name) { devices.main_loop = MainLoopNamed(name); },
         "Kernels to run instead of each device's best")
      ->check(CLI::IsMember(kMainLoopNames));
}

void AddAccessFlags(CLI::App& app, AccessOptions& access) {
  app.option_defaults()->group("Access");
  const auto add_file = [&](const char* flag, std::filesystem::path& path, const char* help) {
    // A variable that was not set must not turn a guard off.
    const auto named = [](const std::string& name) { return name.empty() ? "it is empty" : ""; };
    return app.add_option(flag, path, help)->type_name("FILE")->check(named)->default_str("");
  };
  CLI::Option* certificate = add_file("--tls-cert", access.tls_certificate, "The server's chain");
  certificate->needs(add_file("--tls-key", access.tls_key, "Its key")->needs(certificate));
  add_file("--tls-client-ca", access.tls_client_ca, "Require client certificates signed by these")
      ->needs(certificate);
  add_file("--tokens", access.tokens, "Require a bearer token: each line is TOKEN or TOKEN admin");
  app.add_flag("--allow-unauthenticated", access.allow_unauthenticated,
               "Listen beyond loopback without tokens or client certificates");
}

void AddLimitFlags(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Limits");
  EngineOptions& engine = options.engine;
  RequestLimits& request = engine.limits;
  const Bounds count = {1, 1 << 24};
  AddBytes(app, "--max-message-bytes", request.message_bytes, kMaxMessageBytes,
           "A call's inputs, and its outputs; sizes take units, as in 64MiB");
  AddLimit(app, "--max-rank", request.rank, {0, kMaxRank}, "Axes of a tensor");
  AddLimit(app, "--max-nodes", request.values, {1, kMaxValues},
           "Inputs, constants and nodes of a graph");
  AddBytes(app, "--max-tensor-bytes", request.value_bytes, kMostBytes,
           "Any input, intermediate value or output");
  AddLimit(app, "--max-work", request.work, {1, 1e30}, "Estimated operations of a request");
  AddLimit(app, "--max-queued-requests", engine.scheduler.max_jobs, count,
           "Requests accepted and not yet answered");
  AddBytes(app, "--max-queued-bytes", engine.scheduler.max_bytes, kMostBytes,
           "Their inputs and outputs");
  AddBytes(app, "--max-device-memory", engine.devices.max_memory_bytes, kMostBytes,
           "On each device; by default 15/16 of a GPU's, or half of the host's")
      ->default_str("");
  AddLimit(app, "--max-graphs", engine.registry.max_graphs, count, "Registered graphs");
  AddBytes(app, "--max-graph-bytes", engine.registry.max_bytes, kMostBytes, "All of them together");
  AddLimit(app, "--max-compiles", engine.devices.max_cold_plans, count,
           "New graphs or shapes that wait for a compiler");
  AddLimit(app, "--compilers", engine.devices.compilers, {0, 256},
           "Processes that compile for each device; with 0 the server itself does");
  AddLimit(app, "--max-streams", options.responder.max_streams, count, "Open streams");
  AddLimit(app, "--max-connections", options.max_connections, count, "On each address");
  AddLimit(app, "--max-calls-per-connection", options.max_calls_per_connection, count, "At once");
  AddSeconds(app, "--max-connection-age", options.max_connection_age,
             "After this, a client is asked to connect anew", /*least=*/0.1);
}

void AddOperationFlags(CLI::App& app, Settings& settings) {
  app.option_defaults()->group("Operation");
  DeviceOptions& devices = settings.server.engine.devices;
  ResponderOptions& responder = settings.server.responder;
  AddSeconds(app, "--device-timeout", devices.timeout,
             "A device hangs once it is this much later than its work could make it",
             /*least=*/0.1);
  AddSeconds(app, "--compile-timeout", devices.compile_timeout, "For each program", /*least=*/0.1);
  AddSeconds(app, "--shutdown-grace", settings.shutdown_grace,
             "How long it goes on serving, unready, after SIGTERM");
  AddSeconds(app, "--shutdown-timeout", settings.shutdown_timeout,
             "How long it then waits for the calls that it took");
  AddChoice(app, "--log-format", responder.log_format,
            {{"text", LogFormat::kText}, {"json", LogFormat::kJson}}, "Of the log's lines");
  using enum absl::LogSeverityAtLeast;
  AddChoice(app, "--log-level", settings.log_level,
            {{"info", kInfo}, {"warning", kWarning}, {"error", kError}},
            "The least that is logged");
  using enum LoggedRequests;
  AddChoice(app, "--log-requests", responder.logged_requests,
            {{"failed", kFailed}, {"none", kNone}, {"all", kAll}}, "Which calls get a line");
}

// As some editors save it, with a byte-order mark.
struct Toml : CLI::ConfigTOML {
  std::vector<CLI::ConfigItem> from_config(std::istream& file) const override {
    if (file.peek() == 0xEF) file.ignore(3);
    return CLI::ConfigTOML::from_config(file);
  }
};

// The environment's flags and then the command line's, last first, as CLI11 takes them. Its own
// reading of the environment yields to the config file, and passes over a bad value in silence.
std::vector<std::string> Arguments(CLI::App& app, int argc, char** argv) {
  std::vector<std::string> words(std::reverse_iterator(argv + argc),
                                 std::reverse_iterator(argv + 1));
  for (const CLI::Option* option : app.get_options()) {
    if (option == app.get_help_ptr() || option == app.get_version_ptr()) continue;
    const std::string& name = option->get_single_name();
    const std::string variable =
        "FUSELINE_" + absl::AsciiStrToUpper(absl::StrReplaceAll(name, {{"-", "_"}}));
    const char* value = secure_getenv(variable.c_str());
    if (value == nullptr) continue;
    if (option->get_expected_max() == 0 || *value != '\0') {
      words.push_back(absl::StrCat("--", name, "=", *value == '\0' ? "false" : value));
    } else {
      words.insert(words.end(), {"", "--" + name});
    }
  }
  return words;
}

}  // namespace

std::variant<Settings, int> ParseSettings(int argc, char** argv) {
  Settings settings;
  CLI::App app("Runs models, graphs and tensor operations on OpenCL devices, over gRPC.",
               "fuseline-server");
  app.footer("Each flag is also a variable: --max-batch is FUSELINE_MAX_BATCH.");
  app.set_version_flag("--version", FUSELINE_VERSION);
  app.set_config("--config", "", "A TOML file of flags, such as: max-batch = 64")
      ->type_name("FILE")
      ->take_last();
  app.config_formatter(std::make_shared<Toml>());
  app.allow_config_extras(CLI::config_extras_mode::error);
  app.option_defaults()->always_capture_default()->take_last();
  AddServingFlags(app, settings.server);
  AddAccessFlags(app, settings.server.access);
  AddLimitFlags(app, settings.server);
  AddOperationFlags(app, settings);
  try {
    app.parse(Arguments(app, argc, argv));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  settings.server.responder.max_slow_calls = settings.server.engine.devices.max_cold_plans;
  return settings;
}

}  // namespace fuseline
