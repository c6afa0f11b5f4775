// Limits that follow from how graphs and kernels are built. docs/api.md lists them for users.

#pragma once

#include <cstdint>

namespace fuseline {

inline constexpr int kMaxRank = 8;

// Inputs, constants and nodes together.
inline constexpr int kMaxValues = 1 << 16;

// Kernels index with 32 bits, and their division by multiplication is exact below 2^31.
inline constexpr int64_t kMaxElements = INT32_MAX;

// All inputs and all outputs of a call must each fit one protobuf message, which ends at 2 GiB.
inline constexpr int64_t kMaxMessageBytes = (int64_t{1} << 31) - (1 << 24);

}  // namespace fuseline
