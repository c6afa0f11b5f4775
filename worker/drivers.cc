#include "worker/drivers.h"

#include <dlfcn.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "worker/scratch.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;

// Containers and many GPU hosts have this library, but no file that names it.
constexpr const char* kNvidiaDriver = "libnvidia-opencl.so.1";

bool IsWritable(const fs::path& folder) { return access(folder.c_str(), W_OK) == 0; }

bool CanHoldLibraries(const fs::path& folder) {
  constexpr uint64_t kLeastFreeBytes = 32 << 20;
  struct statvfs disk = {};
  return IsWritable(folder) && statvfs(folder.c_str(), &disk) == 0 &&
         (disk.f_flag & ST_NOEXEC) == 0 && disk.f_bavail * disk.f_frsize >= kLeastFreeBytes;
}

// What the .icd files of a folder name, less the paths that lead nowhere.
std::vector<fs::path> DriversIn(const fs::path& vendors) {
  std::error_code ignored;
  const std::set<fs::path> files(fs::directory_iterator(vendors, ignored), {});
  std::vector<fs::path> drivers;
  for (const fs::path& file : files) {
    std::string line;
    if (file.extension() != ".icd" || !std::getline(std::ifstream(file), line)) continue;
    const fs::path driver = absl::StripAsciiWhitespace(line);
    if (driver.is_absolute() ? fs::exists(driver, ignored) : !driver.empty()) {
      drivers.push_back(driver);
    }
  }
  return drivers;
}

// Keeps the first of each name, since a second would offer the same devices again.
bool WriteVendors(const fs::path& vendors, const std::vector<fs::path>& drivers) {
  std::error_code ignored;
  fs::create_directory(vendors, ignored);
  std::set<std::string> names;
  for (const fs::path& driver : drivers) {
    std::string name = driver.filename();
    name = name.substr(0, name.find(".so"));
    if (!names.insert(name).second) continue;
    if (!(std::ofstream(vendors / (name + ".icd")) << driver.string() << '\n' << std::flush)) {
      return false;
    }
  }
  return true;
}

// The folder above the OpenCL loader's: a package, wherever it was unpacked, or an environment.
fs::path LoaderPrefix() {
  Dl_info loader = {};
  if (dladdr(dlsym(RTLD_DEFAULT, "clGetPlatformIDs"), &loader) == 0) return "/";
  std::error_code error;
  const fs::path library = fs::canonical(loader.dli_fname, error);
  return error ? "/" : library.parent_path().parent_path();
}

// One that suits PoCL, or else one that at least takes the list of drivers.
fs::path ScratchParent(const fs::path& kernel_cache) {
  std::error_code ignored;
  fs::path temporary = fs::temp_directory_path(ignored);
  for (const auto suits : {CanHoldLibraries, IsWritable}) {
    if (suits(temporary)) return temporary;
    if (suits(kernel_cache)) return fs::absolute(kernel_cache, ignored);
  }
  return "/dev/shm";
}

// The first call makes it. Empty if that failed.
fs::path ScratchIn(const fs::path& parent) {
  static const Scratch kScratch(parent);
  std::at_quick_exit([] { kScratch.Remove(); });
  return kScratch.path();
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread exists yet.
bool IsSet(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0';
}

// The loader reads a single folder, so this merges the lists of drivers into one.
std::string MergeVendors(const fs::path& prefix, const fs::path& scratch) {
  const fs::path host =
      IsSet("OPENCL_VENDOR_PATH") ? std::getenv("OPENCL_VENDOR_PATH") : "/etc/OpenCL/vendors";
  const std::vector<fs::path> of_host = DriversIn(host);
  std::vector<fs::path> drivers = DriversIn(prefix / "etc/OpenCL/vendors");
  drivers.insert(drivers.end(), of_host.begin(), of_host.end());
  drivers.emplace_back(kNvidiaDriver);
  if (!scratch.empty() && WriteVendors(scratch / "vendors", drivers)) return scratch / "vendors";
  // PoCL cannot run without writing, but a GPU can. The loader also takes a library's name.
  return of_host.empty() ? kNvidiaDriver : host;
}

}  // namespace

void ConfigureDrivers(const fs::path& kernel_cache) {
  // NVIDIA keeps machine code in a cache of its own, which should last as long as ours.
  std::error_code error;
  if (fs::create_directories(kernel_cache, error); !error) {
    setenv("CUDA_CACHE_PATH", (kernel_cache / "nvidia").c_str(), /*replace=*/0);
  }
  const fs::path prefix = LoaderPrefix();
  const fs::path parent = ScratchParent(kernel_cache);
  if (!IsSet("OCL_ICD_VENDORS")) {
    setenv("OCL_ICD_VENDORS", MergeVendors(prefix, ScratchIn(parent)).c_str(), /*replace=*/1);
  }
  // PoCL runs each kernel from a library in its cache, and dies if that is damaged or cannot be
  // written. Our own cache holds the same code, so PoCL's starts empty each time.
  if (!IsSet("POCL_CACHE_DIR") && CanHoldLibraries(parent)) {
    setenv("POCL_CACHE_DIR", ScratchIn(parent).c_str(), /*replace=*/1);
  }
  // Then a program's files go when it is released, and so the folder is as bounded as our caches.
  setenv("POCL_KERNEL_CACHE", "0", /*replace=*/1);
  // PoCL has Clang built in, and uses this path only to find the linker beside it.
  if (const fs::path tools = prefix / "libexec/pocl"; fs::is_directory(tools, error)) {
    setenv("POCL_PATH_CLANG", (tools / "clang").c_str(), /*replace=*/0);
  }
  // Otherwise PoCL compiles each kernel again at its first launch, on the device's own threads.
  setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", /*replace=*/0);
}
// NOLINTEND(concurrency-mt-unsafe)

// PoCL's binary names the folder that it is unpacked into: this prefix, and six random characters.
std::string WithOwnFiles(std::string binary) {
  constexpr std::string_view kPrefix = "_UNCACHED_";
  constexpr size_t kHeaderBytes = 128;
  const size_t at = std::string_view(binary).substr(0, kHeaderBytes).find(kPrefix);
  if (at == std::string_view::npos) return binary;
  std::random_device random;
  binary.replace(at, kPrefix.size() + 6, absl::StrFormat("%08x%08x", random(), random()));
  return binary;
}

}  // namespace fuseline
