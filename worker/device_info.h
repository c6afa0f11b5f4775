// What the rest of the server may know about a device.

#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "kernels/target.h"
#include "worker/task_pool.h"

namespace fuseline {

// $XDG_CACHE_HOME/fuseline, or ~/.cache/fuseline.
std::filesystem::path DefaultKernelCache();

struct DeviceOptions {
  std::string devices = "auto";       // "auto", "gpu", "cpu", or indices such as "0,1".
  std::optional<MainLoop> main_loop;  // Instead of each device's best.
  std::filesystem::path kernel_cache = DefaultKernelCache();
  // A program that runs ServeCompiles when it is given a device's index. If empty, or if
  // `compilers` is 0, this process compiles.
  std::vector<std::string> compiler;

  // The rest is for each device.
  int compilers = BackgroundThreads();  // The most processes at once.
  int max_cold_plans = 256;             // Those that requests wait for while programs compile.
  int64_t max_memory_bytes = 0;         // If 0, most of a GPU's, or half of the host's.
  // How long a device may take beyond the slowest that its work could be.
  absl::Duration timeout = absl::Minutes(1);
  absl::Duration compile_timeout = absl::Minutes(5);  // For each program.
};

enum class Health : uint8_t {
  kHealthy,
  kRebuilding,
  kFailed,  // It hangs, or cannot be rebuilt in this process.
};

struct DeviceInfo {
  int index = 0;
  std::string name;
  std::string driver;
  bool is_gpu = false;
  int64_t memory_bytes = 0;
  int64_t usable_bytes = 0;  // The limit on what is allocated there.
  Target target;
};

// Any thread may read these at any time.
struct DeviceCounters {
  std::atomic<int64_t> busy_nanoseconds = 0;
  std::atomic<int64_t> allocated_bytes = 0;
  std::atomic<int64_t> staging_bytes = 0;
  std::atomic<int64_t> compiles = 0;
  std::atomic<int64_t> program_hits = 0;
  std::atomic<int64_t> disk_hits = 0;
  std::atomic<int64_t> plan_hits = 0;
  std::atomic<int64_t> plans_made = 0;
  std::atomic<int64_t> evictions = 0;
  std::atomic<int64_t> retries = 0;
  std::atomic<int64_t> failures = 0;
};

}  // namespace fuseline
