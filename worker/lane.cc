#include "worker/lane.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"

namespace fuseline {
namespace {

// So that all small batches share their memory.
constexpr int64_t kLeastBytes = 1 << 20;

// With room to spare, so that slowly growing batches do not allocate each time.
int64_t Roomy(int64_t bytes) {
  constexpr int64_t kMostSpare = 1 << 27;
  return std::max(kLeastBytes, bytes + std::min(bytes / 2, kMostSpare));
}

}  // namespace

PlanKey PlanKeyOf(const Batch& batch) {
  PlanKey key = {batch[0].graph->id, batch[0].signature->inputs};
  if (!batch[0].signature->rows_independent) return key;
  int64_t rows = 0;
  for (const Job& job : batch) rows += job.signature->inputs[0].shape[0];
  for (TensorType& input : key.second) input.shape[0] = rows;
  return key;
}

void Lane::CopyInput(size_t input, Place to) const {
  for (const Job& job : batch_) {
    const absl::Cord& bytes = job.inputs[input];
    const size_t copied = absl::CopyCordToSpan(bytes, {to.first, bytes.size()});
    to.first += merged() ? static_cast<int64_t>(copied) : to.pitch;
  }
}

void Lane::RunInPlace() {
  const Plan& plan = plan_->plan();
  block_ = staging_.Borrow(std::max(kLeastBytes, plan.arena_bytes * stack()),
                           /*exactly=*/batch_[0].shortages > 0);
  const auto place = [&](const Region& region) {
    return Place{block_->data() + region.offset, plan.arena_bytes};
  };
  for (size_t i = 0; i < plan.inputs.size(); ++i) CopyInput(i, place(plan.inputs[i]));
  for (const Region& output : plan.outputs) outputs_.push_back(place(output));
  plan_->Enqueue(queue_, block_->buffer(), stack(), &launches_);
}

// Those that every job has as one large piece, which the device can fetch from where it lies.
std::vector<bool> Lane::FindStagedInputs() const {
  std::vector<bool> staged(batch_[0].inputs.size());
  for (size_t i = 0; i < staged.size(); ++i) {
    staged[i] = std::ranges::all_of(batch_, [&](const Job& job) {
      return std::ssize(job.inputs[i]) >= kLargeTensorBytes && job.inputs[i].TryFlat();
    });
  }
  return staged;
}

// Each run of the other inputs is gathered at `free`, as it lies in the arena, and goes as one.
char* Lane::Upload(const std::vector<bool>& staged, char* free) {
  const Plan& plan = plan_->plan();
  for (size_t i = 0; i < staged.size();) {
    size_t offset = plan.inputs[i].offset;
    if (staged[i]) {
      for (const Job& job : batch_) {
        const std::string_view bytes = *job.inputs[i].chunk_begin();
        queue_.enqueueWriteBuffer(arena_->handle(), CL_FALSE, offset, bytes.size(), bytes.data());
        offset += merged() ? bytes.size() : plan.arena_bytes;
      }
      ++i;
      continue;
    }
    const size_t end = std::find(staged.begin() + i, staged.end(), true) - staged.begin();
    const size_t bytes = plan.inputs[end - 1].end() - offset;
    for (; i < end; ++i) {
      CopyInput(i, {free + (plan.inputs[i].offset - offset), static_cast<int64_t>(bytes)});
    }
    if (const size_t rows = stack(); bytes > 0 && rows > 1) {
      queue_.enqueueWriteBufferRect(arena_->handle(), CL_FALSE, {offset, 0, 0}, {0, 0, 0},
                                    {bytes, rows, 1}, plan.arena_bytes, 0, bytes, 0, free);
    } else if (bytes > 0) {
      queue_.enqueueWriteBuffer(arena_->handle(), CL_FALSE, offset, bytes, free);
    }
    free += bytes * stack();
  }
  return free;
}

void Lane::Download(char* free) {
  const Plan& plan = plan_->plan();
  done_ = {};
  for (const Region& output : plan.outputs) {
    outputs_.push_back({free, output.bytes});
    const size_t offset = output.offset;
    const size_t bytes = output.bytes;
    if (const size_t rows = stack(); bytes > 0 && rows > 1) {
      queue_.enqueueReadBufferRect(arena_->handle(), CL_FALSE, {offset, 0, 0}, {0, 0, 0},
                                   {bytes, rows, 1}, plan.arena_bytes, 0, bytes, 0, free, nullptr,
                                   &done_);
    } else if (bytes > 0) {
      queue_.enqueueReadBuffer(arena_->handle(), CL_FALSE, offset, bytes, free, nullptr, &done_);
    }
    free += bytes * stack();
  }
  if (done_() == nullptr) queue_.enqueueMarkerWithWaitList(nullptr, &done_);
}

void Lane::RunWithTransfers() {
  const Plan& plan = plan_->plan();
  if (const int64_t bytes = plan.arena_bytes * stack(); !arena_ || arena_->bytes() < bytes) {
    arena_.reset();
    arena_ =
        std::make_unique<DeviceBuffer>(device_, batch_[0].shortages > 0 ? bytes : Roomy(bytes));
  }
  const std::vector<bool> staged = FindStagedInputs();
  int64_t bytes = 0;
  for (size_t i = 0; i < staged.size(); ++i) {
    const int64_t previous_end = i == 0 ? 0 : plan.inputs[i - 1].end();
    if (!staged[i]) bytes += plan.inputs[i].end() - previous_end;
  }
  for (const Region& output : plan.outputs) bytes += output.bytes;
  block_ = staging_.Borrow(std::max(kLeastBytes, bytes * stack()));
  char* const free = Upload(staged, block_->data());
  plan_->Enqueue(queue_, arena_->handle(), stack());
  Download(free);
}

absl::Status Lane::Attempt(absl::FunctionRef<void()> calls) {
  absl::Status status = Guarded([&] {
    calls();
    return absl::OkStatus();
  });
  if (!status.ok()) {
    clFinish(queue_());  // What was queued must not touch the buffers later.
    arena_.reset();      // A driver may hand out a buffer that it then cannot back.
  }
  return status;
}

absl::Status Lane::Start(Batch batch, std::shared_ptr<LoadedPlan> plan) {
  {
    const absl::MutexLock lock(mutex_);
    batch_ = std::move(batch);
  }
  plan_ = std::move(plan);
  errand_.emplace(device_.watchdog, plan_->allowance() * stack());
  started_ = absl::Now();
  return Attempt([&] {
    device_.info.is_gpu ? RunWithTransfers() : RunInPlace();
    queue_.flush();
  });
}

bool Lane::IsDone() const {
  cl_int state = CL_COMPLETE;  // A query that fails counts as done, and Finish reports it.
  clGetEventInfo(done_(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, nullptr);
  return state <= CL_COMPLETE;
}

absl::StatusOr<std::vector<Outcome>> Lane::Finish() {
  RETURN_IF_ERROR(Attempt([&] {
    device_.info.is_gpu ? done_.wait() : queue_.finish();
    // A queue finishes quietly after a kernel that failed, whose outputs are another call's bytes.
    for (const cl::Event& launch : launches_) launch.wait();
  }));
  std::vector<Outcome> outcomes(batch_.size(),
                                {.device = device_.info.index,
                                 .batch_size = static_cast<int>(batch_.size()),
                                 .kernels = static_cast<int>(plan_->plan().launches.size()),
                                 .started = started_,
                                 .device_time = absl::Now() - started_});
  // Slow readers must not keep a whole arena for a few outputs, nor much memory between them.
  int64_t total = 0;
  for (const Region& output : plan_->plan().outputs) total += output.bytes * stack();
  const bool lend = 8 * total >= block_->bytes() &&
                    8 * device_.counters->staging_bytes <= device_.info.usable_bytes;
  for (size_t j = 0; j < batch_.size(); ++j) {
    outcomes[j].place_in_batch = static_cast<int>(j);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const int64_t bytes = batch_[j].signature->outputs[i].bytes();
      const std::string_view output(outputs_[i].first, bytes);
      outcomes[j].outputs.push_back(lend ? CordOf(block_, output) : absl::Cord(output));
      outputs_[i].first += merged() ? bytes : outputs_[i].pitch;
    }
  }
  return outcomes;
}

Batch Lane::Release() {
  outputs_.clear();
  launches_.clear();
  block_.reset();
  plan_.reset();
  errand_.reset();
  const absl::MutexLock lock(mutex_);
  Batch batch = std::exchange(batch_, {});
  if (batch[0].done == nullptr) batch.clear();
  return batch;
}

// The lane keeps its share of the inputs, which the device may yet read.
Batch Lane::Reclaim() {
  Batch jobs;
  const absl::MutexLock lock(mutex_);
  for (Job& job : batch_) {
    if (job.done == nullptr) break;
    jobs.push_back({job.graph, job.signature, job.inputs, job.owner, job.priority, job.patience,
                    job.suspect, job.shortages, std::exchange(job.done, nullptr)});
  }
  return jobs;
}

void Lane::Trim() {
  std::unique_ptr<DeviceBuffer> idle;  // Freed without the lock.
  const absl::MutexLock lock(mutex_);
  if (batch_.empty()) idle.swap(arena_);
}

}  // namespace fuseline
