#include "proto/wire.h"

#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/wire_format_lite.h"
#include "graph/failure.h"
#include "grpcpp/support/proto_buffer_reader.h"

namespace fuseline {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;
using Wire = google::protobuf::internal::WireFormatLite;

// Shorter strings are cheaper to copy. A stand-in is this long, so that no string left in a message
// can be taken for one, and starts with its index.
constexpr int kLong = 2048;

// Two bytes on the wire can become an object of a hundred. This is enough for the largest graph.
constexpr int kMostObjects = 1 << 20;

}  // namespace

class Payloads::Lifter {
 public:
  Lifter(CodedInputStream& input, int size, std::vector<absl::Cord>& lifted)
      : input_(input), counts_(size > 2 * kMostObjects), lifted_(lifted) {}

  bool too_many() const { return objects_ > kMostObjects; }

  // Copies the next `size` bytes, a message of this type, with stand-ins for its long strings.
  // NOLINTNEXTLINE(misc-no-recursion)
  bool CopyMessage(const Descriptor& type, int size, std::string& copy) {
    google::protobuf::io::StringOutputStream stream(&copy);
    CodedOutputStream output(&stream);
    const CodedInputStream::Limit outer = input_.PushLimit(size);
    while (input_.BytesUntilLimit() > 0) {
      const uint32_t tag = input_.ReadTag();
      const FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
      if (counts_ && !Count(field, Wire::GetTagWireType(tag))) return false;
      if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
        if (!Wire::SkipField(&input_, tag, &output)) return false;
        continue;
      }
      std::string contents;
      if (!CopyField(field, contents)) return false;
      output.WriteTag(tag);
      output.WriteVarint32(contents.size());
      output.WriteString(contents);
    }
    input_.PopLimit(outer);
    return true;
  }

 private:
  // All but the numbers that the message expects. A group, which proto3 lacks, could hide more.
  bool Count(const FieldDescriptor* field, Wire::WireType wire_type) {
    const bool number =
        field != nullptr && wire_type != Wire::WIRETYPE_LENGTH_DELIMITED &&
        wire_type == Wire::WireTypeForFieldType(static_cast<Wire::FieldType>(field->type()));
    objects_ += number ? 0 : 1;
    return wire_type != Wire::WIRETYPE_START_GROUP && !too_many();
  }

  bool CopyField(const FieldDescriptor* field, std::string& copy) {  // NOLINT(misc-no-recursion)
    int size = 0;
    if (!input_.ReadVarintSizeAsInt(&size) || size > input_.BytesUntilLimit()) return false;
    const auto type = field == nullptr ? FieldDescriptor::TYPE_STRING : field->type();
    if (type == FieldDescriptor::TYPE_MESSAGE && (size >= kLong || counts_))
      return CopyMessage(*field->message_type(), size, copy);
    if (type != FieldDescriptor::TYPE_BYTES || size < kLong) return input_.ReadString(&copy, size);
    const size_t index = lifted_.size();
    copy.resize(kLong);
    std::memcpy(copy.data(), &index, sizeof index);
    return input_.ReadCord(&lifted_.emplace_back(), size);
  }

  CodedInputStream& input_;
  const bool counts_;  // A shorter message cannot hold too many objects.
  int objects_ = 0;
  std::vector<absl::Cord>& lifted_;
};

absl::StatusOr<Payloads> Payloads::Parse(grpc::ByteBuffer bytes,
                                         google::protobuf::Message* message) {
  Payloads payloads;
  const auto size = static_cast<int>(bytes.Length());
  grpc::ProtoBufferReader reader(&bytes);
  bool parsed = reader.status().ok();
  if (parsed && size < kLong) {
    parsed = message->ParseFromZeroCopyStream(&reader);
  } else if (parsed) {
    CodedInputStream input(&reader);
    std::string rest;
    Lifter lifter(input, size, payloads.lifted_);
    parsed =
        lifter.CopyMessage(*message->GetDescriptor(), size, rest) && message->ParseFromString(rest);
    if (lifter.too_many()) {
      return Invalid(Reason::kTooLarge, "the message holds more than ", kMostObjects,
                     " strings, lists and inner messages");
    }
  }
  if (parsed) return payloads;
  return absl::InvalidArgumentError(absl::StrCat("the message is no ", message->GetTypeName()));
}

const absl::Cord* Payloads::Find(const std::string& field) const {
  if (lifted_.empty() || field.size() != kLong) return nullptr;
  size_t index = 0;
  std::memcpy(&index, field.data(), sizeof index);
  return &lifted_.at(index);
}

absl::Cord Payloads::Of(const std::string& field) const {
  const absl::Cord* lifted = Find(field);
  return lifted == nullptr ? absl::Cord(field) : *lifted;
}

void Payloads::Restore(std::string* field) const {
  if (const absl::Cord* lifted = Find(*field)) absl::CopyCordToString(*lifted, field);
}

void AppendField(int number, absl::Cord contents, absl::Cord& message) {
  std::array<uint8_t, 16> head{};
  uint8_t* end = Wire::WriteTagToArray(number, Wire::WIRETYPE_LENGTH_DELIMITED, head.data());
  end = CodedOutputStream::WriteVarint64ToArray(contents.size(), end);
  message.Append(std::string_view(reinterpret_cast<char*>(head.data()), end - head.data()));
  message.Append(std::move(contents));
}

grpc::ByteBuffer ToByteBuffer(const absl::Cord& bytes) {
  std::vector<grpc::Slice> slices;
  for (auto at = bytes.char_begin(); at != bytes.char_end();) {
    const std::string_view chunk = absl::Cord::ChunkRemaining(at);
    if (chunk.size() < size_t{4} * kLong) {
      slices.emplace_back(chunk.data(), chunk.size());
      absl::Cord::Advance(&at, chunk.size());
      continue;
    }
    slices.emplace_back(
        const_cast<char*>(chunk.data()), chunk.size(),
        [](void* owner) { delete static_cast<absl::Cord*>(owner); },
        new absl::Cord(absl::Cord::AdvanceAndRead(&at, chunk.size())));
  }
  return {slices.data(), slices.size()};
}

}  // namespace fuseline
