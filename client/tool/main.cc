// The `fuseline` tool: its command line and its exit status.

#include <cstdio>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/log/initialize.h"
#include "absl/strings/str_format.h"
#include "client/tool/bench.h"
#include "client/tool/commands.h"
#include "client/tool/flags.h"
#include "client/tool/operation.h"
#include "client/tool/target.h"
#include "files/flags.h"
#include "graph/failure.h"
#include "proto/transport.h"

namespace fuseline {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

CLI::App* AddRequestCommand(CLI::App& app, const std::string& name, const std::string& help,
                            const std::string& input_help, RequestArguments& arguments) {
  CLI::App* command = app.add_subcommand(name, help);
  command
      ->add_option("target", arguments.target,
                   "A model, a graph file, or one of: " + OperatorNames())
      ->type_name("")
      ->required();
  command
      ->add_option("inputs", arguments.inputs,
                   input_help + ", in order; for a model or a graph, NAME= may come before each")
      ->type_name("");
  command->add_option("--set", arguments.settings, "An attribute of the operator; repeatable")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  CLI::Option* fixed_point =
      command
          ->add_option("--fixed-point", arguments.fraction_bits,
                       "Read int8 and int16 as QS8 and QS16, with this many fraction bits")
          ->type_name("BITS");
  command
      ->add_option("--quantized", arguments.quantization,
                   "Read uint8 and int8 as QASYMM8 and QASYMM8_SIGNED")
      ->type_name("SCALE,ZERO_POINT")
      ->excludes(fixed_point);
  return command;
}

void AddOutputFiles(CLI::App& command, std::vector<std::string>& files) {
  command.add_option("-o,--output", files, "Where to write an output; one for each, in order")
      ->type_name("OUT.npy")
      ->allow_extra_args(false)
      ->required();
}

int Report(const absl::Status& status) {
  if (status.ok()) return 0;
  const std::optional<Failure> failure = GetFailure(status);
  const std::string reason = failure ? absl::StrCat(" [", failure->reason, "]") : "";
  std::fflush(stdout);
  absl::FPrintF(stderr, "fuseline: %s: %s%s\n", absl::StatusCodeToString(status.code()),
                status.message(), reason);
  return kFailed;
}

int Main(int argc, char** argv) {
  CLI::App app("Runs models, graphs and tensor operations on a Fuseline server.", "fuseline");
  app.set_version_flag("--version", "fuseline " FUSELINE_VERSION);
  app.require_subcommand(1)->fallthrough();

  std::string server = "127.0.0.1:8001";
  ClientOptions client_options;
  app.add_option("--server", server, "The server, or unix:PATH")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  AddSeconds(app, "--timeout", client_options.timeout, "Give up on a call after this long");
  AddCredentialFlags(app, client_options.credentials);

  RequestArguments arguments;
  const std::string files = ".npy files";
  const std::string descriptions = files + " or descriptions such as f16:32x56x56x64";

  std::vector<std::string> output_files;
  CLI::App* run = AddRequestCommand(app, "run", "Run an operator or a graph", files, arguments);
  AddOutputFiles(*run, output_files);

  CLI::App* infer = app.add_subcommand("infer", "Run one of the server's models");
  const auto set_model = [&](const std::string& name) {
    arguments.target = absl::StrCat(kModelPrefix, name);
  };
  infer->add_option_function<std::string>("model", set_model, "Its name")
      ->type_name("")
      ->required();
  infer->add_option("inputs", arguments.inputs, files + ", in order or each after NAME=")
      ->type_name("");
  AddOutputFiles(*infer, output_files);

  const CLI::App* validate = AddRequestCommand(
      app, "validate", "Check a request and print its outputs' types", descriptions, arguments);
  const CLI::App* explain = AddRequestCommand(
      app, "explain", "Show which nodes become which kernels", descriptions, arguments);

  BenchArguments load;
  CLI::App* bench = AddRequestCommand(app, "bench", "Measure throughput and latency under load",
                                      descriptions, arguments);
  AddBenchFlags(*bench, client_options, arguments, load);

  const CLI::App* models = app.add_subcommand("models", "List the server's models");
  app.add_subcommand("devices", "List the server's devices");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }

  if (bench->parsed()) {
    client_options.attempts = load.attempts;
    return Report(BenchCommand(server, client_options, arguments, load));
  }
  Client client(server, client_options);
  if (run->parsed() || infer->parsed()) return Report(RunCommand(client, arguments, output_files));
  if (validate->parsed()) return Report(ValidateCommand(client, arguments));
  if (explain->parsed()) return Report(ExplainCommand(client, arguments));
  if (models->parsed()) return Report(ModelsCommand(client));
  return Report(DevicesCommand(client));
}

}  // namespace
}  // namespace fuseline

// NOLINTNEXTLINE(bugprone-exception-escape): CLI11 throws on a misdeclared option.
int main(int argc, char** argv) {
  fuseline::TuneProcess();
  absl::InitializeLog();
  fuseline::KeepGrpcUntilExit();
  return fuseline::Main(argc, argv);
}
