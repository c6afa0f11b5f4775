#include "worker/opencl.h"

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace fuseline {
namespace {

constexpr std::string_view kOutOfMemory = "fuseline/out_of_memory";

}  // namespace

absl::Status ToStatus(const cl::Error& error) {
  const std::string message = absl::StrCat(error.what(), " failed with OpenCL error ", error.err());
  if (error.err() == CL_INVALID_BUFFER_SIZE) {
    return absl::ResourceExhaustedError("the device takes no buffer so large: " + message);
  }
  if (error.err() != CL_MEM_OBJECT_ALLOCATION_FAILURE && error.err() != CL_OUT_OF_HOST_MEMORY) {
    return absl::InternalError(message);
  }
  absl::Status status = absl::ResourceExhaustedError("the device is out of memory: " + message);
  status.SetPayload(kOutOfMemory, {});
  return status;
}

bool IsOutOfMemory(const absl::Status& status) {
  return status.GetPayload(kOutOfMemory).has_value();
}

}  // namespace fuseline
