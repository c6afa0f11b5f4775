// The models that the server has loaded from its folder.

#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <future>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "graph/onnx/import.h"
#include "server/limits.h"
#include "server/models/folder.h"
#include "server/models/statistics.h"
#include "worker/worker.h"

namespace fuseline {

struct ModelOptions {
  std::filesystem::path folder;  // Empty for a server without models.
  Precision precision = Precision::kOwn;
  std::map<std::string, Precision> precision_by_name;
};

struct ServedModel {
  std::string name;
  std::string version;  // An integer.
  std::string_view platform;
  std::shared_ptr<Model> model;
  ModelStatistics statistics;
};

struct ModelState {
  std::string name;
  std::shared_ptr<ServedModel> served;  // Null unless it is ready.
  bool loading = false;
  bool failed = false;  // Its last load, which an earlier version may have outlasted.
  std::string reason;   // Why it is not ready, or why the last attempt to replace it failed.

  // "READY", "LOADING" or "UNAVAILABLE".
  std::string_view word() const;
};

// Thread-safe. Changes to one model take turns, and never hold up a Find or another model. A call
// keeps its ServedModel until it is answered, and no longer: replacing or unloading a model waits
// for those calls, and then frees its memory on the host and the devices.
class ModelRepository {
 public:
  // The `first` models count as loading from now on, so that an early caller is told to try again.
  ModelRepository(ModelOptions options, std::set<std::string> first, const RequestLimits& limits,
                  absl::Span<const std::unique_ptr<Worker>> workers);

  // Tries each of the first models, and logs those that fail.
  void LoadFirst();

  // Reads the model's file and warms it up, and only then replaces the one in service, which a
  // failure leaves alone. Blocks.
  absl::Status Load(const std::string& name);

  // Blocks. Unloading a model twice is harmless.
  absl::Status Unload(const std::string& name);

  // An empty `version` is the one in service. Fails with UNAVAILABLE for a model that is loading,
  // failed or unloaded, and with NOT_FOUND for any other.
  absl::StatusOr<std::shared_ptr<ServedModel>> Find(const std::string& name,
                                                    std::string_view version = "") const;

  // The models that are in service, in the folder or failed, by name.
  std::vector<ModelState> Index() const;

  // Of all that were ever loaded. It reads no folder, which might hang.
  int64_t Count(absl::FunctionRef<bool(const ModelState&)> matches) const;

 private:
  struct Entry {
    ModelState state;
    std::future<std::unique_ptr<ServedModel>> released;  // When the last user drops state.served.
    absl::Mutex turn;                                    // Held throughout a change.
  };

  absl::StatusOr<std::unique_ptr<ServedModel>> Open(const std::string& name);
  absl::StatusOr<std::shared_ptr<Model>> Import(const std::string& name, const ModelFile& file);
  void Replace(Entry& entry, std::unique_ptr<ServedModel> next, std::string reason);

  const ModelOptions options_;
  const std::set<std::string> first_;
  const RequestLimits limits_;
  const absl::Span<const std::unique_ptr<Worker>> workers_;
  std::atomic<int64_t> imports_ = 0;
  mutable absl::Mutex mutex_;
  // Only for names that were in the folder. Entries are never erased, so references stay valid.
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fuseline
