// Triton's config.pbtxt, which Fuseline never obeys, and reads only to warn.

#pragma once

#include <string>
#include <vector>

namespace fuseline {

// For each setting in the text that would have changed answers: its name, and what happens instead.
// Never fails, and repeats none of the text.
std::vector<std::string> SettingsThatChangeAnswers(std::string config);

}  // namespace fuseline
