#include "client/tool/operation.h"

#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "files/text_format.h"
#include "graph/failure.h"

namespace fuseline {
namespace {

namespace pb = google::protobuf;

const pb::OneofDescriptor& Operators() { return *v1::Node::descriptor()->FindOneofByName("op"); }

// Of a message or a oneof.
template <typename Descriptor>
std::string FieldNames(const Descriptor& descriptor) {
  std::vector<std::string_view> names(descriptor.field_count());
  for (int i = 0; i < descriptor.field_count(); ++i) names[i] = descriptor.field(i)->name();
  return absl::StrJoin(names, ", ");
}

std::string DescribeValues(const pb::FieldDescriptor& field) {
  switch (field.cpp_type()) {
    case pb::FieldDescriptor::CPPTYPE_ENUM: {
      const pb::EnumDescriptor& type = *field.enum_type();
      std::vector<std::string_view> names(type.value_count());
      for (int i = 0; i < type.value_count(); ++i) names[i] = type.value(i)->name();
      return absl::StrCat("one of ", absl::AsciiStrToLower(absl::StrJoin(names, ", ")));
    }
    case pb::FieldDescriptor::CPPTYPE_BOOL:
      return "true or false";
    case pb::FieldDescriptor::CPPTYPE_FLOAT:
    case pb::FieldDescriptor::CPPTYPE_DOUBLE:
      return field.is_repeated() ? "numbers with commas between them" : "a number";
    default:
      return field.is_repeated() ? "integers with commas between them" : "an integer";
  }
}

absl::Status Set(std::string_view setting, pb::Message& attributes) {
  if (!absl::StrContains(setting, '=')) {
    return absl::InvalidArgumentError(
        absl::StrCat("--set takes KEY=VALUE, but got ", Quote(setting)));
  }
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(setting, absl::MaxSplits('=', 1));
  const auto [key, text] = parts;
  const pb::Descriptor& keys = *attributes.GetDescriptor();
  const pb::FieldDescriptor* field = keys.FindFieldByName(key);
  if (field == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(
        "unknown key ", Quote(key), "; ",
        keys.field_count() == 0 ? "it takes none" : "the keys are " + FieldNames(keys)));
  }

  attributes.GetReflection()->ClearField(&attributes, field);
  std::vector<std::string_view> values = {text};
  if (field->is_repeated()) values = absl::StrSplit(text, ',');
  if (field->is_repeated() && text.empty()) values.clear();
  for (const std::string_view value : values) {
    const std::string spelled =
        field->enum_type() != nullptr ? absl::AsciiStrToUpper(value) : absl::AsciiStrToLower(value);
    if (!ParseFieldValue(spelled, *field, attributes).ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(key, " takes ", DescribeValues(*field), ", but got ", Quote(text)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Node> ParseOperation(std::string_view op,
                                        absl::Span<const std::string> settings) {
  const pb::FieldDescriptor* field = v1::Node::descriptor()->FindFieldByName(op);
  if (field == nullptr || field->containing_oneof() != &Operators()) {
    return absl::InvalidArgumentError(
        absl::StrCat("unknown operator ", Quote(op), "; the operators are ", OperatorNames(),
                     ". A graph file's path has a dot or a slash in it"));
  }
  v1::Node node;
  pb::Message& attributes = *v1::Node::GetReflection()->MutableMessage(&node, field);
  for (const std::string& setting : settings) {
    RETURN_IF_ERROR(Set(setting, attributes)).SetPrepend() << op << ": ";
  }
  return node;
}

std::string OperatorNames() { return FieldNames(Operators()); }

}  // namespace fuseline
