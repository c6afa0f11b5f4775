// The kernel library: the files of kernels/cl/, embedded at build time.

#pragma once

#include <string_view>

namespace fuseline {

// The text of kernels/cl/NAME.cl, which must exist.
std::string_view LibraryFile(std::string_view name);

}  // namespace fuseline
