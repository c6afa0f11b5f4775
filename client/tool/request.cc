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
#include "files/graph_file.h"
#include "files/npy.h"
#include "client/tool/description.h"
#include "client/tool/operation.h"
#include "graph/failure.h"
#include "proto/tensor_codec.h"

namespace fuseline {
namespace {

absl::Status SetTarget(const RequestArguments& arguments, v1::ExecuteRequest& request) {
  if (arguments.target.find_first_of("./") == std::string::npos) {
    ASSIGN_OR_RETURN(*request.mutable_operation(),
                     ParseOperation(arguments.target, arguments.settings));
  } else if (arguments.settings.empty()) {
    ASSIGN_OR_RETURN(*request.mutable_graph(), ReadGraphFile(arguments.target));
  } else {
    return absl::InvalidArgumentError(
        "--set is for operators; a graph file holds its own settings");
  }
  return absl::OkStatus();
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

absl::StatusOr<v1::Tensor> ReadInput(std::string_view source, Descriptions descriptions,
                                     std::mt19937& random) {
  if (!IsDescription(source)) return ReadNpy(source);
  if (descriptions == Descriptions::kRefuse) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(source), " is a description, but this command needs a .npy file"));
  }
  ASSIGN_OR_RETURN(v1::Tensor tensor, ParseDescription(source));
  if (descriptions == Descriptions::kFillRandomly) {
    RETURN_IF_ERROR(FillRandomly(random, tensor));
  }
  return tensor;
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

// Integer inputs take the quantized or fixed-point types that the graph declares for them.
void ApplyDeclarations(v1::ExecuteRequest& request) {
  const auto& declarations = request.graph().inputs();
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

absl::StatusOr<v1::ExecuteRequest> BuildRequest(const RequestArguments& arguments,
                                                Descriptions descriptions) {
  v1::ExecuteRequest request;
  RETURN_IF_ERROR(SetTarget(arguments, request));
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): every run sends the same data.
  for (const std::string& argument : arguments.inputs) {
    const auto [name, source] = SplitName(argument);
    if (!name.empty() && request.has_operation()) {
      return absl::InvalidArgumentError(absl::StrCat(
          Quote(argument), " is not a file; an operator takes inputs in order, and keys by --set"));
    }
    v1::Tensor& input = *request.add_inputs();
    ASSIGN_OR_RETURN(input, ReadInput(source, descriptions, random));
    input.set_name(name);
  }
  if (arguments.fraction_bits) {
    RETURN_IF_ERROR(ApplyFixedPoint(*arguments.fraction_bits, request));
  }
  if (arguments.quantization) {
    RETURN_IF_ERROR(ApplyQuantization(*arguments.quantization, request));
  }
  ApplyDeclarations(request);
  return request;
}

}  // namespace fuseline
