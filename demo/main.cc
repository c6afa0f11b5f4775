// fuseline-demo [FOLDER]: starts a server, classifies the handwritten digits in FOLDER (demo/digits
// by default) with one request for each image, and then measures the server under load.

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/log/initialize.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/blocking_counter.h"
#include "client/load/fuseline_driver.h"
#include "client/load/load.h"
#include "client/load/text_report.h"
#include "files/graph_file.h"
#include "files/npy.h"
#include "fuseline/client.h"
#include "fuseline/tensor.h"
#include "tests/support/server_process.h"

namespace fuseline {
namespace {

constexpr int kLeastAccuracyPercent = 95;
constexpr LoadOptions kLoad = {.concurrency = 64, .duration = absl::Seconds(3)};

std::vector<v1::ExecuteRequest> RequestForEachImage(const std::string& graph_id,
                                                    const v1::Tensor& images) {
  std::vector<v1::ExecuteRequest> requests(images.shape(0));
  const size_t image_bytes = images.data().size() / requests.size();
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i].set_graph_id(graph_id);
    v1::Tensor& image = *requests[i].add_inputs();
    image.set_dtype(images.dtype());
    *image.mutable_shape() = images.shape();
    image.set_shape(0, 1);
    image.set_data(images.data().substr(i * image_bytes, image_bytes));
  }
  return requests;
}

std::vector<absl::StatusOr<v1::ExecuteResponse>> ExecuteAtOnce(
    Client& client, const std::vector<v1::ExecuteRequest>& requests) {
  std::vector<absl::StatusOr<v1::ExecuteResponse>> responses(requests.size());
  absl::BlockingCounter pending(static_cast<int>(requests.size()));
  for (size_t i = 0; i < requests.size(); ++i) {
    client.ExecuteAsync(requests[i], [&, i](auto response) {
      responses[i] = std::move(response);
      pending.DecrementCount();
    });
  }
  pending.Wait();
  return responses;
}

absl::Status Classify(Client& client, const std::vector<v1::ExecuteRequest>& requests,
                      const v1::Tensor& labels) {
  const auto responses = ExecuteAtOnce(client, requests);
  int correct = 0;
  for (size_t i = 0; i < responses.size(); ++i) {
    RETURN_IF_ERROR(responses[i].status());
    ASSIGN_OR_RETURN(const auto logits, ElementsOf<float>(responses[i]->outputs(0)));
    if (std::ranges::max_element(logits) - logits.begin() == labels.data()[i]) ++correct;
  }
  const double percent = 100.0 * correct / responses.size();
  absl::PrintF("accuracy:        %.1f%% (%d of %d held-out images)\n", percent, correct,
               responses.size());
  absl::PrintF("kernels:         %d per request\n", responses[0]->stats().kernels());
  if (percent >= kLeastAccuracyPercent) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("the accuracy is under ", kLeastAccuracyPercent, "%"));
}

absl::Status RunDemo(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const v1::Graph graph, ReadGraphFile(folder / "graph.json"));
  ASSIGN_OR_RETURN(const v1::Tensor images, ReadNpy(folder / "images.npy"));
  ASSIGN_OR_RETURN(const v1::Tensor labels, ReadNpy(folder / "labels.npy"));
  if (labels.data().empty() || images.shape().empty() ||
      images.shape(0) != std::ssize(labels.data())) {
    return absl::InvalidArgumentError("labels.npy must hold one uint8 for each image");
  }

  ASSIGN_OR_RETURN(const auto server, test::ServerProcess::Start());
  Client& client = server->client();
  ASSIGN_OR_RETURN(const v1::ListDevicesResponse devices, client.ListDevices());
  absl::PrintF("\nClassifying handwritten digits, with one request for each\n\n");
  for (const v1::Device& device : devices.devices()) {
    absl::PrintF("device:          %s (%s)\n", device.name(), device.kind());
  }

  ASSIGN_OR_RETURN(const std::string graph_id, client.RegisterGraph(graph));
  const std::vector<v1::ExecuteRequest> requests = RequestForEachImage(graph_id, images);
  RETURN_IF_ERROR(Classify(client, requests, labels));

  absl::PrintF("\nLoad test: %d single-image requests in flight for %v\n\n", kLoad.concurrency,
               kLoad.duration);
  const auto driver = NewFuselineDriver(server->address(), {}, requests[0]);
  RETURN_IF_ERROR(driver->Probe().status());
  RETURN_IF_ERROR(driver->Prepare(/*checker=*/nullptr, kLoad.concurrency));
  const LoadResult load = RunLoad(*driver, kLoad);
  absl::PrintF("%s\n", LoadReport(load));
  return load.failed() == 0 ? absl::OkStatus() : absl::UnknownError("some requests failed");
}

}  // namespace
}  // namespace fuseline

int main(int argc, char** argv) {
  absl::InitializeLog();
  const absl::Status status =
      fuseline::RunDemo(argc > 1 ? argv[1] : fuseline::test::SourceDir() / "demo" / "digits");
  if (!status.ok()) absl::FPrintF(stderr, "fuseline-demo: %s\n", status.message());
  return status.ok() ? 0 : 1;
}
