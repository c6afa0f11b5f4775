#include "server/oip/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "graph/failure.h"

namespace fuseline::oip {
namespace {

constexpr size_t kMostRegions = 512;  // Each holds a file descriptor.

constexpr const char* kRegion = "shared_memory_region";
constexpr const char* kOffset = "shared_memory_offset";
constexpr const char* kByteSize = "shared_memory_byte_size";

bool Fits(uint64_t offset, uint64_t bytes, uint64_t size) {
  return offset <= size && bytes <= size - offset;
}

absl::Status NoRegion(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("no shared memory region is named ", Quote(name)));
}

}  // namespace

class Region {
 public:
  using Registration = inference::SystemSharedMemoryRegisterRequest;

  Region(Registration registration, int file)
      : registration_(std::move(registration)), file_(file) {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() { close(file_); }

  const Registration& registration() const { return registration_; }
  void Unregister() { registered_ = false; }

  absl::Status Check() const {
    struct stat about = {};
    if (!registered_) return NoRegion(registration_.name());
    if (fstat(file_, &about) == 0 && S_ISREG(about.st_mode) &&
        Fits(registration_.offset(), registration_.byte_size(), about.st_size)) {
      return absl::OkStatus();
    }
    return Invalid(Reason::kBadTensor, "shared memory region ", Quote(registration_.name()),
                   " reaches past the ", about.st_size, " bytes of its memory");
  }

  // With pread or pwrite.
  template <typename Byte, typename Move>
  absl::Status Transfer(Move move, Byte* data, int64_t bytes, int64_t offset) const {
    offset += static_cast<int64_t>(registration_.offset());
    for (ssize_t moved = 0; bytes > 0; data += moved, bytes -= moved, offset += moved) {
      moved = TEMP_FAILURE_RETRY(move(file_, data, bytes, offset));
      if (moved < 0) return absl::ErrnoToStatus(errno, "shared memory");
      if (moved == 0) return Invalid(Reason::kBadTensor, "shared memory shrank during the call");
    }
    return absl::OkStatus();
  }

 private:
  const Registration registration_;
  const int file_;
  std::atomic<bool> registered_ = true;
};

absl::Status Place::Read(char* to) const {
  RETURN_IF_ERROR(region->Check());
  return region->Transfer(pread, to, bytes, offset);
}

absl::Status Place::Write(const absl::Cord& contents) const {
  RETURN_IF_ERROR(region->Check());
  int64_t at = offset;
  for (const std::string_view chunk : contents.Chunks()) {
    RETURN_IF_ERROR(
        region->Transfer(pwrite, std::to_address(chunk.begin()), std::ssize(chunk), at));
    at += std::ssize(chunk);
  }
  return absl::OkStatus();
}

void Place::Describe(Parameters& parameters) const {
  parameters[kRegion].set_string_param(region->registration().name());
  parameters[kOffset].set_int64_param(offset);
  parameters[kByteSize].set_int64_param(bytes);
}

absl::Status Regions::Register(const inference::SystemSharedMemoryRegisterRequest& request) {
  const std::string& key = request.key();
  if (request.name().empty()) return absl::InvalidArgumentError("a region needs a name");
  if (key.find('\0') != std::string::npos || key.find('/', 1) != std::string::npos) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(key), " is no key of shared memory"));
  }
  const int file = shm_open(key.c_str(), O_RDWR, 0);
  if (file < 0) {
    const int cause = errno;
    return absl::ErrnoToStatus(cause, absl::StrCat("cannot open shared memory ", Quote(key)));
  }
  auto region = std::make_shared<Region>(request, file);
  RETURN_IF_ERROR(region->Check());
  const absl::MutexLock lock(mutex_);
  if (regions_.size() == kMostRegions) {
    return absl::ResourceExhaustedError(absl::StrCat("the limit is ", kMostRegions, " regions"));
  }
  if (regions_.try_emplace(request.name(), std::move(region)).second) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrCat("a region is named ", Quote(request.name()), " already"));
}

void Regions::Unregister(const std::string& name) {
  const absl::MutexLock lock(mutex_);
  std::erase_if(regions_, [&](const auto& entry) {
    if (!name.empty() && name != entry.first) return false;
    entry.second->Unregister();
    return true;
  });
}

absl::Status Regions::Describe(const std::string& name,
                               inference::SystemSharedMemoryStatusResponse* response) const {
  const absl::ReaderMutexLock lock(mutex_);
  if (!name.empty() && !regions_.contains(name)) return NoRegion(name);
  for (const auto& [each, region] : regions_) {
    if (!name.empty() && name != each) continue;
    auto& status = (*response->mutable_regions())[each];
    status.set_name(each);
    status.set_key(region->registration().key());
    status.set_offset(region->registration().offset());
    status.set_byte_size(region->registration().byte_size());
  }
  return absl::OkStatus();
}

absl::StatusOr<Place> Regions::Find(const Parameters& parameters) const {
  const auto name = parameters.find(kRegion);
  if (name == parameters.end() || !parameters.contains(kByteSize)) {
    return Invalid(Reason::kBadTensor, "shared memory needs ", kRegion, " and ", kByteSize);
  }
  Place place;
  ASSIGN_OR_RETURN(place.offset, CountIn(parameters, kOffset));
  ASSIGN_OR_RETURN(place.bytes, CountIn(parameters, kByteSize));
  const absl::ReaderMutexLock lock(mutex_);
  const auto found = regions_.find(name->second.string_param());
  if (found == regions_.end()) return NoRegion(name->second.string_param());
  place.region = found->second;
  const uint64_t size = place.region->registration().byte_size();
  if (Fits(place.offset, place.bytes, size)) return place;
  return Invalid(Reason::kBadTensor, place.bytes, " bytes at offset ", place.offset,
                 " do not fit the ", size, " of region ", Quote(found->first));
}

bool NamesSharedMemory(const Parameters& parameters) {
  return std::ranges::any_of(
      parameters, [](const auto& entry) { return entry.first.starts_with("shared_memory_"); });
}

bool IsLocalPeer(std::string_view peer) {
  return std::ranges::any_of(
      std::initializer_list{"unix:", "unix-abstract:", "ipv4:127.", "ipv6:%5B::1%5D:"},
      [&](const char* local) { return peer.starts_with(local); });
}

absl::Status NoSharedMemory() {
  return absl::UnimplementedError(
      "shared memory is only for clients on the server's host, and needs its flag --shared-memory");
}

absl::StatusOr<int64_t> CountIn(const Parameters& parameters, const std::string& key) {
  const auto found = parameters.find(key);
  if (found == parameters.end()) return 0;
  const inference::InferParameter& value = found->second;
  if (value.has_uint64_param()) return std::min<uint64_t>(value.uint64_param(), INT64_MAX);
  if (value.has_int64_param() && value.int64_param() >= 0) return value.int64_param();
  return Invalid(Reason::kBadInput, "the parameter ", key, " must be an integer from 0 up");
}

}  // namespace fuseline::oip
