// A gRPC service whose calls arrive as bytes, on completion queues. gRPC's own parsing would copy
// their tensors, and would come before the caller's right or the message's size is checked.

#pragma once

#include <functional>
#include <string_view>

#include "google/protobuf/descriptor.h"
#include "grpcpp/support/async_stream.h"
#include "grpcpp/support/async_unary_call.h"
#include "server/queues.h"
#include "server/tokens.h"

namespace fuseline {

using UnaryCall = Exchange<grpc::ServerAsyncResponseWriter<grpc::ByteBuffer>>;
using StreamCall = Exchange<grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>>;

// A method, and how to ask gRPC for its next call.
template <typename Call>
struct Route {
  std::string_view method;  // A literal.
  Right right;
  std::function<void(Call&, grpc::ServerCompletionQueue*, Sequel*)> await;
};

// `Api` is a generated service's class. Take its routes before it is registered.
template <typename Api>
class Routes final : public Api::Service {
 public:
  Route<UnaryCall> Unary(std::string_view method, Right right = Right::kCompute) {
    return {method, right,
            [this, index = Claim(method)](UnaryCall& call, auto* queue, Sequel* then) {
              this->RequestAsyncUnary(index, &call.context, &call.request, &call.responder, queue,
                                      queue, then);
            }};
  }

  Route<StreamCall> Streaming(std::string_view method) {
    return {method, Right::kCompute,
            [this, index = Claim(method)](StreamCall& call, auto* queue, Sequel* then) {
              this->RequestAsyncBidiStreaming(index, &call.context, &call.responder, queue, queue,
                                              then);
            }};
  }

 private:
  int Claim(std::string_view method) {
    const int index = google::protobuf::DescriptorPool::generated_pool()
                          ->FindServiceByName(Api::service_full_name())
                          ->FindMethodByName(method)
                          ->index();
    this->MarkMethodRaw(index);
    return index;
  }
};

}  // namespace fuseline
