#include "client/tool/request.h"

#include <algorithm>
#include <filesystem>
#include <random>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/tool/description.h"
#include "files/npy.h"
#include "graph/failure.h"
#include "proto/tensor_codec.h"

namespace fuseline {
namespace {

using Tensors = google::protobuf::RepeatedPtrField<v1::Tensor>;

// Returns the inputs that the target declares.
Tensors SetTarget(Target target, Request& request) {
  if (const auto* model = std::get_if<v1::Model>(&target)) {
    request.message.set_model(model->name());
    for (const v1::Tensor& output : model->outputs()) request.outputs.push_back(output.name());
    return model->inputs();
  }
  if (auto* graph = std::get_if<v1::Graph>(&target)) {
    request.outputs.assign(graph->outputs().begin(), graph->outputs().end());
    *request.message.mutable_graph() = std::move(*graph);
    return request.message.graph().inputs();
  }
  *request.message.mutable_operation() = std::get<v1::Node>(std::move(target));
  request.outputs = {"result"};
  return {};
}

// Splits NAME=SOURCE, unless a file is called just that.
std::pair<std::string_view, std::string_view> SplitName(std::string_view argument) {
  const size_t equals = argument.find('=');
  std::error_code error;
  if (equals == std::string_view::npos || std::filesystem::exists(argument, error)) {
    return {"", argument};
  }
  return {argument.substr(0, equals), argument.substr(equals + 1)};
}

absl::StatusOr<v1::Tensor> ReadInput(std::string_view source, Descriptions descriptions) {
  if (!IsDescription(source)) return ReadNpy(source);
  if (descriptions != Descriptions::kRefuse) return ParseDescription(source);
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(source), " is a description, but this command needs a .npy file"));
}

absl::Status AddInputs(absl::Span<const std::string> arguments, Descriptions descriptions,
                       v1::ExecuteRequest& request) {
  for (const std::string& argument : arguments) {
    const auto [name, source] = SplitName(argument);
    if (!name.empty() && request.has_operation()) {
      return absl::InvalidArgumentError(absl::StrCat(
          Quote(argument), " is not a file; an operator takes inputs in order, and keys by --set"));
    }
    v1::Tensor& input = *request.add_inputs();
    ASSIGN_OR_RETURN(input, ReadInput(source, descriptions));
    input.set_name(name);
  }
  return absl::OkStatus();
}

absl::Status FillDescriptions(v1::ExecuteRequest& request) {
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): every run sends the same data.
  for (v1::Tensor& input : *request.mutable_inputs()) {
    if (!input.data().empty()) continue;
    const bool is_index =
        request.has_model() && (input.dtype() == v1::S32 || input.dtype() == v1::S64);
    RETURN_IF_ERROR(FillRandomly(random, is_index, input));
  }
  return absl::OkStatus();
}

// Gives each input the first of `meanings` that is stored as it is; tells whether any took one.
bool ReinterpretInputs(std::initializer_list<ElementType> meanings, v1::ExecuteRequest& request) {
  bool any = false;
  for (v1::Tensor& input : *request.mutable_inputs()) {
    for (const ElementType& meaning : meanings) any |= Reinterpret(meaning, input);
  }
  return any;
}

absl::Status ApplyFixedPoint(int bits, v1::ExecuteRequest& request) {
  if (!ReinterpretInputs({{.dtype = DType::kQS8, .fraction_bits = bits},
                          {.dtype = DType::kQS16, .fraction_bits = bits}},
                         request)) {
    return absl::InvalidArgumentError("--fixed-point is for int8 and int16 inputs; none is either");
  }
  return absl::OkStatus();
}

absl::Status ApplyQuantization(std::string_view text, v1::ExecuteRequest& request) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, ',');
  float scale = 0;
  int32_t zero_point = 0;
  if (parts.size() != 2 || !absl::SimpleAtof(parts[0], &scale) ||
      !absl::SimpleAtoi(parts[1], &zero_point)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--quantized takes SCALE,ZERO_POINT, such as 0.05,128, but got ", Quote(text)));
  }
  if (!ReinterpretInputs(
          {{DType::kQAsymm8, scale, zero_point}, {DType::kQAsymm8Signed, scale, zero_point}},
          request)) {
    return absl::InvalidArgumentError("--quantized is for uint8 and int8 inputs; none is either");
  }
  return absl::OkStatus();
}

// Integer inputs take the quantized or fixed-point types that are declared for them.
void ApplyDeclarations(const Tensors& declarations, v1::ExecuteRequest& request) {
  for (int i = 0; i < std::min(request.inputs_size(), declarations.size()); ++i) {
    v1::Tensor& input = *request.mutable_inputs(i);
    const auto declaration = input.name().empty()
                                 ? declarations.begin() + i
                                 : std::ranges::find(declarations, input.name(), &v1::Tensor::name);
    if (declaration == declarations.end()) continue;
    if (const auto type = DecodeType(*declaration); type.ok()) Reinterpret(type->element, input);
  }
}

}  // namespace

absl::StatusOr<Request> BuildRequest(Client& client, const RequestArguments& arguments,
                                     Descriptions descriptions) {
  ASSIGN_OR_RETURN(Target target, ReadTarget(client, arguments.target, arguments.settings));
  return BuildRequest(std::move(target), arguments, descriptions);
}

absl::StatusOr<Request> BuildRequest(Target target, const RequestArguments& arguments,
                                     Descriptions descriptions) {
  Request request;
  v1::ExecuteRequest& message = request.message;
  const Tensors declarations = SetTarget(std::move(target), request);
  RETURN_IF_ERROR(AddInputs(arguments.inputs, descriptions, message));
  if (message.has_model() && arguments.inputs.empty() && descriptions != Descriptions::kRefuse) {
    for (v1::Tensor& input : *message.mutable_inputs() = declarations) {
      if (input.shape_size() > 0 && input.shape(0) == kAnySize) input.set_shape(0, arguments.batch);
      std::ranges::replace(*input.mutable_shape(), kAnySize, 1);
    }
  }
  if (descriptions == Descriptions::kFillRandomly) {
    RETURN_IF_ERROR(FillDescriptions(message));
  }
  if (arguments.fraction_bits) {
    RETURN_IF_ERROR(ApplyFixedPoint(*arguments.fraction_bits, message));
  }
  if (arguments.quantization) {
    RETURN_IF_ERROR(ApplyQuantization(*arguments.quantization, message));
  }
  ApplyDeclarations(declarations, message);
  return request;
}

}  // namespace fuseline
