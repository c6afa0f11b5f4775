// Kinds of flag that both programs' command lines have.

#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"

namespace fuseline {

struct Bounds {
  double lowest;
  double highest;
  bool whole = false;
};

// Throws, as CLI11 wants of a bad value. Unlike CLI::Range, it refuses NaN.
inline double ParseNumber(const std::string& flag, std::string_view text, const Bounds& bounds) {
  double number = 0;
  if (absl::SimpleAtod(text, &number) && number >= bounds.lowest && number <= bounds.highest &&
      (!bounds.whole || number == std::trunc(number))) {
    return number;
  }
  throw CLI::ValidationError(
      flag, absl::StrFormat("expected a %snumber from %.10g to %.10g, but got \"%s\"",
                            bounds.whole ? "whole " : "", bounds.lowest, bounds.highest, text));
}

template <typename Set>
CLI::Option* AddNumber(CLI::App& app, const std::string& flag, const std::string& unit,
                       Bounds bounds, Set set, const std::string& help) {
  const auto parse = [=](const std::string& text) { set(ParseNumber(flag, text, bounds)); };
  return app.add_option_function<std::string>(flag, parse, help)->type_name(unit);
}

inline CLI::Option* AddSeconds(CLI::App& app, const std::string& flag, absl::Duration& duration,
                               const std::string& help, double least = 0) {
  const auto set = [&duration](double seconds) { duration = absl::Seconds(seconds); };
  return AddNumber(app, flag, "SECONDS", {least, 1e6}, set, help)
      ->default_str(absl::StrCat(absl::ToDoubleSeconds(duration)));
}

// The first choice is the default.
template <typename T>
CLI::Option* AddChoice(CLI::App& app, const std::string& flag, T& value,
                       const std::vector<std::pair<std::string, T>>& choices,
                       const std::string& help) {
  const auto set = [&value, choices](const std::string& word) {
    value = std::ranges::find(choices, word, &std::pair<std::string, T>::first)->second;
  };
  return app.add_option_function<std::string>(flag, set, help)
      ->type_name("")
      ->check(CLI::IsMember(choices))
      ->default_str(choices.front().first);
}

}  // namespace fuseline
