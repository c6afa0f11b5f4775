#include "client/tool/commands.h"

#include <set>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "files/file.h"
#include "files/npy.h"
#include "proto/tensor_codec.h"

namespace fuseline {
namespace {

absl::Status CheckOutputFiles(absl::Span<const std::string> outputs,
                              absl::Span<const std::string> files) {
  // A graph without outputs is the server's to refuse.
  if (!outputs.empty() && files.size() != outputs.size()) {
    return absl::InvalidArgumentError(absl::StrCat("expected one -o for each output (",
                                                   absl::StrJoin(outputs, ", "), "), but got ",
                                                   files.size()));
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

absl::Status PrintTypes(std::string_view prefix,
                        const google::protobuf::RepeatedPtrField<v1::Tensor>& tensors) {
  for (const v1::Tensor& tensor : tensors) {
    ASSIGN_OR_RETURN(const TensorType type, DecodeType(tensor));
    absl::PrintF("%s%s: %s\n", prefix, absl::Utf8SafeCEscape(tensor.name()), type.ToString());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunCommand(Client& client, const RequestArguments& arguments,
                        absl::Span<const std::string> output_files) {
  ASSIGN_OR_RETURN(const auto request, BuildRequest(client, arguments, Descriptions::kRefuse));
  RETURN_IF_ERROR(CheckOutputFiles(request.outputs, output_files));
  ASSIGN_OR_RETURN(const v1::ExecuteResponse response, client.Execute(request.message));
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
  ASSIGN_OR_RETURN(const auto request, BuildRequest(client, arguments, Descriptions::kLeaveEmpty));
  ASSIGN_OR_RETURN(const v1::ValidateResponse response, client.Validate(request.message));
  return PrintTypes("", response.outputs());
}

absl::Status ExplainCommand(Client& client, const RequestArguments& arguments) {
  ASSIGN_OR_RETURN(auto request, BuildRequest(client, arguments, Descriptions::kLeaveEmpty));
  RETURN_IF_ERROR(ReplaceGraphById(client, request.message));
  ASSIGN_OR_RETURN(const v1::ExplainResponse plan, client.Explain(request.message));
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

absl::Status ModelsCommand(Client& client) {
  ASSIGN_OR_RETURN(const v1::ListModelsResponse response, client.ListModels());
  for (const v1::Model& model : response.models()) {
    const std::string version = model.version().empty() ? "" : ", version " + model.version();
    absl::PrintF("%s: %s%s\n", model.name(), model.state(), version);
    RETURN_IF_ERROR(PrintTypes("  input  ", model.inputs()));
    RETURN_IF_ERROR(PrintTypes("  output ", model.outputs()));
    if (model.reason().empty()) continue;
    absl::PrintF("  %s%s\n", version.empty() ? "" : "not replaced: ", model.reason());
  }
  return absl::OkStatus();
}

}  // namespace fuseline
