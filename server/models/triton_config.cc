#include "server/models/triton_config.h"

#include <array>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "re2/re2.h"

namespace fuseline {
namespace {

struct Setting {
  std::string_view name;
  std::string_view instead;
};

constexpr auto kSettings = std::to_array<Setting>({
    {"version_policy", "the highest version is served"},
    {"default_model_filename", "the file is model.onnx"},
    {"cc_model_filenames", "the file is model.onnx"},
    {"model_repository_agents", "the file is read as it is"},
    {"reshape", "tensors have the model's own shapes"},
    {"allow_ragged_batch", "tensors have the model's own shapes"},
    {"batch_input", "requests supply every input"},
    {"batch_output", "outputs are returned whole"},
    {"label_filename", "classification is refused"},
    {"sequence_batching", "no state is kept between requests"},
    {"ensemble_scheduling", "no other model is run"},
    {"decoupled", "each request gets one response"},
    {"model_operations", "custom operators are refused"},
    {"execution_accelerators", "--precision sets the precision"},
});

}  // namespace

std::vector<std::string> SettingsThatChangeAnswers(std::string config) {
  // Without its strings and comments, the text has only names, numbers and punctuation.
  const RE2 prose(R"("(\\.|[^"\\])*"|'(\\.|[^'\\])*'|#.*)", RE2::Latin1);
  RE2::GlobalReplace(&config, prose, "''");
  std::vector<std::string> found;
  for (const auto& [name, instead] : kSettings) {
    // A flag that is set to false changes nothing.
    if (RE2::PartialMatch(config, absl::StrCat(R"(\b)", name, R"(\b\s*([^:\s]|:\s*[^fF\s]))"))) {
      found.push_back(absl::StrCat(name, " (", instead, ")"));
    }
  }
  return found;
}

}  // namespace fuseline
