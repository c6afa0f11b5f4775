#include "proto/wire.h"

#include <string>
#include <vector>

#include "fuseline/v1/service.pb.h"
#include "graph/failure.h"
#include "gtest/gtest.h"

namespace fuseline {
namespace {

// In slices of this size, as from a socket.
grpc::ByteBuffer Sliced(const std::string& bytes, size_t size) {
  std::vector<grpc::Slice> slices;
  for (size_t at = 0; at < bytes.size(); at += size) slices.emplace_back(bytes.substr(at, size));
  return {slices.data(), slices.size()};
}

v1::ExecuteRequest Mixed() {
  v1::ExecuteRequest request;
  for (const int size : {0, 5, 2047, 2048, 2049, 100'000}) {
    v1::Tensor& input = *request.add_inputs();
    input.set_name(std::string(size == 100'000 ? 2048 : 1, 'n'));
    input.set_scale(2);
    input.add_shape(size);
    for (int64_t i = 0; i < size; ++i) input.mutable_data()->push_back(static_cast<char>(i * i));
  }
  request.mutable_graph()->add_constants()->set_data(std::string(5000, 'c'));
  return request;
}

TEST(Payloads, GiveBackEveryFieldHoweverTheMessageIsSliced) {
  const std::string bytes = Mixed().SerializeAsString();
  for (const size_t slice : {1, 1000, 1 << 20}) {
    v1::ExecuteRequest parsed;
    const Payloads payloads = Payloads::Parse(Sliced(bytes, slice), &parsed).value();
    EXPECT_LT(parsed.ByteSizeLong(), 20'000);
    EXPECT_EQ(payloads.Of(parsed.inputs(5).data()), Mixed().inputs(5).data());
    for (v1::Tensor& input : *parsed.mutable_inputs()) payloads.Restore(input.mutable_data());
    payloads.Restore(parsed.mutable_graph()->mutable_constants(0)->mutable_data());
    EXPECT_TRUE(parsed.SerializeAsString() == bytes);
  }
}

TEST(Payloads, AcceptADamagedMessageOnlyIfProtobufDoes) {
  const std::string bytes = Mixed().SerializeAsString();
  for (size_t at = 0; at < 14'000; at += at < 100 ? 1 : 97) {
    std::string changed = bytes;
    changed[at] = static_cast<char>(~changed[at]);
    for (const std::string& damaged : {changed, bytes.substr(0, at + 1)}) {
      v1::ExecuteRequest parsed;
      const bool accepted = Payloads::Parse(Sliced(damaged, 4096), &parsed).ok();
      EXPECT_EQ(accepted, parsed.ParseFromString(damaged)) << at;
    }
  }
}

TEST(Payloads, RefuseMillionsOfEmptyMessagesAtAnyDepth) {
  const auto with_inputs = [](int count) {
    v1::ExecuteStreamRequest batch;
    v1::ExecuteRequest& request = *batch.add_calls()->mutable_request();
    for (int i = 0; i < 500; ++i) request.add_inputs();
    const std::string call = batch.SerializeAsString();
    std::string bytes;
    for (int i = 0; i < count; i += 500) bytes += call;
    return Payloads::Parse(Sliced(bytes, 1 << 20), &batch).status();
  };
  EXPECT_TRUE(with_inputs(100'000).ok());
  EXPECT_EQ(GetFailure(with_inputs(2'000'000)).value_or(Failure()).reason, "too_large");
}

TEST(Payloads, TakeMillionsOfNumbersThatAreNotPacked) {
  std::string bytes;
  for (int i = 0; i < 2'000'000; ++i) bytes += {v1::Tensor::kShapeFieldNumber << 3, 1};
  v1::Tensor parsed;
  ASSERT_TRUE(Payloads::Parse(Sliced(bytes, 1 << 20), &parsed).ok());
  EXPECT_EQ(parsed.shape_size(), 2'000'000);
}

TEST(Payloads, LeaveAndArriveWithoutACopy) {
  const absl::Cord large(std::string(100'000, 'x'));
  absl::Cord message;
  AppendField(v1::Tensor::kDataFieldNumber, large, message);
  v1::Tensor parsed;
  const Payloads payloads = Payloads::Parse(ToByteBuffer(message), &parsed).value();
  const absl::Cord arrived = payloads.Of(parsed.data());
  EXPECT_EQ(static_cast<const void*>(arrived.chunk_begin()->data()), large.chunk_begin()->data());
}

}  // namespace
}  // namespace fuseline
