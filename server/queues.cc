#include "server/queues.h"

#include <algorithm>

namespace fuseline {
namespace {

void Poll(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
    const std::unique_ptr<Sequel> sequel(static_cast<Sequel*>(tag));
    (*sequel)(ok);
  }
}

}  // namespace

Queues::Queues(grpc::ServerBuilder& builder)
    : queues_(std::clamp(std::thread::hardware_concurrency() / 4, 1U, 16U)) {
  for (auto& queue : queues_) queue = builder.AddCompletionQueue();
}

Queues::~Queues() {
  for (const auto& queue : queues_) queue->Shutdown();
  for (const auto& queue : queues_) Poll(*queue);
}

// With two threads, a queue goes on while one decodes a large request.
void Queues::Start() {
  for (const auto& queue : queues_) {
    for (int i = 0; i < 2; ++i) threads_.emplace_back(Poll, std::ref(*queue));
  }
}

}  // namespace fuseline
