// OpenCL 1.2 through Khronos's C++ bindings. They throw; Guarded is where that ends.

#pragma once

#define CL_HPP_ENABLE_EXCEPTIONS
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#define CL_HPP_TARGET_OPENCL_VERSION 120
#include <CL/opencl.hpp>

#include "absl/status/status.h"

namespace fuseline {

absl::Status ToStatus(const cl::Error& error);

// Runs a function that returns a Status or a StatusOr, and returns a driver's error as one too.
template <typename Function>
auto Guarded(Function function) -> decltype(function()) {
  try {
    return function();
  } catch (const cl::Error& error) {
    return ToStatus(error);
  }
}

}  // namespace fuseline
