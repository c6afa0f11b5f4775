#include "worker/loaded_plan.h"

#include <atomic>
#include <chrono>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "worker/sha256.h"

namespace fuseline {
namespace {

void EnqueueLaunch(const cl::CommandQueue& queue, cl::Kernel& kernel, const Launch& launch,
                   const cl::Buffer& arena, int stack, cl::Event* event = nullptr) {
  kernel.setArg(0, arena);
  queue.enqueueNDRangeKernel(kernel, cl::NullRange,
                             cl::NDRange(launch.groups * launch.group_size, 1, stack),
                             cl::NDRange(launch.group_size, 1, 1), nullptr, event);
}

// Before anything is compiled, allocated or evicted for it.
absl::Status CheckFits(const Plan& plan, const DeviceInfo& device) {
  int64_t bytes = plan.arena_bytes;
  std::vector<bool> counted(plan.residents.size());
  for (const Launch& launch : plan.launches) {
    for (const int i : launch.residents) {
      if (!counted[i]) bytes += plan.residents[i].bytes;
      counted[i] = true;
    }
  }
  if (bytes <= device.usable_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("it needs ", bytes, " bytes of the device's memory, but the limit is ",
                   device.usable_bytes, " (--max-device-memory)"));
}

}  // namespace

void LoadedPlan::Enqueue(const cl::CommandQueue& queue, const cl::Buffer& arena, int stack,
                         std::vector<cl::Event>* events) {
  for (size_t i = 0; i < kernels_.size(); ++i) {
    EnqueueLaunch(queue, kernels_[i], plan_.launches[i], arena, stack,
                  events == nullptr ? nullptr : &events->emplace_back());
  }
}

struct SharedResident {
  absl::Mutex filling;
  std::atomic<bool> filled = false;
  std::unique_ptr<const DeviceBuffer> buffer;  // Never changes once it is filled.
};

// Fills only the residents that the plan's kernels lack, and what those are made from. So a
// constant that is only ever packed does not stay beside its packed form, nor is it uploaded again.
class PlanLoader::Loading {
 public:
  // Asks for every program at once, so that they build side by side.
  Loading(PlanLoader& loader, const Graph& graph, const Plan& plan, absl::Duration allowance,
          IfCold if_cold)
      : loader_(loader), graph_(graph), plan_(plan), allowance_(allowance), if_cold_(if_cold) {
    for (const Resident& resident : plan.residents) slots_.push_back({KeyOf(resident)});
    for (const Launch& launch : plan.launches) ProgramOf(launch);
  }

  // Before any memory is taken, which nobody could evict during a compile.
  absl::Status AwaitPrograms() const {
    for (const auto& [source, program] : programs_) {
      const auto& built = program.built;
      if (if_cold_ == IfCold::kFail && (!built.valid() || built.wait_for(std::chrono::seconds(0)) !=
                                                              std::future_status::ready)) {
        return absl::UnavailableError("a program is not compiled yet");
      }
      RETURN_IF_ERROR(built.get().status());
    }
    return absl::OkStatus();
  }

  void FillResidents() {
    AddReaders(plan_.launches, +1);
    for (size_t i = slots_.size(); i-- > 0;) {
      Slot& slot = slots_[i];
      if (slot.readers == 0) continue;
      slot.shared = Share(slot.key);
      slot.lacking = !slot.shared->filled;
      if (slot.lacking) AddReaders(RecipeOf(plan_.residents[i]), +1);
    }
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (!slots_[i].lacking) continue;
      Fill(plan_.residents[i], *slots_[i].shared);
      AddReaders(RecipeOf(plan_.residents[i]), -1);
    }
  }

  // The kernel must not outlive `Residents()`.
  cl::Kernel Bind(const Launch& launch) {
    cl::Kernel kernel(*ProgramOf(launch).built.get(), launch.kernel.c_str());
    cl_uint index = 1;
    for (const int i : launch.residents) kernel.setArg(index++, slots_[i].shared->buffer->handle());
    kernel.setArg(index, launch.arguments.size() * sizeof(uint32_t), launch.arguments.data());
    return kernel;
  }

  std::vector<std::shared_ptr<SharedResident>> Residents() const {
    std::vector<std::shared_ptr<SharedResident>> residents;
    for (const Slot& slot : slots_) {
      if (slot.shared != nullptr) residents.push_back(slot.shared);
    }
    return residents;
  }

 private:
  struct Slot {
    std::string key;  // Equal keys mean equal contents.
    int readers = 0;
    bool lacking = false;  // It was not filled when this plan first looked.
    std::shared_ptr<SharedResident> shared;
  };

  static absl::Span<const Launch> RecipeOf(const Resident& resident) {
    const auto* launches = std::get_if<std::vector<Launch>>(&resident.content);
    return launches == nullptr ? absl::Span<const Launch>() : *launches;
  }

  const Constant& ConstantOf(const Resident& resident) const {
    return std::get<Constant>(graph_.values[std::get<ValueId>(resident.content)].source);
  }

  // Many launches have one source, whose digest is costly.
  const Program& ProgramOf(const Launch& launch) {
    const auto [program, added] = programs_.try_emplace({launch.source.get(), launch.options});
    if (added)
      program->second = loader_.programs_.Request(*launch.source, launch.options, if_cold_);
    return program->second;
  }

  std::string KeyOf(const Resident& resident) {
    if (std::holds_alternative<ValueId>(resident.content)) return ConstantOf(resident).key;
    std::string recipe;
    for (const Launch& launch : RecipeOf(resident)) {
      absl::StrAppend(&recipe, ProgramOf(launch).digest, absl::StrJoin(launch.arguments, ","));
      for (const int i : launch.residents)
        absl::StrAppend(&recipe, ";", slots_[i].key.size(), ":", slots_[i].key);
    }
    return Sha256(recipe);
  }

  void AddReaders(absl::Span<const Launch> launches, int change) {
    for (const Launch& launch : launches) {
      for (const int i : launch.residents) {
        slots_[i].readers += change;
        if (slots_[i].readers == 0) slots_[i].shared = nullptr;
      }
    }
  }

  // What every plan uses for this key.
  std::shared_ptr<SharedResident> Share(const std::string& key) {
    const absl::MutexLock lock(loader_.mutex_);
    std::weak_ptr<SharedResident>& entry = loader_.residents_[key];
    std::shared_ptr<SharedResident> shared = entry.lock();
    if (shared == nullptr) entry = shared = std::make_shared<SharedResident>();
    return shared;
  }

  void Fill(const Resident& resident, SharedResident& shared) {
    const absl::MutexLock lock(shared.filling);
    if (shared.filled) return;
    const Watchdog::Errand errand(loader_.device_.watchdog, allowance_);
    shared.buffer.reset();  // Of an attempt that failed.
    shared.buffer = std::make_unique<const DeviceBuffer>(loader_.device_, resident.bytes);
    const cl::Buffer& buffer = shared.buffer->handle();
    std::vector<cl::Event> events;
    for (const Launch& launch : RecipeOf(resident)) {
      cl::Kernel kernel = Bind(launch);
      EnqueueLaunch(loader_.queue_, kernel, launch, buffer, 1, &events.emplace_back());
    }
    if (std::holds_alternative<ValueId>(resident.content) && resident.bytes > 0) {
      loader_.queue_.enqueueWriteBuffer(buffer, CL_FALSE, 0, resident.bytes,
                                        ConstantOf(resident).tensor->data.data(), nullptr,
                                        &events.emplace_back());
    }
    for (const cl::Event& event : events) event.wait();
    shared.filled = true;
  }

  PlanLoader& loader_;
  const Graph& graph_;
  const Plan& plan_;
  absl::Duration allowance_;
  IfCold if_cold_;
  absl::flat_hash_map<std::pair<const std::string*, std::string_view>, Program> programs_;
  std::vector<Slot> slots_;  // For each resident.
};

absl::StatusOr<std::shared_ptr<LoadedPlan>> PlanLoader::Load(const Graph& graph, Plan plan,
                                                             double work, IfCold if_cold) {
  RETURN_IF_ERROR(CheckFits(plan, device_.info));
  {
    const absl::MutexLock lock(mutex_);
    absl::erase_if(residents_, [](const auto& entry) { return entry.second.expired(); });
  }
  auto loaded = std::make_shared<LoadedPlan>();
  loaded->allowance_ = device_.Allowance(work);
  RETURN_IF_ERROR(Guarded([&]() -> absl::Status {
    Loading loading(*this, graph, plan, loaded->allowance_, if_cold);
    RETURN_IF_ERROR(loading.AwaitPrograms());
    loading.FillResidents();
    loaded->residents_ = loading.Residents();
    for (const Launch& launch : plan.launches) loaded->kernels_.push_back(loading.Bind(launch));
    return absl::OkStatus();
  }));
  for (Launch& launch : plan.launches) launch.source = nullptr;
  plan.residents.clear();
  loaded->plan_ = std::move(plan);
  return loaded;
}

}  // namespace fuseline
