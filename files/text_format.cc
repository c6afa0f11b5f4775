#include "files/text_format.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"

namespace fuseline {
namespace {

namespace pb = google::protobuf;

class Parser : private pb::io::ErrorCollector {
 public:
  Parser() { parser_.RecordErrorsTo(this); }

  pb::TextFormat::Parser* operator->() { return &parser_; }

  absl::Status Verdict(bool parsed) const {
    return parsed ? absl::OkStatus() : absl::InvalidArgumentError(first_error_);
  }

 private:
  void RecordError(int line, int column, std::string_view message) override {
    if (!first_error_.empty()) return;
    first_error_ = absl::StrCat("line ", line + 1, ", column ", column + 1, ": ", message);
  }

  pb::TextFormat::Parser parser_;
  std::string first_error_;
};

}  // namespace

absl::Status ParseText(std::string_view text, pb::Message& message) {
  Parser parser;
  return parser.Verdict(parser->ParseFromString(text, &message));
}

absl::Status ParseFieldValue(std::string_view text, const pb::FieldDescriptor& field,
                             pb::Message& message) {
  Parser parser;
  return parser.Verdict(parser->ParseFieldValueFromString(text, &field, &message));
}

}  // namespace fuseline
