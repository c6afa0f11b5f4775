// What the OpenCL drivers are told through the environment.

#pragma once

#include <filesystem>

namespace fuseline {

// Offers the loader the drivers that are installed beside it, the host's, and NVIDIA's, and tells
// them where to keep their files. Sets only variables that are not set already. Call it before
// starting other threads.
void ConfigureDrivers(const std::filesystem::path& kernel_cache);

}  // namespace fuseline
