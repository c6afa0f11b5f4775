// Tells TSan how the prebuilt Abseil and gRPC order threads, which they do with atomics that it
// cannot see. Each function here takes the place of the library's own, for the libraries too.

#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "grpc/grpc.h"
#include "grpc/slice.h"

extern "C" void AnnotateIgnoreReadsBegin(const char* file, int line);
extern "C" void AnnotateIgnoreReadsEnd(const char* file, int line);

namespace {

// Calls the library's definition of the function that calls this. Each use has its own `Site`.
template <typename Result = void, auto Site = [] {}, typename... Arguments>
[[gnu::noinline]] Result Original(Arguments... arguments) {
  static void* const original = [caller = __builtin_return_address(0)] {
    Dl_info info = {};
    if (dladdr(caller, &info) == 0 || info.dli_sname == nullptr) std::abort();
    return dlsym(RTLD_NEXT, info.dli_sname);
  }();
  return reinterpret_cast<Result (*)(Arguments...)>(original)(std::move(arguments)...);
}

void Acquire(const void* object) { __tsan_acquire(const_cast<void*>(object)); }
void Release(const void* object) { __tsan_release(const_cast<void*>(object)); }

// Readers release an address of their own, so that they are not ordered among themselves.
const void* Readers(const absl::Mutex* mutex) { return reinterpret_cast<const char*>(mutex) + 4; }

void AcquireAsWriter(const absl::Mutex* mutex) {
  Acquire(mutex);
  Acquire(Readers(mutex));
}

}  // namespace

namespace absl {

using synchronization_internal::KernelTimeout;

void Mutex::lock() {
  Original(this);
  AcquireAsWriter(this);
}

bool Mutex::try_lock() {
  const bool locked = Original<bool>(this);
  if (locked) AcquireAsWriter(this);
  return locked;
}

void Mutex::unlock() {
  Release(this);
  Original(this);
}

void Mutex::lock_shared() {
  Original(this);
  Acquire(this);
}

void Mutex::unlock_shared() {
  Release(Readers(this));
  Original(this);
}

bool Mutex::LockWhenCommon(const Condition& cond, KernelTimeout t, bool write) {
  const bool met = Original<bool>(this, &cond, t, write);
  write ? AcquireAsWriter(this) : Acquire(this);
  return met;
}

bool Mutex::AwaitCommon(const Condition& cond, KernelTimeout t) {
  Release(this);
  const bool met = Original<bool>(this, &cond, t);
  AcquireAsWriter(this);
  return met;
}

bool CondVar::WaitCommon(Mutex* mutex, KernelTimeout t) {
  Release(mutex);
  const bool timed_out = Original<bool>(this, mutex, t);
  AcquireAsWriter(mutex);
  return timed_out;
}

// It runs in the midst of the functions above, on any thread, while the mutex is held.
bool Condition::Eval() const {
  AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
  const bool met = Original<bool>(this);
  AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
  return met;
}

void Notification::Notify() {
  Release(&notified_yet_);
  Original(this);
}

void Notification::WaitForNotification() const {
  Original(this);
  Acquire(&notified_yet_);
}

bool Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  return Original<bool>(this, timeout) && HasBeenNotified();
}

bool Notification::WaitForNotificationWithDeadline(Time deadline) const {
  return Original<bool>(this, deadline) && HasBeenNotified();
}

bool BlockingCounter::DecrementCount() {
  Release(&count_);
  return Original<bool>(this);
}

void BlockingCounter::Wait() {
  Original(this);
  Acquire(&count_);
}

}  // namespace absl

// Every operation of gRPC's, with a callback or without, passes through a completion queue.
// NOLINTBEGIN(misc-use-internal-linkage)

struct grpc_cq_completion;

bool grpc_cq_begin_op(grpc_completion_queue* queue, void* tag) {
  Release(tag);
  return Original<bool>(queue, tag);
}

void grpc_cq_end_op(grpc_completion_queue* queue, void* tag, absl::Status error,
                    void (*done)(void*, grpc_cq_completion*), void* done_argument,
                    grpc_cq_completion* storage, bool internal) {
  Acquire(tag);
  Release(tag);
  Original(queue, tag, std::move(error), done, done_argument, storage, internal);
}

// NOLINTEND(misc-use-internal-linkage)

grpc_event grpc_completion_queue_next(grpc_completion_queue* cq, gpr_timespec deadline,
                                      void* reserved) {
  const auto event = Original<grpc_event>(cq, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE) Acquire(event.tag);
  return event;
}

// A slice gives back the memory that it has borrowed on whichever thread is its last user.

void grpc_slice_unref(grpc_slice s) {
  // Inline and static slices have 0 and 1 in place of a count.
  if (reinterpret_cast<uintptr_t>(s.refcount) > 1) Release(s.refcount);
  Original(s);
}

grpc_slice grpc_slice_new_with_user_data(void* p, size_t len, void (*destroy)(void*),
                                         void* user_data) {
  struct Loan {
    void (*destroy)(void*);
    void* user_data;
    const void* count = nullptr;
  };
  void (*const give_back)(void*) = [](void* argument) {
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(argument));
    Acquire(loan.get());
    Acquire(loan->count);
    loan->destroy(loan->user_data);
  };
  auto* loan = new Loan{destroy, user_data};
  const auto slice = Original<grpc_slice>(p, len, give_back, loan);
  loan->count = slice.refcount;
  Release(loan);
  return slice;
}
