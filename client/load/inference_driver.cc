#include "client/load/inference_driver.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status_macros.h"
#include "absl/synchronization/mutex.h"
#include "client/load/inference_request.h"
#include "client/load/shared_region.h"

namespace fuseline {
namespace {

using inference::ModelInferRequest;
using inference::ModelInferResponse;

// No two tensors in shared memory have a cache line in common.
int64_t Padded(const std::string& data) { return RoundUp(std::ssize(data) + 1, 64); }

int64_t Padded(const google::protobuf::RepeatedPtrField<std::string>& contents) {
  int64_t bytes = 0;
  for (const std::string& data : contents) bytes += Padded(data);
  return bytes;
}

// Puts `tensor`, which is as large as `data`, at `offset` in `region`, and advances `offset`.
template <typename Tensor>
absl::Span<char> Place(Tensor& tensor, const std::string& data, const SharedRegion& region,
                       int64_t& offset) {
  auto& parameters = *tensor.mutable_parameters();
  parameters["shared_memory_region"].set_string_param(region.name());
  parameters["shared_memory_offset"].set_int64_param(offset);
  parameters["shared_memory_byte_size"].set_int64_param(std::ssize(data));
  return {region.data() + std::exchange(offset, offset + Padded(data)), data.size()};
}

class InferenceDriver final : public Driver {
 public:
  InferenceDriver(std::unique_ptr<InferenceChannels> channels, ModelInferRequest request,
                  const InferenceOptions& options)
      : channels_(std::move(channels)), options_(options), request_(std::move(request)) {}

  absl::StatusOr<std::vector<RawTensor>> Probe() override {
    ASSIGN_OR_RETURN(first_, InferAndWait());
    return ViewOutputs(first_);
  }

  absl::Status Prepare(const Checker* checker, int most_in_flight) override {
    checker_ = checker;
    if ((checker != nullptr || options_.shared_memory) &&
        first_.raw_output_contents_size() != first_.outputs_size()) {
      return absl::UnimplementedError(
          "checking and shared memory need raw_output_contents, which the server does not send");
    }
    if (options_.shared_memory) {
      // Outputs that nobody reads may as well overwrite each other.
      RETURN_IF_ERROR(MoveToSharedMemory(checker != nullptr ? most_in_flight : 1));
      RETURN_IF_ERROR(InferAndWait().status());
    } else {
      ASSIGN_OR_RETURN(lanes_.emplace_back().request, SerializeOnce(request_));
    }
    request_.mutable_raw_input_contents()->DeleteSubrange(0, request_.raw_input_contents_size());
    first_ = ModelInferResponse();
    return absl::OkStatus();
  }

  void Send(Callback done) override {
    Lane& lane = TakeLane();
    channels_->Infer(
        lane.request, options_.timeout,
        [this, &lane, done = std::move(done)](absl::Status status, auto& reply) mutable {
          Answer answer{.status = std::move(status)};
          if (answer.status.ok() && checker_ != nullptr) {
            answer.status = Check(reply, lane);
            answer.wrong = !answer.status.ok();
          }
          Release(lane);
          done(answer);
        });
  }

  std::optional<ServerTotals> ReadTotals() override {
    inference::ModelStatisticsRequest request;
    request.set_name(request_.model_name());
    const auto response = channels_->Call<inference::ModelStatisticsResponse>(
        "ModelStatistics", request, absl::Seconds(10));
    if (!response.ok()) return std::nullopt;
    ServerTotals totals;
    for (const inference::ModelStatistics& version : response->model_stats()) {
      const inference::InferStatistics& stats = version.inference_stats();
      totals.requests += stats.success().count();
      totals.batches += version.execution_count();
      totals.queue_time += absl::Nanoseconds(stats.queue().ns());
      totals.device_time += absl::Nanoseconds(
          stats.compute_input().ns() + stats.compute_infer().ns() + stats.compute_output().ns());
    }
    return totals;
  }

 private:
  // A request, and where in shared memory it has its outputs written, if it does.
  struct Lane {
    grpc::ByteBuffer request;
    std::vector<absl::Span<char>> outputs;
  };

  absl::StatusOr<ModelInferResponse> InferAndWait() {
    return channels_->Call<ModelInferResponse>("ModelInfer", request_,
                                               SetUpTimeout(options_.timeout));
  }

  absl::Status MoveToSharedMemory(int lanes) {
    const auto& outputs = first_.raw_output_contents();
    ASSIGN_OR_RETURN(
        region_, SharedRegion::Create(
                     *channels_, Padded(request_.raw_input_contents()) + lanes * Padded(outputs),
                     SetUpTimeout(options_.timeout)));
    int64_t offset = 0;
    for (int i = 0; i < request_.inputs_size(); ++i) {
      const std::string& data = request_.raw_input_contents(i);
      std::ranges::copy(data, Place(*request_.mutable_inputs(i), data, *region_, offset).begin());
    }
    request_.mutable_raw_input_contents()->DeleteSubrange(0, request_.inputs_size());
    for (const auto& output : first_.outputs()) request_.add_outputs()->set_name(output.name());

    lanes_.resize(lanes);
    const absl::MutexLock lock(mutex_);
    for (Lane& lane : lanes_) {
      for (int i = 0; i < outputs.size(); ++i) {
        lane.outputs.push_back(Place(*request_.mutable_outputs(i), outputs[i], *region_, offset));
      }
      ASSIGN_OR_RETURN(lane.request, SerializeOnce(request_));
      free_lanes_.push_back(&lane);
    }
    return absl::OkStatus();
  }

  bool lanes_are_private() const { return checker_ != nullptr && region_ != nullptr; }

  Lane& TakeLane() {
    if (!lanes_are_private()) return lanes_[0];
    Lane* lane = nullptr;
    {
      const absl::MutexLock lock(mutex_);
      lane = free_lanes_.back();
      free_lanes_.pop_back();
    }
    // Otherwise a server that wrote nothing would pass with the last call's outputs.
    for (const absl::Span<char> output : lane->outputs) std::ranges::fill(output, '\x7b');
    return *lane;
  }

  void Release(Lane& lane) {
    if (!lanes_are_private()) return;
    const absl::MutexLock lock(mutex_);
    free_lanes_.push_back(&lane);
  }

  absl::Status Check(grpc::ByteBuffer& reply, const Lane& lane) const {
    ModelInferResponse response;
    RETURN_IF_ERROR(ParseReply(reply, response));
    ASSIGN_OR_RETURN(std::vector<RawTensor> outputs, ViewOutputs(response));
    for (size_t i = 0; i < std::min(outputs.size(), lane.outputs.size()); ++i) {
      outputs[i].data = {lane.outputs[i].data(), lane.outputs[i].size()};
    }
    return checker_->Check(outputs);
  }

  const std::unique_ptr<InferenceChannels> channels_;
  const InferenceOptions options_;
  ModelInferRequest request_;
  ModelInferResponse first_;
  const Checker* checker_ = nullptr;
  std::unique_ptr<SharedRegion> region_;
  std::vector<Lane> lanes_;

  absl::Mutex mutex_;
  std::vector<Lane*> free_lanes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Driver> NewInferenceDriver(std::unique_ptr<InferenceChannels> channels,
                                           ModelInferRequest request,
                                           const InferenceOptions& options) {
  return std::make_unique<InferenceDriver>(std::move(channels), std::move(request), options);
}

}  // namespace fuseline
