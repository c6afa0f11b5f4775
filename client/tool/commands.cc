#include "client/tool/commands.h"

#include <set>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "files/file.h"
#include "client/load_report.h"
#include "files/npy.h"
#include "proto/tensor_codec.h"

namespace fuseline {
namespace {

absl::Status CheckOutputFiles(const v1::ExecuteRequest& request,
                              absl::Span<const std::string> files) {
  const auto& names = request.graph().outputs();
  const int outputs = request.has_graph() ? names.size() : 1;
  // A graph without outputs is the server's to refuse.
  if (outputs != 0 && std::cmp_not_equal(files.size(), outputs)) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected one -o for each output (",
                     request.has_graph() ? absl::StrJoin(names, ", ") : "an operator has one",
                     "), but got ", files.size()));
  }
  std::set<std::filesystem::path> seen;
  for (const std::filesystem::path file : files) {
    if (!seen.insert(file.lexically_normal()).second && file != "/dev/null") {
      return InFile(file, absl::InvalidArgumentError("is given to -o twice"));
    }
  }
  return absl::OkStatus();
}

// A registered graph's constants stay on the device, packed, and requests for it can be merged.
absl::Status ReplaceGraphById(Client& client, v1::ExecuteRequest& request) {
  if (!request.has_graph()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string graph_id, client.RegisterGraph(request.graph()));
  request.set_graph_id(graph_id);
  return absl::OkStatus();
}

}  // namespace

absl::Status RunCommand(Client& client, const RequestArguments& arguments,
                        absl::Span<const std::string> output_files) {
  ASSIGN_OR_RETURN(const auto request, BuildRequest(arguments, Descriptions::kRefuse));
  RETURN_IF_ERROR(CheckOutputFiles(request, output_files));
  ASSIGN_OR_RETURN(const v1::ExecuteResponse response, client.Execute(request));
  if (std::cmp_not_equal(response.outputs_size(), output_files.size())) {
    return absl::InternalError(absl::StrCat("the server sent ", response.outputs_size(),
                                            " outputs instead of ", output_files.size()));
  }

  std::vector<FileContents> files;
  std::string summary;
  for (int i = 0; i < response.outputs_size(); ++i) {
    const v1::Tensor& output = response.outputs(i);
    ASSIGN_OR_RETURN(const TensorType type, DecodeType(output));
    files.push_back({.path = output_files[i], .header = NpyHeader(type), .body = output.data()});
    absl::StrAppend(&summary, "wrote ", type.ToString(), " to ", output_files[i], "\n");
  }
  RETURN_IF_ERROR(WriteFiles(files));
  // Standard output may be one of the files.
  absl::FPrintF(stderr, "%s", summary);
  return absl::OkStatus();
}

absl::Status ValidateCommand(Client& client, const RequestArguments& arguments) {
  ASSIGN_OR_RETURN(const auto request, BuildRequest(arguments, Descriptions::kLeaveEmpty));
  ASSIGN_OR_RETURN(const v1::ValidateResponse response, client.Validate(request));
  for (const v1::Tensor& output : response.outputs()) {
    ASSIGN_OR_RETURN(const TensorType type, DecodeType(output));
    absl::PrintF("%s: %s\n", output.name(), type.ToString());
  }
  return absl::OkStatus();
}

absl::Status ExplainCommand(Client& client, const RequestArguments& arguments) {
  ASSIGN_OR_RETURN(auto request, BuildRequest(arguments, Descriptions::kLeaveEmpty));
  RETURN_IF_ERROR(ReplaceGraphById(client, request));
  ASSIGN_OR_RETURN(const v1::ExplainResponse plan, client.Explain(request));
  absl::PrintF("device:   %s\n", plan.device().name());
  absl::PrintF("batching: %s\n",
               plan.batching() == v1::ExplainResponse::MERGED ? "merged along axis 0" : "stacked");
  absl::PrintF("memory:   %d bytes\n", plan.arena_bytes());
  absl::PrintF("kernels:  %d\n", plan.kernels_size());
  for (const v1::ExplainResponse::Kernel& kernel : plan.kernels()) {
    const std::string detail = kernel.detail().empty() ? "" : " (" + kernel.detail() + ")";
    absl::PrintF("  %s%s: %s\n", kernel.name(), detail, absl::StrJoin(kernel.nodes(), ", "));
  }
  return absl::OkStatus();
}

absl::Status DevicesCommand(Client& client) {
  ASSIGN_OR_RETURN(const v1::ListDevicesResponse response, client.ListDevices());
  for (const v1::Device& device : response.devices()) {
    absl::PrintF("%d: %s\n   %s, %d compute units, %.1f GiB, %s main loop\n   %s\n", device.index(),
                 device.name(), device.kind(), device.compute_units(),
                 static_cast<double>(device.memory_bytes()) / (1 << 30), device.main_loop(),
                 device.driver());
  }
  return absl::OkStatus();
}

absl::Status BenchCommand(Client& client, const RequestArguments& arguments,
                          const LoadOptions& options) {
  ASSIGN_OR_RETURN(auto request, BuildRequest(arguments, Descriptions::kFillRandomly));
  RETURN_IF_ERROR(ReplaceGraphById(client, request));
  ASSIGN_OR_RETURN(const LoadResult result, RunLoad(client, request, options));
  absl::PrintF("%s", LoadReport(result));
  return result.status();
}

}  // namespace fuseline
