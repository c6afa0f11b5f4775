#include "client/load/fuseline_driver.h"

#include <utility>

#include "absl/status/status_macros.h"

namespace fuseline {
namespace {

absl::StatusOr<std::vector<RawTensor>> Outputs(const v1::ExecuteResponse& response) {
  std::vector<RawTensor> outputs;
  for (const v1::Tensor& output : response.outputs()) {
    ASSIGN_OR_RETURN(outputs.emplace_back(), ViewRaw(output));
  }
  return outputs;
}

class FuselineDriver final : public Driver {
 public:
  FuselineDriver(const std::string& server, const ClientOptions& options,
                 v1::ExecuteRequest request)
      : request_(std::move(request)),
        patient_client_(server, {.timeout = SetUpTimeout(options.timeout),
                                 .connections = 1,
                                 .stream = options.stream,
                                 .credentials = options.credentials}),
        client_(server, options) {}

  absl::StatusOr<std::vector<RawTensor>> Probe() override {
    if (request_.has_graph()) {
      ASSIGN_OR_RETURN(const std::string graph_id, patient_client_.RegisterGraph(request_.graph()));
      // This only lets it register the graph again, should the server restart.
      client_.RegisterGraph(request_.graph()).IgnoreError();
      request_.set_graph_id(graph_id);
    }
    ASSIGN_OR_RETURN(first_, patient_client_.Execute(request_));
    return Outputs(*first_);
  }

  absl::Status Prepare(const Checker* checker, int /*most_in_flight*/) override {
    checker_ = checker;
    first_.reset();
    return absl::OkStatus();
  }

  void Send(Callback done) override {
    client_.ExecuteAsync(request_, [this, done = std::move(done)](const auto& response) mutable {
      done(Judge(response));
    });
  }

 private:
  Answer Judge(const absl::StatusOr<v1::ExecuteResponse>& response) const {
    Answer answer{.status = response.status()};
    if (!response.ok()) return answer;
    if (const v1::ExecutionStats& stats = response->stats(); stats.batch_size() > 0) {
      answer.server = {.requests = 1,
                       .batches = 1.0 / stats.batch_size(),
                       .queue_time = absl::Seconds(stats.queue_seconds()),
                       .device_time = absl::Seconds(stats.device_seconds())};
    }
    if (checker_ != nullptr) {
      const auto outputs = Outputs(*response);
      answer.status = outputs.ok() ? checker_->Check(*outputs) : outputs.status();
      answer.wrong = !answer.status.ok();
    }
    return answer;
  }

  v1::ExecuteRequest request_;
  std::optional<v1::ExecuteResponse> first_;
  const Checker* checker_ = nullptr;
  Client patient_client_;
  Client client_;
};

}  // namespace

std::unique_ptr<Driver> NewFuselineDriver(const std::string& server, const ClientOptions& options,
                                          v1::ExecuteRequest request) {
  return std::make_unique<FuselineDriver>(server, options, std::move(request));
}

}  // namespace fuseline
