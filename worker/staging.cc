#include "worker/staging.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "worker/job.h"

namespace fuseline {
namespace {

// Past this, idle blocks that did not suit a request make way for one that does.
constexpr int64_t kMostIdleBytes = int64_t{1} << 30;

// In steps of a quarter at most, so that similar sizes share blocks.
int64_t BlockSize(int64_t bytes) {
  const auto least = static_cast<uint64_t>(std::max(bytes, kLargeTensorBytes));
  return RoundUp(static_cast<int64_t>(least), static_cast<int64_t>(std::bit_floor(least) / 4));
}

}  // namespace

Staging::Block::Block(const Device& device, cl::CommandQueue queue, int64_t bytes)
    : queue_(std::move(queue)),
      bytes_(bytes),
      allotment_(device, device.info.is_gpu ? 0 : bytes),
      counters_(device.counters),
      buffer_(queue_.getInfo<CL_QUEUE_CONTEXT>(), CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes),
      data_(queue_.enqueueMapBuffer(buffer_, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, bytes)) {
  counters_->staging_bytes += bytes_;
}

Staging::Block::~Block() {
  counters_->staging_bytes -= bytes_;
  clEnqueueUnmapMemObject(queue_(), buffer_(), data_, 0, nullptr, nullptr);
  clFlush(queue_());
}

std::unique_ptr<Staging::Block> Staging::Reuse(int64_t bytes) {
  const absl::MutexLock lock(mutex_);
  const auto above = idle_.lower_bound(bytes);
  if (above == idle_.end() || above->first > 4 * bytes) return nullptr;
  // The last to return is the likeliest to be in cache.
  return std::move(idle_.extract(std::prev(idle_.upper_bound(above->first))).mapped());
}

Staging::Loan Staging::Borrow(int64_t bytes, bool exactly) {
  if (!exactly) bytes = BlockSize(bytes);
  std::unique_ptr<Block> block = Reuse(bytes);
  if (block == nullptr) {
    Shrink(kMostIdleBytes);
    block = std::make_unique<Block>(device_, queue_, bytes);
    const absl::MutexLock lock(mutex_);
    starts_.insert(block->data());
  }
  return {block.release(), [self = shared_from_this()](Block* returned) {
            const absl::MutexLock lock(self->mutex_);
            self->idle_.emplace(returned->bytes(), returned);
          }};
}

bool Staging::Holds(const absl::Cord& bytes) const {
  const std::optional<std::string_view> flat = bytes.TryFlat();
  if (!flat) return false;
  const absl::MutexLock lock(mutex_);
  return starts_.contains(flat->data());
}

void Staging::Shrink(int64_t idle_bytes) {
  std::vector<std::unique_ptr<Block>> spare;  // Freed without the lock.
  const absl::MutexLock lock(mutex_);
  for (auto each = idle_.begin(); each != idle_.end();) {
    idle_bytes -= each->first;
    if (idle_bytes >= 0) {
      ++each;
      continue;
    }
    starts_.erase(each->second->data());
    spare.push_back(std::move(idle_.extract(each++).mapped()));
  }
}

absl::Cord CordOf(const Staging::Loan& block, std::string_view bytes) {
  if (std::ssize(bytes) < kLargeTensorBytes) return absl::Cord(bytes);
  return absl::MakeCordFromExternal(bytes, [block] {});
}

}  // namespace fuseline
