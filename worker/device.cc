#include "worker/device.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "worker/drivers.h"

namespace fuseline {
namespace {

std::filesystem::path UserCache() {
  if (const char* cache = secure_getenv("XDG_CACHE_HOME")) return cache;
  if (const char* home = secure_getenv("HOME")) return std::filesystem::path(home) / ".cache";
  passwd entry = {};
  passwd* user = nullptr;
  std::array<char, 4096> text = {};
  getpwuid_r(getuid(), &entry, text.data(), text.size(), &user);
  return std::filesystem::path(user == nullptr ? "" : user->pw_dir) / ".cache";
}

bool IsCpu(const cl::Device& device) {
  return (device.getInfo<CL_DEVICE_TYPE>() & CL_DEVICE_TYPE_CPU) != 0;
}

// Every GPU, then the CPU devices of one platform: a second would be the same processor again.
// That is PoCL if it is there, since the CPU's kernels are tuned and tested on it.
std::vector<cl::Device> ListDevices() {
  cl_uint count = 0;
  if (clGetPlatformIDs(0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  cl::vector<cl::Platform> platforms;
  cl::Platform::get(&platforms);
  std::ranges::stable_partition(platforms, [](const cl::Platform& platform) {
    return platform.getInfo<CL_PLATFORM_NAME>() == "Portable Computing Language";
  });
  std::vector<cl::Device> gpus;
  std::vector<cl::Device> cpus;
  for (const cl::Platform& platform : platforms) {
    if (clGetDeviceIDs(platform(), CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) continue;
    cl::vector<cl::Device> devices;
    platform.getDevices(CL_DEVICE_TYPE_ALL, &devices);
    const bool want_cpus = cpus.empty();
    for (const cl::Device& device : devices) {
      if (!IsCpu(device)) gpus.push_back(device);
      if (IsCpu(device) && want_cpus) cpus.push_back(device);
    }
  }
  gpus.insert(gpus.end(), cpus.begin(), cpus.end());
  return gpus;
}

// NVIDIA's compute capability, such as 86, or zero for any other device.
cl_uint ComputeCapability(const cl::Device& device) {
  if (device.getInfo<CL_DEVICE_EXTENSIONS>().find("cl_nv_device_attribute_query") ==
      std::string::npos) {
    return 0;
  }
  return 10 * device.getInfo<CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV>() +
         device.getInfo<CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV>();
}

Target TargetOf(const cl::Device& device) {
  Target target = {
      .loop = IsCpu(device) ? MainLoop::kCpu : MainLoop::kPortable,
      .compute_units = static_cast<int>(device.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>()),
      .vector_floats = static_cast<int>(device.getInfo<CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT>()),
      .max_parameter_bytes = static_cast<int>(device.getInfo<CL_DEVICE_MAX_PARAMETER_SIZE>())};
  if (const cl_uint capability = ComputeCapability(device); capability >= 80) {
    target.loop = capability == 90 ? MainLoop::kHopper : MainLoop::kAmpere;
  }
  return target;
}

DeviceInfo Describe(const cl::Device& device, int index) {
  const cl::Platform platform(device.getInfo<CL_DEVICE_PLATFORM>());
  return {.index = index,
          .name = std::string(absl::StripAsciiWhitespace(device.getInfo<CL_DEVICE_NAME>())),
          .driver = absl::StrCat(platform.getInfo<CL_PLATFORM_NAME>(), " ",
                                 device.getInfo<CL_DRIVER_VERSION>()),
          .is_gpu = !IsCpu(device),
          .memory_bytes = static_cast<int64_t>(device.getInfo<CL_DEVICE_GLOBAL_MEM_SIZE>()),
          .target = TargetOf(device)};
}

absl::StatusOr<std::vector<DeviceInfo>> Select(const std::vector<DeviceInfo>& all,
                                               std::string_view choice) {
  const std::string found = absl::StrJoin(all, ", ", [](std::string* out, const DeviceInfo& d) {
    absl::StrAppend(out, d.index, " (", d.name, ")");
  });
  std::vector<DeviceInfo> chosen;
  if (choice == "auto" || choice == "gpu" || choice == "cpu") {
    const bool gpu = choice == "auto" ? all[0].is_gpu : choice == "gpu";
    std::ranges::copy_if(all, std::back_inserter(chosen),
                         [&](const DeviceInfo& d) { return d.is_gpu == gpu; });
    if (chosen.empty()) {
      return absl::NotFoundError(absl::StrCat("no OpenCL ", choice, " device; found only ", found));
    }
    return chosen;
  }
  for (const std::string_view word : absl::StrSplit(choice, ',')) {
    size_t index = 0;
    if (!absl::SimpleAtoi(word, &index) || index >= all.size() ||
        std::ranges::count(chosen, all[index].index, &DeviceInfo::index) > 0) {
      return absl::InvalidArgumentError(absl::StrCat(
          "devices must be auto, gpu, cpu or distinct numbers from ", found, ", but is ", choice));
    }
    chosen.push_back(all[index]);
  }
  return chosen;
}

// A driver keeps some of a GPU's memory. A CPU's is shared with the queue and the models, and a
// process that passes its container's limit is killed.
int64_t UsableBytes(const DeviceInfo& device) {
  if (device.is_gpu) return device.memory_bytes / 16 * 15;
  int64_t limit = 0;
  if (!(std::ifstream("/sys/fs/cgroup/memory.max") >> limit)) limit = INT64_MAX;
  return std::min<int64_t>(limit, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) / 2;
}

}  // namespace

std::filesystem::path DefaultKernelCache() { return UserCache() / "fuseline"; }

absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenDevices(const DeviceOptions& options) {
  ConfigureDrivers(options.kernel_cache);
  return Guarded([&]() -> absl::StatusOr<std::vector<std::unique_ptr<Device>>> {
    const std::vector<cl::Device> handles = ListDevices();
    if (handles.empty()) {
      return absl::NotFoundError(
          "no OpenCL device: install the GPU's driver and its file in /etc/OpenCL/vendors, or "
          "PoCL; in a container, pass the GPU in or use the cpu image");
    }
    std::vector<DeviceInfo> all;
    all.reserve(handles.size());
    for (const cl::Device& handle : handles) all.push_back(Describe(handle, std::ssize(all)));
    ASSIGN_OR_RETURN(std::vector<DeviceInfo> chosen, Select(all, options.devices));

    std::vector<std::unique_ptr<Device>> devices;
    for (DeviceInfo& info : chosen) {
      if (options.main_loop > std::max(info.target.loop, MainLoop::kPortable)) {
        return absl::InvalidArgumentError(
            absl::StrCat(info.name, " cannot run the ", NameOf(*options.main_loop), " loop"));
      }
      info.target.loop = options.main_loop.value_or(info.target.loop);
      info.usable_bytes =
          options.max_memory_bytes > 0 ? options.max_memory_bytes : UsableBytes(info);
      const cl::Device& handle = handles[info.index];
      devices.push_back(std::make_unique<Device>(info, handle, cl::Context(handle), options));
    }
    return devices;
  });
}

absl::Duration Device::Allowance(double work) const {
  // About a tenth of what a CPU's core does in the slowest kernels.
  constexpr double kWorkOfAUnitInASecond = 2e8;
  return absl::Seconds(work / (kWorkOfAUnitInASecond * info.target.compute_units));
}

Allotment::Allotment(const Device& device, int64_t bytes)
    : counters_(device.counters), bytes_(bytes) {
  const int64_t allocated = counters_->allocated_bytes += bytes;
  if (allocated <= device.info.usable_bytes || bytes == 0) return;
  counters_->allocated_bytes -= bytes;
  throw cl::Error(CL_MEM_OBJECT_ALLOCATION_FAILURE, "an allocation past --max-device-memory");
}

}  // namespace fuseline
