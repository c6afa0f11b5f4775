// An OpenCL device with its context, and the buffers on it.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/device_info.h"
#include "worker/opencl.h"

namespace fuseline {

struct Device {
  DeviceInfo info;
  cl::Device handle;
  cl::Context context;
  std::vector<std::string> compiler;  // DeviceOptions::compiler, with this device's flags.
  int compilers = 0;                  // The most copies of it at once.
  DeviceCounters counters;

  cl::CommandQueue NewQueue() const { return {context, handle}; }
};

// Devices are numbered with GPUs first. Hopper's loop is granted here by the device's word alone.
// Sets environment variables for the drivers, so call it before starting other threads.
absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenDevices(const DeviceOptions& options);

// Device memory, counted while it lives. Throws cl::Error.
class DeviceBuffer {
 public:
  DeviceBuffer(Device& device, int64_t bytes);
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer() { device_.counters.allocated_bytes -= bytes_; }

  const cl::Buffer& handle() const { return handle_; }
  int64_t bytes() const { return bytes_; }

 private:
  Device& device_;
  int64_t bytes_;
  cl::Buffer handle_;
};

}  // namespace fuseline
