// OpenCL 1.2 through Khronos's C++ bindings. They throw; Guarded is where that ends.

#pragma once

#include <vector>

// The bindings copy a vector of a class that they have only declared. Clang instantiates the
// constexpr members of std::vector at once and rejects that; these it leaves until the class
// exists. NOLINTBEGIN(modernize-use-equals-default)
namespace cl {
template <typename T, typename Allocator = std::allocator<T>>
struct vector : std::vector<T, Allocator> {
  using std::vector<T, Allocator>::vector;
  vector() {}
  vector(const vector& other) : std::vector<T, Allocator>(other) {}
  vector& operator=(const vector&) = default;
  ~vector() {}
};
}  // namespace cl
// NOLINTEND(modernize-use-equals-default)

#define CL_HPP_NO_STD_VECTOR
#define CL_HPP_ENABLE_EXCEPTIONS
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#define CL_HPP_TARGET_OPENCL_VERSION 120
#include <CL/opencl.hpp>

#include "absl/status/status.h"

namespace fuseline {

absl::Status ToStatus(const cl::Error& error);

// Tells the RESOURCE_EXHAUSTED that freeing memory may cure from any other.
bool IsOutOfMemory(const absl::Status& status);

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
