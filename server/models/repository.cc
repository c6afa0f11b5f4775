#include "server/models/repository.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "files/file.h"
#include "files/graph_file.h"
#include "graph/failure.h"
#include "server/decode_graph.h"
#include "server/graph_model.h"
#include "server/log.h"
#include "server/models/triton_config.h"
#include "server/warm_up.h"
#include "worker/task_pool.h"

namespace fuseline {
namespace {

// A parser's message may quote its file. This one is a line of UTF-8 that fits gRPC's trailers.
absl::Status Tidy(const absl::Status& failure) {
  constexpr size_t kMostBytes = 1500;
  absl::Status tidy(failure.code(), Printable(failure.message().substr(0, kMostBytes)));
  if (const std::optional<Failure> cause = GetFailure(failure)) SetFailure(*cause, tidy);
  return tidy;
}

void WarnOfTritonConfig(const std::string& name, const ModelFile& file) {
  const absl::StatusOr<std::string> config = ReadFile(file.triton_config);
  if (!config.ok()) return;
  LOG(INFO) << "model " << Quote(name) << ": config.pbtxt is not needed, and is not used";
  if (const std::vector<std::string> found = SettingsThatChangeAnswers(*config); !found.empty()) {
    LOG(WARNING) << "model " << Quote(name) << ": in Triton, these settings of config.pbtxt would "
                 << "have changed answers: " << absl::StrJoin(found, ", ");
  }
}

absl::Status NoSuchModel(std::string_view name) {
  return absl::NotFoundError(absl::StrCat("no model named ", Quote(name), " has been loaded"));
}

}  // namespace

std::string_view ModelState::word() const {
  if (served != nullptr) return "READY";
  return loading ? "LOADING" : "UNAVAILABLE";
}

ModelRepository::ModelRepository(ModelOptions options, std::set<std::string> first,
                                 const RequestLimits& limits,
                                 absl::Span<const std::unique_ptr<Worker>> workers)
    : options_(std::move(options)), first_(std::move(first)), limits_(limits), workers_(workers) {
  for (const std::string& name : first_) entries_[name].state.loading = true;
}

void ModelRepository::LoadFirst() {
  LOG_IF(WARNING, first_.empty() && !options_.folder.empty())
      << "the model folder holds no models yet";
  for (const auto& [name, precision] : options_.precision_by_name) {
    LOG_IF(WARNING, !first_.contains(name))
        << "--precision names " << Quote(name) << ", which is not in the model folder";
  }
  TaskPool loaders(4);
  for (const std::string& name : first_) {
    loaders.Schedule([this, name] { Load(name).IgnoreError(); });
  }
}

absl::StatusOr<std::shared_ptr<Model>> ModelRepository::Import(const std::string& name,
                                                               const ModelFile& file) {
  std::string id = absl::StrCat("model", ++imports_);
  const auto chosen = options_.precision_by_name.find(name);
  const Precision precision =
      chosen == options_.precision_by_name.end() ? options_.precision : chosen->second;
  if (file.is_onnx()) return ImportOnnx(file.path, std::move(id), precision);

  LOG_IF(WARNING, precision != Precision::kOwn)
      << "model " << Quote(name) << ": --precision does not apply to a graph file";
  ASSIGN_OR_RETURN(const v1::Graph message, ReadGraphFile(file.path));
  ASSIGN_OR_RETURN(std::shared_ptr<const Graph> graph, DecodeGraph(message, std::move(id)));
  return MakeGraphModel(std::move(graph));
}

absl::StatusOr<std::unique_ptr<ServedModel>> ModelRepository::Open(const std::string& name) {
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(const ModelFile file, FindModelFile(options_.folder, name));
  WarnOfTritonConfig(name, file);
  ASSIGN_OR_RETURN(std::shared_ptr<Model> model, Import(name, file));
  RETURN_IF_ERROR(WarmUp(model, workers_, limits_));
  LOG(INFO) << "model " << Quote(name) << ": loaded version " << file.version << " in "
            << absl::Trunc(absl::Now() - start, absl::Milliseconds(1));
  return std::make_unique<ServedModel>(name, absl::StrCat(file.version),
                                       file.is_onnx() ? "onnx_onnxv1" : "fuseline_graph",
                                       std::move(model));
}

void ModelRepository::Replace(Entry& entry, std::unique_ptr<ServedModel> next, std::string reason) {
  // The last user, often a device's thread, hands the model back instead of freeing it.
  std::promise<std::unique_ptr<ServedModel>> release;
  std::future<std::unique_ptr<ServedModel>> old =
      std::exchange(entry.released, release.get_future());
  std::shared_ptr<ServedModel> served(next.release(),
                                      [release = std::move(release)](ServedModel* model) mutable {
                                        release.set_value(std::unique_ptr<ServedModel>(model));
                                      });
  {
    const absl::MutexLock lock(mutex_);
    entry.state = {.served = std::move(served), .reason = std::move(reason)};
  }
  if (old.valid()) old.get().reset();
  for (const std::unique_ptr<Worker>& worker : workers_) worker->FreeDeadGraphs();
}

absl::Status ModelRepository::Load(const std::string& name) {
  if (options_.folder.empty()) {
    return absl::FailedPreconditionError("the server was started without --models");
  }
  // Only to keep unknown names out of `entries_`. Open looks again, once it is this call's turn.
  const absl::Status located = FindModelFile(options_.folder, name).status();
  Entry* entry = nullptr;
  {
    const absl::MutexLock lock(mutex_);
    if ((absl::IsNotFound(located) || absl::IsInvalidArgument(located)) &&
        !entries_.contains(name)) {
      return absl::StatusBuilder(located).SetPrepend() << "model " << Quote(name) << ": ";
    }
    entry = &entries_[name];
  }
  const absl::MutexLock turn(entry->turn);
  {
    const absl::MutexLock lock(mutex_);
    entry->state.loading = true;
  }
  absl::StatusOr<std::unique_ptr<ServedModel>> opened = Open(name);
  if (opened.ok()) {
    Replace(*entry, *std::move(opened), "");
    return absl::OkStatus();
  }
  const absl::Status failure = Tidy(opened.status());
  LOG(ERROR) << "model " << Quote(name) << " failed to load: " << failure.message();
  const absl::MutexLock lock(mutex_);
  entry->state.loading = false;
  entry->state.failed = true;
  entry->state.reason = failure.message();
  return absl::StatusBuilder(failure).SetPrepend() << "model " << Quote(name) << ": ";
}

absl::Status ModelRepository::Unload(const std::string& name) {
  Entry* entry = nullptr;
  {
    const absl::MutexLock lock(mutex_);
    if (!entries_.contains(name)) return NoSuchModel(name);
    entry = &entries_[name];
  }
  const absl::MutexLock turn(entry->turn);
  Replace(*entry, nullptr, "unloaded");
  LOG(INFO) << "model " << Quote(name) << ": unloaded";
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<ServedModel>> ModelRepository::Find(const std::string& name,
                                                                   std::string_view version) const {
  const absl::ReaderMutexLock lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) return NoSuchModel(name);
  const ModelState& state = found->second.state;
  if (state.served == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        "model ", Quote(name), " is not ready: ", state.loading ? "loading" : state.reason));
  }
  if (!version.empty() && version != state.served->version) {
    return absl::NotFoundError(absl::StrCat("model ", Quote(name), " is served in version ",
                                            state.served->version, ", not ", Quote(version)));
  }
  return state.served;
}

std::vector<ModelState> ModelRepository::Index() const {
  std::set<std::string> names = ListModelNames(options_.folder).value_or(std::set<std::string>());
  const absl::ReaderMutexLock lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    if (entry.state.served != nullptr || entry.state.failed) names.insert(name);
  }
  std::vector<ModelState> states;
  for (const std::string& name : names) {
    const auto found = entries_.find(name);
    states.push_back(found == entries_.end() ? ModelState{.reason = "not loaded"}
                                             : found->second.state);
    states.back().name = name;
  }
  return states;
}

int64_t ModelRepository::Count(absl::FunctionRef<bool(const ModelState&)> matches) const {
  const absl::ReaderMutexLock lock(mutex_);
  return std::ranges::count_if(entries_ | std::views::values, matches, &Entry::state);
}

}  // namespace fuseline
