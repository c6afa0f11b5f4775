// What the OpenCL drivers are told through the environment.

#pragma once

#include <filesystem>

namespace fuseline {

// Sets only variables that are not set already. Call it before starting other threads.
void ConfigureDrivers(const std::filesystem::path& kernel_cache);

}  // namespace fuseline
