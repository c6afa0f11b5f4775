#include "worker/loaded_plan.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "worker/sha256.h"

namespace fuseline {
namespace {

using SharedBuffer = std::shared_ptr<const DeviceBuffer>;

void EnqueueLaunch(const cl::CommandQueue& queue, cl::Kernel& kernel, const Launch& launch,
                   const cl::Buffer& arena, int stack) {
  kernel.setArg(0, arena);
  queue.enqueueNDRangeKernel(kernel, cl::NullRange,
                             cl::NDRange(launch.groups * launch.group_size, 1, stack),
                             cl::NDRange(launch.group_size, 1, 1));
}

}  // namespace

void LoadedPlan::Enqueue(const cl::CommandQueue& queue, const cl::Buffer& arena, int stack) {
  for (size_t i = 0; i < kernels_.size(); ++i) {
    EnqueueLaunch(queue, kernels_[i], plan_.launches[i], arena, stack);
  }
}

// Residents are made on demand, so a constant that is only ever packed does not stay beside its
// packed form, and is not uploaded again while that exists.
class PlanLoader::Loading {
 public:
  Loading(PlanLoader& loader, const Graph& graph, const Plan& plan, IfCold if_cold)
      : loader_(loader), graph_(graph), plan_(plan), if_cold_(if_cold) {}

  // Adds to `used` the buffers that the kernel must not outlive.
  // NOLINTNEXTLINE(misc-no-recursion): as deep as packings of packings, which is two.
  absl::StatusOr<cl::Kernel> Bind(const Launch& launch, std::vector<SharedBuffer>& used) {
    ASSIGN_OR_RETURN(const cl::Program program, loader_.programs_.Get(launch.source, if_cold_));
    cl::Kernel kernel(program, launch.kernel.c_str());
    cl_uint index = 1;
    for (const int resident : launch.residents) {
      ASSIGN_OR_RETURN(const SharedBuffer buffer, FindOrFill(plan_.residents[resident]));
      kernel.setArg(index++, buffer->handle());
      used.push_back(buffer);
    }
    kernel.setArg(index, launch.arguments.size() * sizeof(uint32_t), launch.arguments.data());
    return kernel;
  }

 private:
  // Equal keys mean equal contents.
  // NOLINTNEXTLINE(misc-no-recursion): see Bind.
  std::string KeyOf(const Resident& resident) const {
    const auto* launch = std::get_if<Launch>(&resident.content);
    if (launch == nullptr) return absl::StrCat(graph_.id, "/", std::get<ValueId>(resident.content));
    std::string recipe = launch->source + absl::StrJoin(launch->arguments, ",");
    for (const int source : launch->residents) recipe += ";" + KeyOf(plan_.residents[source]);
    return Sha256(recipe);
  }

  // NOLINTNEXTLINE(misc-no-recursion): see Bind.
  absl::StatusOr<SharedBuffer> FindOrFill(const Resident& resident) {
    const std::string key = KeyOf(resident);
    {
      const absl::MutexLock lock(loader_.mutex_);
      if (SharedBuffer known = loader_.residents_[key].lock()) return known;
    }
    SharedBuffer buffer = std::make_shared<const DeviceBuffer>(loader_.device_, resident.bytes);
    if (queue_() == nullptr) queue_ = loader_.device_.NewQueue();
    if (const auto* launch = std::get_if<Launch>(&resident.content)) {
      std::vector<SharedBuffer> sources;
      ASSIGN_OR_RETURN(cl::Kernel kernel, Bind(*launch, sources));
      EnqueueLaunch(queue_, kernel, *launch, buffer->handle(), 1);
      queue_.finish();
    } else if (resident.bytes > 0) {
      const Tensor& constant = *graph_.values[std::get<ValueId>(resident.content)].constant();
      queue_.enqueueWriteBuffer(buffer->handle(), CL_FALSE, 0, resident.bytes,
                                constant.data.data());
      queue_.finish();
    }
    // Another thread may have filled the same one meanwhile; all must settle on one copy.
    const absl::MutexLock lock(loader_.mutex_);
    std::weak_ptr<const DeviceBuffer>& entry = loader_.residents_[key];
    if (SharedBuffer known = entry.lock()) return known;
    entry = buffer;
    return buffer;
  }

  PlanLoader& loader_;
  const Graph& graph_;
  const Plan& plan_;
  IfCold if_cold_;
  cl::CommandQueue queue_;  // Made when first needed.
};

absl::StatusOr<std::shared_ptr<LoadedPlan>> PlanLoader::Load(const Graph& graph, Plan plan,
                                                             IfCold if_cold) {
  {
    const absl::MutexLock lock(mutex_);
    absl::erase_if(residents_, [](const auto& entry) { return entry.second.expired(); });
  }
  auto loaded = std::make_shared<LoadedPlan>();
  RETURN_IF_ERROR(Guarded([&]() -> absl::Status {
    Loading loading(*this, graph, plan, if_cold);
    for (Launch& launch : plan.launches) {
      ASSIGN_OR_RETURN(loaded->kernels_.emplace_back(), loading.Bind(launch, loaded->residents_));
      std::string().swap(launch.source);
    }
    return absl::OkStatus();
  }));
  plan.residents.clear();
  loaded->plan_ = std::move(plan);
  return loaded;
}

}  // namespace fuseline
