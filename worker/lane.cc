#include "worker/lane.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/time/clock.h"

namespace fuseline {
namespace {

// With room to spare, so that slowly growing batches do not allocate each time.
int64_t Roomy(int64_t bytes) {
  constexpr int64_t kLeast = 1 << 20;
  constexpr int64_t kMostSpare = 1 << 27;
  return std::max(kLeast, bytes + std::min(bytes / 2, kMostSpare));
}

}  // namespace

PlanKey PlanKeyOf(const Batch& batch) {
  PlanKey key = {batch[0].graph->id, batch[0].inputs};
  if (!batch[0].rows_independent) return key;
  int64_t rows = 0;
  for (const Job& job : batch) rows += job.inputs[0].shape[0];
  for (TensorType& input : key.second) input.shape[0] = rows;
  return key;
}

void FailBatch(Batch batch, const absl::Status& status) {
  for (Job& job : batch) job.done(status);
}

Lane::Staging::Staging(const Device& device, const cl::CommandQueue& queue, int64_t bytes)
    : queue_(queue),
      bytes_(bytes),
      buffer_(device.context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes),
      data_(queue.enqueueMapBuffer(buffer_, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, bytes)) {}

int Lane::Stack() const { return batch_[0].rows_independent ? 1 : static_cast<int>(batch_.size()); }

int64_t Lane::InputBytes() const {
  int64_t bytes = 0;
  for (const Region& input : plan_->plan().inputs) bytes = std::max(bytes, input.end());
  return bytes;
}

void Lane::Reserve() {
  const Plan& plan = plan_->plan();
  if (const int64_t bytes = plan.arena_bytes * Stack(); !arena_ || arena_->bytes() < bytes) {
    arena_.reset();
    arena_ = std::make_unique<DeviceBuffer>(device_, Roomy(bytes));
  }
  int64_t bytes = InputBytes() * Stack();
  for (const Region& output : plan.outputs) bytes += output.bytes * Stack();
  if (!staging_ || staging_->bytes() < bytes) {
    staging_.reset();
    staging_ = std::make_unique<Staging>(device_, queue_, Roomy(bytes));
  }
}

void Lane::Upload() {
  const Plan& plan = plan_->plan();
  const size_t bytes = InputBytes();
  if (bytes == 0) return;
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    char* to = staging_->data() + plan.inputs[i].offset;
    for (const Job& job : batch_) {
      std::ranges::copy(job.data[i], to);
      to += job.rows_independent ? job.data[i].size() : bytes;
    }
  }
  if (const size_t stack = Stack(); stack > 1) {
    queue_.enqueueWriteBufferRect(arena_->handle(), CL_FALSE, {0, 0, 0}, {0, 0, 0},
                                  {bytes, stack, 1}, plan.arena_bytes, 0, bytes, 0,
                                  staging_->data());
  } else {
    queue_.enqueueWriteBuffer(arena_->handle(), CL_FALSE, 0, bytes, staging_->data());
  }
}

void Lane::Download() {
  const Plan& plan = plan_->plan();
  const size_t stack = Stack();
  char* to = staging_->data() + InputBytes() * stack;
  done_ = {};
  for (const Region& output : plan.outputs) {
    const size_t offset = output.offset;
    const size_t bytes = output.bytes;
    if (bytes == 0) continue;
    if (stack > 1) {
      queue_.enqueueReadBufferRect(arena_->handle(), CL_FALSE, {offset, 0, 0}, {0, 0, 0},
                                   {bytes, stack, 1}, plan.arena_bytes, 0, bytes, 0, to, nullptr,
                                   &done_);
    } else {
      queue_.enqueueReadBuffer(arena_->handle(), CL_FALSE, offset, bytes, to, nullptr, &done_);
    }
    to += bytes * stack;
  }
  if (done_() == nullptr) queue_.enqueueMarkerWithWaitList(nullptr, &done_);
}

void Lane::Start(Batch batch, std::shared_ptr<LoadedPlan> plan) {
  batch_ = std::move(batch);
  plan_ = std::move(plan);
  started_ = absl::Now();
  const absl::Status status = Guarded([&] {
    Reserve();
    Upload();
    plan_->Enqueue(queue_, arena_->handle(), Stack());
    Download();
    queue_.flush();
    return absl::OkStatus();
  });
  if (status.ok()) return;
  clFinish(queue_());  // What was queued must not touch the buffers later.
  arena_.reset();      // A driver may hand out a buffer that it then cannot back.
  plan_.reset();
  FailBatch(std::exchange(batch_, {}), status);
}

bool Lane::IsDone() const {
  cl_int state = CL_COMPLETE;  // A query that fails counts as done, and Finish reports it.
  clGetEventInfo(done_(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, nullptr);
  return state <= CL_COMPLETE;
}

void Lane::Finish() {
  const absl::Status status = Guarded([&] {
    done_.wait();
    return absl::OkStatus();
  });
  const int64_t stack = Stack();
  const char* from = staging_->data() + InputBytes() * stack;
  const std::shared_ptr<LoadedPlan> plan = std::move(plan_);
  Batch batch = std::exchange(batch_, {});
  if (!status.ok()) {
    FailBatch(std::move(batch), status);
    return;
  }

  // Each view steps over the previous job's part of its output.
  std::vector<std::string_view> outputs;
  for (const Region& output : plan->plan().outputs) {
    outputs.emplace_back(from, 0);
    from += output.bytes * stack;
  }
  Outcome outcome = {.outputs = outputs,
                     .device = device_.info.index,
                     .batch_size = static_cast<int>(batch.size()),
                     .kernels = static_cast<int>(plan->plan().launches.size()),
                     .started = started_,
                     .device_time = absl::Now() - started_};
  for (Job& job : batch) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = {outputs[i].data() + outputs[i].size(),
                    static_cast<size_t>(job.outputs[i].bytes())};
    }
    job.done(outcome);
    ++outcome.place_in_batch;
  }
}

}  // namespace fuseline
