// An OpenCL device with its context, and the buffers on it.

#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/device_info.h"
#include "worker/opencl.h"
#include "worker/watchdog.h"

namespace fuseline {

struct Device {
  DeviceInfo info;
  cl::Device handle;
  cl::Context context;
  DeviceOptions options;
  std::shared_ptr<DeviceCounters> counters = std::make_shared<DeviceCounters>();
  Watchdog watchdog;

  cl::CommandQueue NewQueue() const { return {context, handle}; }

  // The longest that this much of a Demand's work could take.
  absl::Duration Allowance(double work) const;
};

// Devices are numbered with GPUs first. Hopper's loop is granted here by the device's word alone.
// Sets environment variables for the drivers, so call it before starting other threads.
absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenDevices(const DeviceOptions& options);

// A share of a device's usable bytes, which may outlive the device. If there is none left, it
// throws the cl::Error that a driver would.
class Allotment {
 public:
  Allotment(const Device& device, int64_t bytes);
  Allotment(const Allotment&) = delete;
  Allotment& operator=(const Allotment&) = delete;
  ~Allotment() { counters_->allocated_bytes -= bytes_; }

  int64_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<DeviceCounters> counters_;
  int64_t bytes_;
};

// Throws cl::Error.
class DeviceBuffer {
 public:
  DeviceBuffer(const Device& device, int64_t bytes)
      : allotment_(device, bytes),
        handle_(device.context, CL_MEM_READ_WRITE, std::max<int64_t>(bytes, 1)) {}

  const cl::Buffer& handle() const { return handle_; }
  int64_t bytes() const { return allotment_.bytes(); }

 private:
  Allotment allotment_;
  cl::Buffer handle_;
};

}  // namespace fuseline
