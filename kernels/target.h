// What the planner knows about a device.

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace fuseline {

// The family of kernels that a device runs, named after its best matrix main loop. A GPU can run
// those before its own, and runs the portable loop for the types that its own does not take.
enum class MainLoop : uint8_t { kCpu, kPortable, kAmpere, kHopper };

inline constexpr auto kMainLoopNames =
    std::to_array<const char*>({"cpu", "portable", "ampere", "hopper"});

constexpr std::string_view NameOf(MainLoop loop) {
  return kMainLoopNames[static_cast<size_t>(loop)];
}

// Only for one of kMainLoopNames.
constexpr MainLoop MainLoopNamed(std::string_view name) {
  return static_cast<MainLoop>(std::ranges::find(kMainLoopNames, name) - kMainLoopNames.begin());
}

struct Target {
  MainLoop loop = MainLoop::kPortable;
  int compute_units = 1;
  int vector_floats = 4;           // In one of a CPU's vector registers.
  int max_parameter_bytes = 1024;  // For all of a kernel's arguments.

  // CPU kernels have work-groups of one work-item, which loops; GPU kernels have many, which don't.
  bool is_cpu() const { return loop == MainLoop::kCpu; }
  bool has_tensor_cores() const { return loop >= MainLoop::kAmpere; }
  int group_size() const { return is_cpu() ? 1 : 256; }
};

}  // namespace fuseline
