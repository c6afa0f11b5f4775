#include "client/tool/bench_workload.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/load/fuseline_driver.h"
#include "client/load/inference_driver.h"
#include "client/load/inference_request.h"
#include "files/npy.h"
#include "proto/tensor_codec.h"

namespace fuseline {
namespace {

// By default, an open loop has no more than this in the inputs and outputs of its calls.
constexpr int64_t kBytesInFlight = int64_t{2} << 30;

absl::StatusOr<Workload> DescribeInputs(const v1::ExecuteRequest& request) {
  Workload workload;
  for (const v1::Tensor& input : request.inputs()) {
    ASSIGN_OR_RETURN(const TensorType type, DecodeType(input));
    workload.inputs.push_back(
        absl::StrCat(input.name(), input.name().empty() ? "" : "=", type.ToString()));
    workload.input_bytes += type.bytes();
  }
  return workload;
}

absl::StatusOr<Workload> ForFuseline(const std::string& server, const ClientOptions& options,
                                     const RequestArguments& request,
                                     const BenchArguments& arguments) {
  Client client(server, {.timeout = SetUpTimeout(options.timeout),
                         .connections = 1,
                         .credentials = options.credentials});
  ASSIGN_OR_RETURN(Request built, BuildRequest(client, request, Descriptions::kFillRandomly));
  built.message.set_priority(arguments.priority);
  ASSIGN_OR_RETURN(Workload workload, DescribeInputs(built.message));
  workload.driver = NewFuselineDriver(server, options, std::move(built.message));
  return workload;
}

absl::StatusOr<Workload> ForOpenInference(const std::string& server, const ClientOptions& options,
                                          const RequestArguments& request,
                                          const BenchArguments& arguments) {
  auto channels = std::make_unique<InferenceChannels>(server, options);
  inference::ModelMetadataRequest which;
  which.set_name(absl::StripPrefix(request.target, kModelPrefix));
  ASSIGN_OR_RETURN(const auto metadata, channels->Call<inference::ModelMetadataResponse>(
                                            "ModelMetadata", which, SetUpTimeout(options.timeout)));
  ASSIGN_OR_RETURN(v1::Model model, DeclareModel(metadata));
  model.set_name(which.name());
  ASSIGN_OR_RETURN(Request built,
                   BuildRequest(std::move(model), request, Descriptions::kFillRandomly));
  built.message.set_priority(arguments.priority);
  ASSIGN_OR_RETURN(Workload workload, DescribeInputs(built.message));
  ASSIGN_OR_RETURN(auto message, ToModelInfer(std::move(built.message), metadata));
  workload.driver =
      NewInferenceDriver(std::move(channels), std::move(message),
                         {.timeout = options.timeout, .shared_memory = arguments.shared_memory});
  return workload;
}

absl::StatusOr<std::unique_ptr<Checker>> NewChecker(absl::Span<const RawTensor> first,
                                                    const BenchArguments& arguments) {
  if (arguments.expected_files.empty()) {
    if (!arguments.check && !arguments.tolerance) return nullptr;
    return std::make_unique<Checker>(first, arguments.tolerance);
  }
  std::vector<v1::Tensor> files(arguments.expected_files.size());
  std::vector<RawTensor> expected(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    ASSIGN_OR_RETURN(files[i], ReadNpy(arguments.expected_files[i]));
    ASSIGN_OR_RETURN(expected[i], ViewRaw(files[i]));
  }
  auto checker = std::make_unique<Checker>(expected, arguments.tolerance);
  RETURN_IF_ERROR(checker->Check(first)).SetPrepend() << "the first answer is wrong: ";
  return checker;
}

}  // namespace

absl::StatusOr<Workload> PrepareWorkload(const std::string& server,
                                         const ClientOptions& client_options,
                                         const RequestArguments& request,
                                         const BenchArguments& arguments) {
  const auto create = arguments.open_inference ? ForOpenInference : ForFuseline;
  ASSIGN_OR_RETURN(Workload workload, create(server, client_options, request, arguments));
  ASSIGN_OR_RETURN(const std::vector<RawTensor> first, workload.driver->Probe());
  ASSIGN_OR_RETURN(workload.checker, NewChecker(first, arguments));

  int64_t bytes = 1 + workload.input_bytes;
  for (const RawTensor& output : first) bytes += std::ssize(output.data);
  workload.max_in_flight = arguments.max_in_flight.value_or(
      std::clamp<int64_t>(kBytesInFlight / bytes, 4, LoadOptions().max_in_flight));
  const bool open_loop = arguments.search || !arguments.rates.empty();
  const int callers = arguments.rates.empty() ? std::ranges::max(arguments.concurrencies) : 0;
  RETURN_IF_ERROR(workload.driver->Prepare(
      workload.checker.get(), std::max(callers, open_loop ? workload.max_in_flight : 0)));
  return workload;
}

}  // namespace fuseline
