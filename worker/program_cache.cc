#include "worker/program_cache.h"

#include <chrono>
#include <optional>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "worker/sha256.h"

namespace fuseline {
namespace {

std::string BuildOptions(const cl::Device& device) {
  // An approximate division would round some quantized values to the wrong code.
  const bool exact =
      (device.getInfo<CL_DEVICE_SINGLE_FP_CONFIG>() & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  return absl::StrCat("-cl-std=CL1.2 -w", exact ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
}

}  // namespace

ProgramCache::ProgramCache(Device& device, const std::filesystem::path& folder)
    : device_(device), options_(BuildOptions(device.handle)), disk_(folder / "programs") {}

absl::StatusOr<cl::Program> ProgramCache::Get(const std::string& source,
                                              std::string_view own_options, IfCold if_cold) {
  const std::string options = absl::StrCat(options_, " ", own_options);
  const std::string key =
      Sha256(absl::StrCat(device_.info.name, device_.info.driver, options, source));
  std::promise<absl::StatusOr<cl::Program>> promise;
  {
    absl::ReleasableMutexLock lock(mutex_);
    const auto* known = programs_.Find(key);
    if (if_cold == IfCold::kFail && (known == nullptr || known->wait_for(std::chrono::seconds(0)) !=
                                                             std::future_status::ready)) {
      return absl::UnavailableError("a program is not compiled yet");
    }
    if (known != nullptr) {
      const std::shared_future<absl::StatusOr<cl::Program>> future = *known;
      lock.Release();
      ++device_.counters.program_hits;
      return future.get();
    }
    programs_.Put(key, promise.get_future());
  }
  absl::StatusOr<cl::Program> program = Guarded([&] { return Build(key, source, options); });
  promise.set_value(program);
  if (!program.ok()) {
    const absl::MutexLock lock(mutex_);
    programs_.Erase(key);
  }
  return program;
}

absl::StatusOr<cl::Program> ProgramCache::Build(const std::string& key, const std::string& source,
                                                const std::string& options) {
  if (const std::optional<std::string> binary = disk_.Read(key)) {
    absl::StatusOr<cl::Program> program = Guarded([&]() -> absl::StatusOr<cl::Program> {
      cl::Program loaded(device_.context, {device_.handle},
                         cl::Program::Binaries{{binary->begin(), binary->end()}});
      loaded.build(options.c_str());
      return loaded;
    });
    if (program.ok()) {
      ++device_.counters.disk_hits;
      return program;
    }
  }
  cl::Program program(device_.context, source);
  ++device_.counters.compiles;
  try {
    program.build(options.c_str());
  } catch (const cl::BuildError& error) {
    for (const auto& [device, log] : error.getBuildLog()) LOG(ERROR) << "compiler: " << log;
    return absl::InternalError("a kernel did not compile; the server's log has the reason");
  }
  // Asking for the binary also makes PoCL generate machine code now, and not at the first launch.
  const std::vector<unsigned char> binary = program.getInfo<CL_PROGRAM_BINARIES>().at(0);
  disk_.Write(key, {reinterpret_cast<const char*>(binary.data()), binary.size()});
  return program;
}

}  // namespace fuseline
