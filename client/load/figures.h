// What the reports have in common.

#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "client/load/load.h"

namespace fuseline {

struct Quantile {
  std::string_view name;
  double percent;
};

inline constexpr auto kQuantiles =
    std::to_array<Quantile>({{"p50", 50}, {"p90", 90}, {"p99", 99}, {"p99.9", 99.9}, {"max", 100}});

// Nothing for an empty histogram.
std::optional<double> Milliseconds(const Histogram& histogram, double percent);
std::optional<double> MeanMilliseconds(const Histogram& histogram);

// Nothing unless the server tells.
std::optional<double> MeanQueueMilliseconds(const LoadResult& result);
std::optional<double> MeanDeviceMilliseconds(const LoadResult& result);

// "closed", "poisson" or "fixed".
std::string_view LoopName(const LoadOptions& options);

// "concurrency 16" or "rate 2000/s".
std::string LevelName(const LoadOptions& options);

// The level, with its goodput and p99.
std::string Headline(const LoadResult& result);

// Whether the result says more about the generator than about the server.
bool SendersLagged(const LoadResult& result);
inline constexpr std::string_view kSendersLagged =
    "half of p99 passed before sending: the tool needs more cores or --senders";

// With so many decimals, or else "-".
std::string Decimal(std::optional<double> number, int decimals);

// Others' text, with U+FFFD for each byte that is not UTF-8.
std::string ValidUtf8(std::string_view text);

// The same, with a space for each control character.
std::string Printable(std::string_view text);

}  // namespace fuseline
