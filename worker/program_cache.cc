#include "worker/program_cache.h"

#include <algorithm>
#include <optional>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "worker/drivers.h"
#include "worker/sha256.h"

namespace fuseline {
namespace {

std::string BuildOptions(const cl::Device& device) {
  // An approximate division would round some quantized values to the wrong code.
  const bool exact =
      (device.getInfo<CL_DEVICE_SINGLE_FP_CONFIG>() & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  return absl::StrCat("-cl-std=CL1.2 -w", exact ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
}

cl::Program LoadBinary(const Device& device, const std::string& compiled,
                       const std::string& options) {
  const std::string binary = WithOwnFiles(compiled);
  cl::Program program(device.context, {device.handle},
                      cl::Program::Binaries{{binary.begin(), binary.end()}});
  program.build(options.c_str());
  return program;
}

}  // namespace

ProgramCache::ProgramCache(Device& device)
    : device_(device),
      options_(BuildOptions(device.handle)),
      disk_(device.options.kernel_cache / "programs"),
      compiler_(device),
      builders_(std::max(device.options.compilers, 1)) {}

Program ProgramCache::Request(const std::string& source, std::string_view own_options,
                              IfCold if_cold) {
  const std::string options = absl::StrCat(options_, " ", own_options);
  const std::string digest = Sha256(
      absl::StrCat(device_.info.name, "\n", device_.info.driver, "\n", options, "\n", source));
  const absl::MutexLock lock(mutex_);
  if (const Program* known = programs_.Find(digest)) {
    ++device_.counters->program_hits;
    return *known;
  }
  if (if_cold == IfCold::kFail) return {digest};
  const auto build = [=, this] {
    absl::StatusOr<cl::Program> built = Guarded([&] { return Build(digest, source, options); });
    if (!built.ok()) Forget(digest);
    return built;
  };
  Program program = {digest, std::async(std::launch::deferred, build)};
  programs_.Put(digest, program);
  builders_.Schedule([built = program.built] { built.wait(); });
  return program;
}

void ProgramCache::Forget(const std::string& digest) {
  const absl::MutexLock lock(mutex_);
  programs_.Erase(digest);
}

absl::StatusOr<cl::Program> ProgramCache::Build(const std::string& digest,
                                                const std::string& source,
                                                const std::string& options) {
  // Within one process, drivers take turns anyway, and Oclgrind crashes unless it is made to.
  const absl::MutexLockMaybe lock(compiler_.has_children() ? nullptr : &building_);
  if (compiler_.stopped()) return absl::CancelledError("compiling has stopped");
  if (const std::optional<std::string> binary = disk_.Read(digest)) {
    absl::StatusOr<cl::Program> program = Guarded(
        [&]() -> absl::StatusOr<cl::Program> { return LoadBinary(device_, *binary, options); });
    if (program.ok()) {
      ++device_.counters->disk_hits;
      return program;
    }
  }
  ++device_.counters->compiles;
  const absl::StatusOr<std::string> binary = compiler_.Compile(source, options);
  if (!binary.ok()) {
    if (compiler_.stopped()) return absl::CancelledError("compiling has stopped");
    LOG(ERROR) << "a kernel did not compile: " << binary.status().message();
    return absl::InternalError("a kernel did not compile; the server's log has the reason");
  }
  disk_.Write(digest, *binary);
  return LoadBinary(device_, *binary, options);
}

}  // namespace fuseline
