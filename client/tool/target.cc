#include "client/tool/target.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/tool/operation.h"
#include "files/graph_file.h"
#include "graph/failure.h"

namespace fuseline {
namespace {

absl::StatusOr<v1::Model> FindModel(Client& client, std::string_view name) {
  ASSIGN_OR_RETURN(const v1::ListModelsResponse listing, client.ListModels());
  const auto model = std::ranges::find(listing.models(), name, &v1::Model::name);
  if (model == listing.models().end()) {
    return absl::NotFoundError(absl::StrCat("the server has no model named ", Quote(name)));
  }
  if (model->state() == "READY") return *model;
  return absl::UnavailableError(
      absl::StrCat("model ", Quote(name),
                   " is not ready: ", model->state() == "LOADING" ? "loading" : model->reason()));
}

absl::StatusOr<Target> Read(Client& client, std::string_view word,
                            absl::Span<const std::string> settings) {
  if (absl::ConsumePrefix(&word, kModelPrefix)) return FindModel(client, word);
  const bool is_path = word.find_first_of("./") != std::string_view::npos;
  std::error_code error;
  if (is_path ? !std::filesystem::exists(word, error) : !IsOperator(word)) {
    absl::StatusOr<v1::Model> model = FindModel(client, word);
    if (!absl::IsNotFound(model.status())) return model;
  }
  if (is_path) return ReadGraphFile(word);
  return ParseOperation(word, settings);
}

}  // namespace

absl::StatusOr<Target> ReadTarget(Client& client, std::string_view word,
                                  absl::Span<const std::string> settings) {
  ASSIGN_OR_RETURN(Target target, Read(client, word, settings));
  if (settings.empty() || std::holds_alternative<v1::Node>(target)) return target;
  return absl::InvalidArgumentError(
      "--set is for operators; a graph or a model has its own settings");
}

}  // namespace fuseline
