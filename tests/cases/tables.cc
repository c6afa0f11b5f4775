#include "tests/cases/tables.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"
#include "tests/support/requests.h"
#include "tests/support/server_process.h"

namespace fuseline::test {
namespace {

using Json = google::protobuf::Value;

// A missing member reads as zero, false or empty.
const Json& Get(const Json& object, std::string_view key) {
  const auto& members = object.struct_value().fields();
  const auto found = members.find(key);
  return found == members.end() ? Json::default_instance() : found->second;
}

bool Has(const Json& object, std::string_view key) {
  return object.struct_value().fields().contains(key);
}

double Number(const Json& object, std::string_view key) { return Get(object, key).number_value(); }
std::string Text(const Json& object, std::string_view key) {
  return Get(object, key).string_value();
}
const auto& Items(const Json& list) { return list.list_value().values(); }

Json With(Json object, std::string_view key, const Json& value) {
  (*object.mutable_struct_value()->mutable_fields())[key] = value;
  return object;
}

Json Merged(Json object, const Json& more) {
  object.mutable_struct_value()->MergeFrom(more.struct_value());
  return object;
}

Shape ShapeOf(const Json& list) {
  Shape shape;
  for (const Json& size : Items(list)) shape.push_back(std::llround(size.number_value()));
  return shape;
}

// `tensor` has its own type and shape, or is a shape in the type of `row`.
TensorType ReadType(const Json& tensor, const Json& row) {
  const Json& typed = tensor.has_struct_value() ? tensor : row;
  v1::DataType dtype{};
  CHECK(v1::DataType_Parse(Text(typed, "dtype"), &dtype));
  ElementType element = {static_cast<DType>(dtype)};
  if (element.type_class() == TypeClass::kFixedPoint) {
    element.fraction_bits = Number(typed, "fractional_bits");
  } else if (element.type_class() == TypeClass::kQuantized) {
    element.scale = Has(typed, "scale") ? Number(typed, "scale") : 1;
    element.zero_point = Number(typed, "zero_point");
  }
  return {element, ShapeOf(tensor.has_struct_value() ? Get(tensor, "shape") : tensor)};
}

std::string ReadOperator(std::string_view table, const Json& row) {
  if (table == "add") {
    const std::string operand = Get(row, "in_place").bool_value() ? "lhs" : Text(row, "in_place");
    return operand.empty() ? "add" : "add in_place: " + absl::AsciiStrToUpper(operand);
  }
  if (table == "gemm") {
    return absl::StrCat("gemm alpha: ", Number(row, "alpha"), " beta: ", Number(row, "beta"));
  }
  if (table == "reduction") {
    return absl::StrCat("reduce op: ", Text(row, "op") == "MEAN_SUM" ? "MEAN" : Text(row, "op"),
                        " axes: ", Number(row, "axis"),
                        " keep_dims: ", Get(row, "keep_dims").bool_value() ? "true" : "false");
  }
  return absl::StrCat(table, " stride: ", ShapeToString(ShapeOf(Get(row, "stride_hw"))),
                      " pad: ", ShapeToString(ShapeOf(Get(row, "pad_tblr"))),
                      Has(row, "layout") ? " layout: " : "", Text(row, "layout"));
}

Case ReadCase(const Json& table, const Json& row) {
  Case c = {.id = Text(row, "id"), .op = ReadOperator(Text(table, "system"), row)};
  for (const char* key : {"lhs", "rhs", "rhs2", "a", "b", "c", "input", "weights", "bias"}) {
    if (Has(row, key)) c.operands.push_back(ReadType(Get(row, key), row));
  }
  for (const char* key :
       {"output", Get(row, "keep_dims").bool_value() ? "output_keep" : "output_drop"}) {
    if (Has(row, key)) c.output = ReadType(Get(row, key), row);
  }
  if (Has(row, "output_shape")) {
    c.output = {c.operands[0].element, ShapeOf(Get(row, "output_shape"))};
  }
  if (const auto& fill = Items(Get(Get(table, "fill"), Text(row, "dtype"))); !fill.empty()) {
    c.fill = {fill[0].number_value(), fill[1].number_value()};
  }
  const Json& tolerance = Get(row, "tolerance");
  c.tolerance = {Number(tolerance, "abs"), Number(tolerance, "rel"), Number(tolerance, "rel_floor"),
                 Number(tolerance, "mismatch_fraction")};
  c.valid = !Has(row, "valid") || Get(row, "valid").bool_value();
  return c;
}

// The suite once for each combination of the items in its lists.
std::vector<Json> Choices(const Json& suite) {
  std::vector<Json> choices = {suite};
  for (const auto& [list, key] : {std::pair<const char*, const char*>{"ops", "op"},
                                  {"dtypes", "dtype"},
                                  {"keep_dims", "keep_dims"},
                                  {"in_place", "in_place"},
                                  {"fractional_bits", "fractional_bits"}}) {
    if (!Get(suite, list).has_list_value()) continue;
    for (const Json& choice : std::exchange(choices, {})) {
      for (const Json& item : Items(Get(suite, list))) choices.push_back(With(choice, key, item));
    }
  }
  return choices;
}

void AddCases(const Json& table, const Json& suite, std::vector<Case>& cases) {
  for (const Json& choice : Choices(suite)) {
    for (const Json& row : Items(Get(table, "rows"))) {
      if (Text(suite, "rows") == "all" || Text(row, "dataset") == Text(suite, "dataset")) {
        cases.push_back(ReadCase(table, Merged(row, choice)));
      }
    }
  }
}

}  // namespace

bool Tolerance::Allows(double got, double expected) const {
  return std::abs(got - expected) <=
         std::max({absolute, relative * std::abs(expected), relative_floor});
}

Table ReadTable(std::string_view name) {
  const std::filesystem::path path = SourceDir() / "tests/cases" / absl::StrCat(name, ".json");
  std::stringstream text;
  text << std::ifstream(path).rdbuf();
  Json json;
  CHECK_OK(google::protobuf::json::JsonStringToMessage(text.str(), &json)) << path;

  Table table;
  for (const Json& suite : Items(Get(json, "suites"))) AddCases(json, suite, table.cases);
  if (Has(json, "configure_only"))
    AddCases(json, Get(json, "configure_only"), table.configure_only);
  for (const Json& row : Items(Get(json, "validate"))) {
    if (!Has(Get(row, "input"), "lanes_per_element")) table.validate.push_back(ReadCase(json, row));
  }
  return table;
}

v1::ExecuteRequest RequestFor(const Case& c, std::vector<v1::Tensor> operands) {
  v1::ExecuteRequest request =
      c.op == "add" && operands.size() == 3
          ? GraphRequest({.inputs = {{"a", operands[0]}, {"b", operands[1]}, {"c", operands[2]}},
                          .nodes = {"sum = add(a, b)", "y = add(sum, c)"}})
          : Operation(c.op, std::move(operands));
  if (c.output) *request.add_outputs() = Declared(c.output->element, c.output->shape);
  return request;
}

}  // namespace fuseline::test
