#include "server/oip/describe.h"

#include "server/oip/tensors.h"

namespace fuseline::oip {
namespace {

template <typename Message>
void Configure(const Port& port, Message* message) {
  message->set_name(port.name);
  message->set_data_type(ConfigType(port.type.element.dtype));
  message->mutable_dims()->Assign(port.type.shape.begin(), port.type.shape.end());
}

void Set(int64_t count, absl::Duration time, inference::StatisticDuration* statistic) {
  statistic->set_count(count);
  statistic->set_ns(absl::ToInt64Nanoseconds(time));
}

}  // namespace

void Describe(const ServedModel& served, inference::ModelMetadataResponse* metadata) {
  metadata->set_name(served.name);
  metadata->add_versions(served.version);
  metadata->set_platform(served.platform);
  for (const auto& [name, type] : served.model->inputs()) {
    Describe(name, type, metadata->add_inputs());
  }
  for (const auto& [name, type] : served.model->outputs()) {
    Describe(name, type, metadata->add_outputs());
  }
}

void Describe(const ServedModel& served, inference::ModelConfig* config) {
  config->set_name(served.name);
  config->set_platform(served.platform);
  config->set_backend("fuseline");
  for (const Port& port : served.model->inputs()) Configure(port, config->add_input());
  for (const Port& port : served.model->outputs()) Configure(port, config->add_output());
}

void Describe(const ServedModel& served, inference::ModelStatistics* statistics) {
  const ModelStatistics::Totals totals = served.statistics.totals();
  statistics->set_name(served.name);
  statistics->set_version(served.version);
  statistics->set_last_inference(absl::ToUnixMillis(totals.last_request));
  statistics->set_inference_count(totals.successes);
  statistics->set_execution_count(totals.batches);
  inference::InferStatistics* stages = statistics->mutable_inference_stats();
  Set(totals.successes, totals.success_time, stages->mutable_success());
  Set(totals.failures, totals.failure_time, stages->mutable_fail());
  Set(totals.successes, totals.queue_time, stages->mutable_queue());
  // A batch's transfers are queued with its kernels, and timed with them.
  Set(totals.successes, absl::ZeroDuration(), stages->mutable_compute_input());
  Set(totals.successes, totals.device_time, stages->mutable_compute_infer());
  Set(totals.successes, absl::ZeroDuration(), stages->mutable_compute_output());
}

void Describe(const ModelState& state, inference::RepositoryIndexResponse::ModelIndex* index) {
  index->set_name(state.name);
  if (state.served != nullptr) index->set_version(state.served->version);
  index->set_state(state.word());
  index->set_reason(state.reason);
}

}  // namespace fuseline::oip
