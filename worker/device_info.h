// What the rest of the server may know about a device.

#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "kernels/target.h"
#include "worker/task_pool.h"

namespace fuseline {

// $XDG_CACHE_HOME/fuseline, or ~/.cache/fuseline.
std::filesystem::path DefaultKernelCache();

struct DeviceOptions {
  std::string devices = "auto";       // "auto", "gpu", "cpu", or indices such as "0,1".
  std::optional<MainLoop> main_loop;  // Instead of each device's best.
  std::filesystem::path kernel_cache = DefaultKernelCache();
  // The path and arguments of a program that runs ServeCompiles, and takes --devices and
  // --kernel-cache. If empty, this process compiles.
  std::vector<std::string> compiler;
  int compilers = BackgroundThreads();  // The most at once for each device. 0 is like no program.
};

struct DeviceInfo {
  int index = 0;
  std::string name;
  std::string driver;
  bool is_gpu = false;
  int64_t memory_bytes = 0;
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
};

}  // namespace fuseline
