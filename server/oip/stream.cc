#include "server/oip/stream.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "graph/failure.h"
#include "proto/status_codec.h"
#include "server/oip/infer.h"

namespace fuseline::oip {
namespace {

// With this many unanswered, the stream stops reading, and flow control slows the client down.
constexpr size_t kMostExchanges = 256;

bool WantsGrpcErrors(const grpc::CallbackServerContext& context) {
  const auto header = context.client_metadata().find("triton_grpc_error");
  return header != context.client_metadata().end() && header->second == "true";
}

}  // namespace

Stream::Stream(Engine& engine, const grpc::CallbackServerContext& context)
    : engine_(engine),
      deadline_(absl::FromChrono(context.deadline())),
      errors_end_stream_(WantsGrpcErrors(context)) {}

std::shared_ptr<Stream> Stream::Start(Engine& engine, const grpc::CallbackServerContext& context) {
  auto stream = std::make_shared<Stream>(engine, context);
  stream->self_ = stream;
  const absl::MutexLock lock(stream->mutex_);
  stream->Advance();
  return stream;
}

void Stream::Close(absl::Status verdict) {
  const absl::MutexLock lock(mutex_);
  if (!verdict_) verdict_ = std::move(verdict);
  Advance();
}

void Stream::OnReadDone(bool ok) {
  if (!ok) {
    Close(absl::OkStatus());
    return;
  }
  Exchange* exchange = nullptr;
  {
    const absl::MutexLock lock(mutex_);
    if (verdict_) return;
    exchange = &exchanges_.emplace_back(std::move(incoming_));
    reading_ = false;
    Advance();
  }
  Done answer = [self = self_, exchange](absl::Status status) {
    self->Answer(*exchange, std::move(status));
  };
  Infer(engine_, exchange->request, deadline_, exchange->response.mutable_infer_response(),
        engine_.metrics()->TimeCall("ModelStreamInfer", std::move(answer)));
}

void Stream::Answer(Exchange& exchange, absl::Status status) {
  auto& parameters = *exchange.response.mutable_infer_response()->mutable_parameters();
  parameters["triton_final_response"].set_bool_param(true);
  if (!status.ok()) {
    // The Python client hands its callback the message alone.
    const std::string& id = exchange.request.id();
    exchange.response.set_error_message(
        absl::StrCat(id.empty() ? "" : "request " + Quote(id) + ": ", status.message()));
  }
  const absl::MutexLock lock(mutex_);
  exchange.status = std::move(status);
  Advance();
}

void Stream::OnWriteDone(bool ok) {
  const absl::MutexLock lock(mutex_);
  writing_ = false;
  exchanges_.pop_front();
  if (!ok) {
    verdict_ = absl::CancelledError("the client is gone");
    muted_ = true;
  }
  Advance();
}

void Stream::OnDone() { self_.reset(); }

void Stream::Advance() {
  while (!writing_ && !exchanges_.empty() && exchanges_.front().status) {
    const Exchange& next = exchanges_.front();
    if (errors_end_stream_ && !muted_ && next.status != absl::OkStatus()) {
      verdict_ = next.status;
      muted_ = true;
    }
    if (muted_) {
      exchanges_.pop_front();
    } else {
      writing_ = true;
      StartWrite(&next.response);
    }
  }
  if (verdict_) {
    if (exchanges_.empty() && !std::exchange(finished_, true)) Finish(ToGrpcStatus(*verdict_));
  } else if (exchanges_.size() < kMostExchanges && !std::exchange(reading_, true)) {
    StartRead(&incoming_);
  }
}

}  // namespace fuseline::oip
