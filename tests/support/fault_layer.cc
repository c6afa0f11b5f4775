// An OpenCL layer that makes a real driver fail. OPENCL_LAYERS names this library, and FAULTS a
// folder. A file there named for a fault makes it strike always, and NAME.once the next time only.
//
//   allocation      A buffer cannot be made. If the file holds a number, only a larger one.
//   compile         A program does not build.
//   compiler_crash  The process dies in the compiler.
//   compiler_hang   The compiler never returns.
//   launch          A kernel cannot be queued.
//   kernel          A kernel does not run, and only its event says so.
//   hang            A kernel does not start until that file goes. hang.once becomes `hanging`.
//   lose            From this kernel on, nothing in its context works.
//   context         A context cannot be made.
//   slow_exit       After main, the driver takes as many seconds to unload as the file says.

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <mutex>
#include <set>
#include <string>
#include <thread>

namespace {

cl_icd_dispatch driver;
cl_icd_dispatch layer;

std::string PathOf(const std::string& fault) { return secure_getenv("FAULTS") + ("/" + fault); }
bool Exists(const std::string& fault) { return access(PathOf(fault).c_str(), F_OK) == 0; }
bool Strikes(const std::string& fault) {
  return Exists(fault) || unlink(PathOf(fault + ".once").c_str()) == 0;
}

class LostContexts {
 public:
  static LostContexts& Get() {
    static auto& contexts = *new LostContexts;
    return contexts;
  }

  void Set(cl_context context, bool lost) {
    const std::scoped_lock lock(mutex_);
    lost ? void(lost_.insert(context)) : void(lost_.erase(context));
  }

  bool Has(cl_context context) {
    const std::scoped_lock lock(mutex_);
    return lost_.contains(context);
  }

 private:
  std::mutex mutex_;
  std::set<cl_context> lost_;
};

cl_context ContextOf(cl_command_queue queue) {
  cl_context context = nullptr;
  driver.clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context),
                               static_cast<void*>(&context), nullptr);
  return context;
}

std::nullptr_t Refuse(cl_int error, cl_int* result) {
  if (result != nullptr) *result = error;
  return nullptr;
}

cl_context CreateContext(const cl_context_properties* properties, cl_uint count,
                         const cl_device_id* devices,
                         void (*notify)(const char*, const void*, size_t, void*), void* data,
                         cl_int* error) {
  if (Strikes("context")) return Refuse(CL_DEVICE_NOT_AVAILABLE, error);
  cl_context context = driver.clCreateContext(properties, count, devices, notify, data, error);
  LostContexts::Get().Set(context, false);
  return context;
}

cl_mem CreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host,
                    cl_int* error) {
  if (LostContexts::Get().Has(context)) return Refuse(CL_OUT_OF_RESOURCES, error);
  size_t largest = 0;
  std::ifstream(PathOf("allocation")) >> largest;
  if (size > largest && Strikes("allocation")) {
    return Refuse(CL_MEM_OBJECT_ALLOCATION_FAILURE, error);
  }
  return driver.clCreateBuffer(context, flags, size, host, error);
}

cl_int BuildProgram(cl_program program, cl_uint count, const cl_device_id* devices,
                    const char* options, void (*notify)(cl_program, void*), void* data) {
  cl_program_binary_type type = CL_PROGRAM_BINARY_TYPE_NONE;
  cl_device_id device = nullptr;
  driver.clGetProgramInfo(program, CL_PROGRAM_DEVICES, sizeof(cl_device_id),
                          static_cast<void*>(&device), nullptr);
  driver.clGetProgramBuildInfo(program, device, CL_PROGRAM_BINARY_TYPE, sizeof type, &type,
                               nullptr);
  // The server's check of a device builds with no options.
  if (type == CL_PROGRAM_BINARY_TYPE_NONE && options != nullptr && *options != '\0') {
    if (Strikes("compile")) return CL_BUILD_PROGRAM_FAILURE;
    if (Strikes("compiler_crash")) raise(SIGKILL);
    if (Strikes("compiler_hang")) std::this_thread::sleep_for(std::chrono::hours(1));
  }
  return driver.clBuildProgram(program, count, devices, options, notify, data);
}

void HangWhile(const char* file, cl_command_queue queue) {
  cl_event gate = driver.clCreateUserEvent(ContextOf(queue), nullptr);
  driver.clRetainEvent(gate);
  std::thread([=] {
    while (Exists(file)) usleep(10'000);
    driver.clSetUserEventStatus(gate, CL_COMPLETE);
    driver.clReleaseEvent(gate);
  }).detach();
  driver.clEnqueueBarrierWithWaitList(queue, 1, &gate, nullptr);
  driver.clReleaseEvent(gate);
}

cl_int EnqueueKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                     const size_t* offset, const size_t* global, const size_t* local,
                     cl_uint awaited, const cl_event* events, cl_event* event) {
  cl_context context = ContextOf(queue);
  if (LostContexts::Get().Has(context)) return CL_OUT_OF_RESOURCES;
  if (Strikes("lose")) {
    LostContexts::Get().Set(context, true);
    return CL_OUT_OF_RESOURCES;
  }
  if (Strikes("launch")) return CL_OUT_OF_RESOURCES;
  if (event != nullptr && Strikes("kernel")) {
    *event = driver.clCreateUserEvent(context, nullptr);
    return driver.clSetUserEventStatus(*event, CL_OUT_OF_RESOURCES);
  }
  if (Exists("hang")) HangWhile("hang", queue);
  if (rename(PathOf("hang.once").c_str(), PathOf("hanging").c_str()) == 0)
    HangWhile("hanging", queue);
  return driver.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, awaited,
                                       events, event);
}

[[gnu::destructor]] void Unload() {
  int seconds = 0;
  std::ifstream(PathOf("slow_exit")) >> seconds;
  std::this_thread::sleep_for(std::chrono::seconds(seconds));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cl_int clGetLayerInfo(cl_layer_info name, size_t /*size*/, void* value, size_t* size) {
  constexpr cl_layer_api_version kVersion = CL_LAYER_API_VERSION_100;
  if (name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  if (value != nullptr) std::memcpy(value, &kVersion, sizeof kVersion);
  if (size != nullptr) *size = sizeof kVersion;
  return CL_SUCCESS;
}

// The loader fills the entries that a layer leaves null.
cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch* target, cl_uint* own_entries,
                   const cl_icd_dispatch** own) {
  std::memcpy(&driver, target, std::min(sizeof driver, entries * sizeof(void*)));
  layer.clCreateContext = CreateContext;
  layer.clCreateBuffer = CreateBuffer;
  layer.clBuildProgram = BuildProgram;
  layer.clEnqueueNDRangeKernel = EnqueueKernel;
  *own = &layer;
  *own_entries = sizeof layer / sizeof(void*);
  return CL_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
