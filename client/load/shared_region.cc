#include "client/load/shared_region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "inference/inference.pb.h"

namespace fuseline {

absl::StatusOr<std::unique_ptr<SharedRegion>> SharedRegion::Create(InferenceChannels& channels,
                                                                   size_t bytes,
                                                                   absl::Duration timeout) {
  // Containers that share a server may have equal process ids.
  const std::string name = absl::StrCat("fuseline-bench-", getpid(), "-", std::random_device()());
  const std::string key = "/" + name;
  const auto failure = [&](int error) {
    return absl::ErrnoToStatus(error,
                               absl::StrCat("cannot get ", bytes, " bytes of shared memory"));
  };
  const int file = shm_open(key.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  if (file < 0) return failure(errno);
  // The server opens it when it is registered. Without a name after that, no crash can leak it.
  const absl::Cleanup forget = [&] {
    close(file);
    shm_unlink(key.c_str());
  };
  // A sparse file on a full /dev/shm would end whoever wrote to it with SIGBUS.
  if (const int error = posix_fallocate(file, 0, bytes); error != 0) return failure(error);
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (data == MAP_FAILED) return failure(errno);
  std::unique_ptr<SharedRegion> region(
      new SharedRegion(channels, name, static_cast<char*>(data), bytes));

  inference::SystemSharedMemoryRegisterRequest request;
  request.set_name(name);
  request.set_key(key);
  request.set_byte_size(bytes);
  RETURN_IF_ERROR(channels
                      .Call<inference::SystemSharedMemoryRegisterResponse>(
                          "SystemSharedMemoryRegister", request, timeout)
                      .status());
  return region;
}

SharedRegion::~SharedRegion() {
  inference::SystemSharedMemoryUnregisterRequest request;
  request.set_name(name_);
  channels_
      .Call<inference::SystemSharedMemoryUnregisterResponse>("SystemSharedMemoryUnregister",
                                                             request, absl::Seconds(10))
      .IgnoreError();
  munmap(data_, bytes_);
}

}  // namespace fuseline
