// Host memory that a device reaches directly: a GPU's copy engines at ten times the usual speed,
// and a CPU's kernels with no copy at all.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/cord.h"
#include "absl/synchronization/mutex.h"
#include "worker/device.h"

namespace fuseline {

// Such memory is slow to allocate, so its blocks are reused. Thread-safe.
class Staging : public std::enable_shared_from_this<Staging> {
 public:
  class Block {
   public:
    Block(const Device& device, cl::CommandQueue queue, int64_t bytes);
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;
    ~Block();

    const cl::Buffer& buffer() const { return buffer_; }
    char* data() const { return static_cast<char*>(data_); }
    int64_t bytes() const { return bytes_; }

   private:
    cl::CommandQueue queue_;
    int64_t bytes_;
    Allotment allotment_;
    std::shared_ptr<DeviceCounters> counters_;
    cl::Buffer buffer_;
    void* data_;
  };

  // A block returns when its last owner lets go, which may be after the device is gone.
  using Loan = std::shared_ptr<const Block>;

  explicit Staging(Device& device) : device_(device), queue_(device.NewQueue()) {}

  // A new block has some room to spare, unless `exactly`. Throws cl::Error.
  Loan Borrow(int64_t bytes, bool exactly = false);

  // Whether these bytes are the start of one of its blocks.
  bool Holds(const absl::Cord& bytes) const;

  // Frees the blocks that nobody has.
  void Trim() { Shrink(0); }

 private:
  std::unique_ptr<Block> Reuse(int64_t bytes);
  void Shrink(int64_t idle_bytes);

  Device& device_;
  cl::CommandQueue queue_;
  mutable absl::Mutex mutex_;
  std::multimap<int64_t, std::unique_ptr<Block>> idle_ ABSL_GUARDED_BY(mutex_);  // By size.
  absl::flat_hash_set<const char*> starts_ ABSL_GUARDED_BY(mutex_);
};

// Some of a block's bytes: a copy of a few, or else a share in the loan.
absl::Cord CordOf(const Staging::Loan& block, std::string_view bytes);

}  // namespace fuseline
