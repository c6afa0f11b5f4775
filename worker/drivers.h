// What the OpenCL drivers are told, mostly through the environment.

#pragma once

#include <filesystem>
#include <string>

namespace fuseline {

// Offers the loader the drivers that are installed beside it, the host's, and NVIDIA's, and tells
// them where to keep their files. The caller's own choices of folders stand. Call it before
// starting other threads.
void ConfigureDrivers(const std::filesystem::path& kernel_cache);

// A program's binary, changed so that releasing it removes no file of another load of the same.
std::string WithOwnFiles(std::string binary);

}  // namespace fuseline
