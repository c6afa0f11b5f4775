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
                   const cl::Buffer& arena, int stack, cl::Event* event = nullptr) {
  kernel.setArg(0, arena);
  queue.enqueueNDRangeKernel(kernel, cl::NullRange,
                             cl::NDRange(launch.groups * launch.group_size, 1, stack),
                             cl::NDRange(launch.group_size, 1, 1), nullptr, event);
}

}  // namespace

void LoadedPlan::Enqueue(const cl::CommandQueue& queue, const cl::Buffer& arena, int stack,
                         std::vector<cl::Event>* events) {
  for (size_t i = 0; i < kernels_.size(); ++i) {
    EnqueueLaunch(queue, kernels_[i], plan_.launches[i], arena, stack,
                  events == nullptr ? nullptr : &events->emplace_back());
  }
}

// Fills only the residents that the plan's kernels lack, and what those are made from. So a
// constant that is only ever packed does not stay beside its packed form, nor is it uploaded again.
class PlanLoader::Loading {
 public:
  Loading(PlanLoader& loader, const Graph& graph, const Plan& plan, IfCold if_cold)
      : loader_(loader),
        graph_(graph),
        plan_(plan),
        if_cold_(if_cold),
        slots_(plan.residents.size()) {}

  absl::Status FillResidents() {
    for (size_t i = 0; i < slots_.size(); ++i) slots_[i].key = KeyOf(plan_.residents[i]);
    AddReaders(plan_.launches, +1);
    for (size_t i = slots_.size(); i-- > 0;) {
      if (slots_[i].readers == 0) continue;
      slots_[i].buffer = Share(slots_[i].key, nullptr);
      if (slots_[i].buffer == nullptr) AddReaders(RecipeOf(plan_.residents[i]), +1);
    }
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (slots_[i].readers == 0 || slots_[i].buffer != nullptr) continue;
      ASSIGN_OR_RETURN(const SharedBuffer filled, Fill(plan_.residents[i]));
      slots_[i].buffer = Share(slots_[i].key, filled);
      AddReaders(RecipeOf(plan_.residents[i]), -1);
    }
    return absl::OkStatus();
  }

  // The kernel must not outlive `Buffers()`.
  absl::StatusOr<cl::Kernel> Bind(const Launch& launch) {
    ASSIGN_OR_RETURN(const cl::Program program,
                     loader_.programs_.Get(launch.source, launch.options, if_cold_));
    cl::Kernel kernel(program, launch.kernel.c_str());
    cl_uint index = 1;
    for (const int i : launch.residents) kernel.setArg(index++, slots_[i].buffer->handle());
    kernel.setArg(index, launch.arguments.size() * sizeof(uint32_t), launch.arguments.data());
    return kernel;
  }

  std::vector<SharedBuffer> Buffers() const {
    std::vector<SharedBuffer> buffers;
    for (const Slot& slot : slots_) {
      if (slot.buffer != nullptr) buffers.push_back(slot.buffer);
    }
    return buffers;
  }

 private:
  struct Slot {
    std::string key;  // Equal keys mean equal contents.
    int readers = 0;
    SharedBuffer buffer;
  };

  static absl::Span<const Launch> RecipeOf(const Resident& resident) {
    const auto* launches = std::get_if<std::vector<Launch>>(&resident.content);
    return launches == nullptr ? absl::Span<const Launch>() : *launches;
  }

  const Constant& ConstantOf(const Resident& resident) const {
    return std::get<Constant>(graph_.values[std::get<ValueId>(resident.content)].source);
  }

  std::string KeyOf(const Resident& resident) const {
    if (std::holds_alternative<ValueId>(resident.content)) return ConstantOf(resident).key;
    std::string recipe;
    for (const Launch& launch : RecipeOf(resident)) {
      absl::StrAppend(&recipe, launch.source, absl::StrJoin(launch.arguments, ","));
      for (const int i : launch.residents)
        absl::StrAppend(&recipe, ";", slots_[i].key.size(), ":", slots_[i].key);
    }
    return Sha256(recipe);
  }

  void AddReaders(absl::Span<const Launch> launches, int change) {
    for (const Launch& launch : launches) {
      for (const int i : launch.residents) {
        slots_[i].readers += change;
        if (slots_[i].readers == 0) slots_[i].buffer = nullptr;
      }
    }
  }

  // The buffer that every plan uses for this key: `offered`, unless another is there already.
  SharedBuffer Share(const std::string& key, SharedBuffer offered) {
    const absl::MutexLock lock(loader_.mutex_);
    std::weak_ptr<const DeviceBuffer>& entry = loader_.residents_[key];
    if (SharedBuffer known = entry.lock()) return known;
    entry = offered;
    return offered;
  }

  absl::StatusOr<SharedBuffer> Fill(const Resident& resident) {
    SharedBuffer buffer = std::make_shared<const DeviceBuffer>(loader_.device_, resident.bytes);
    if (queue_() == nullptr) queue_ = loader_.device_.NewQueue();
    for (const Launch& launch : RecipeOf(resident)) {
      ASSIGN_OR_RETURN(cl::Kernel kernel, Bind(launch));
      EnqueueLaunch(queue_, kernel, launch, buffer->handle(), 1);
    }
    if (std::holds_alternative<ValueId>(resident.content) && resident.bytes > 0) {
      queue_.enqueueWriteBuffer(buffer->handle(), CL_FALSE, 0, resident.bytes,
                                ConstantOf(resident).tensor->data.data());
    }
    queue_.finish();
    return buffer;
  }

  PlanLoader& loader_;
  const Graph& graph_;
  const Plan& plan_;
  IfCold if_cold_;
  std::vector<Slot> slots_;  // For each resident.
  cl::CommandQueue queue_;   // Made when first needed.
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
    RETURN_IF_ERROR(loading.FillResidents());
    loaded->residents_ = loading.Buffers();
    for (Launch& launch : plan.launches) {
      ASSIGN_OR_RETURN(loaded->kernels_.emplace_back(), loading.Bind(launch));
      std::string().swap(launch.source);
    }
    return absl::OkStatus();
  }));
  plan.residents.clear();
  loaded->plan_ = std::move(plan);
  return loaded;
}

}  // namespace fuseline
