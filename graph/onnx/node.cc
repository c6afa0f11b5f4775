#include "graph/onnx/node.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "graph/onnx/tensors.h"
#include "onnx/defs/schema.h"

namespace fuseline::onnx_import {

int OnnxNode::version() const { return schema_.since_version(); }

Var OnnxNode::operator[](size_t input) const {
  if (!Has(input)) Refuse(Reason::kOperandCount, "lacks input ", input);
  return inputs_[input].value_or(Var{});
}

std::vector<Var> OnnxNode::Inputs() const {
  std::vector<Var> all = {(*this)[0]};
  for (size_t i = 1; i < inputs_.size(); ++i) all.push_back((*this)[i]);
  return all;
}

int OnnxNode::outputs() const { return proto_.output_size(); }

const onnx::AttributeProto* OnnxNode::Find(const std::string& name) {
  read_.insert(name);
  const auto given = std::ranges::find(proto_.attribute(), name, &onnx::AttributeProto::name);
  if (given != proto_.attribute().end()) return &*given;
  const auto known = schema_.attributes().find(name);
  if (known == schema_.attributes().end() || !known->second.default_value.has_type())
    return nullptr;
  return &known->second.default_value;
}

bool OnnxNode::Has(const std::string& name) { return Find(name) != nullptr; }

int64_t OnnxNode::Int(const std::string& name, int64_t fallback) {
  return Has(name) ? Find(name)->i() : fallback;
}

double OnnxNode::Float(const std::string& name, double fallback) {
  return Has(name) ? Find(name)->f() : fallback;
}

Shape OnnxNode::Ints(const std::string& name, const Shape& fallback) {
  if (!Has(name)) return fallback;
  Shape numbers;
  for (const int64_t number : Find(name)->ints())
    numbers.push_back(std::clamp(number, -kFar, kFar));
  return numbers;
}

std::string OnnxNode::Text(const std::string& name) { return Has(name) ? Find(name)->s() : ""; }

std::string_view OnnxNode::Choice(const std::string& name,
                                  std::initializer_list<std::string_view> choices) {
  const auto* choice = Has(name) ? std::ranges::find(choices, Text(name)) : choices.begin();
  if (choice != choices.end()) return *choice;
  Refuse(Reason::kBadAttribute, name, " must be ", absl::StrJoin(choices, " or "), ", but is ",
         Quote(Text(name)));
}

Var OnnxNode::TensorValue(const std::string& name) {
  const onnx::AttributeProto& value = *Find(name);
  if (value.has_t()) return trace_.AddConstant(ReadTensor(value.t()));
  onnx::TensorProto tensor;
  const bool whole =
      value.type() == onnx::AttributeProto::INT || value.type() == onnx::AttributeProto::INTS;
  tensor.set_data_type(whole ? onnx::TensorProto::INT64 : onnx::TensorProto::FLOAT);
  *tensor.mutable_int64_data() = value.ints();
  *tensor.mutable_float_data() = value.floats();
  if (value.type() == onnx::AttributeProto::INT) {
    tensor.add_int64_data(value.i());
  } else if (value.type() == onnx::AttributeProto::FLOAT) {
    tensor.add_float_data(value.f());
  } else {
    tensor.add_dims(value.ints_size() + value.floats_size());
  }
  return trace_.AddConstant(ReadTensor(tensor));
}

Shape OnnxNode::IntsOrInput(const std::string& name, size_t input) {
  return Has(input) ? Integers((*this)[input]) : Ints(name);
}

void OnnxNode::RefuseUnreadAttributes() const {
  for (const onnx::AttributeProto& attribute : proto_.attribute()) {
    if (read_.contains(attribute.name())) continue;
    Refuse(Reason::kBadAttribute, "the attribute ", Quote(attribute.name()), " is not implemented");
  }
}

}  // namespace fuseline::onnx_import
