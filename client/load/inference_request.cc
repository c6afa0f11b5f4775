#include "client/load/inference_request.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "graph/failure.h"

namespace fuseline {
namespace {

using Declaration = inference::ModelMetadataResponse::TensorMetadata;

absl::Status AddInput(v1::Tensor& tensor, const Declaration& declaration,
                      inference::ModelInferRequest& request) {
  ASSIGN_OR_RETURN(const RawTensor given, ViewRaw(tensor));
  ASSIGN_OR_RETURN(const Datatype* declared, FindDatatype(declaration.datatype()));
  const bool convert = declared->append != nullptr;
  auto& input = *request.add_inputs();
  input.set_name(declaration.name());
  input.set_datatype(convert ? declared->name : given.datatype->name);
  *input.mutable_shape() = tensor.shape();
  request.add_raw_input_contents(convert ? ConvertElements(given, *declared)
                                         : std::move(*tensor.mutable_data()));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Model> DeclareModel(const inference::ModelMetadataResponse& metadata) {
  v1::Model model;
  model.set_name(metadata.name());
  for (const Declaration& declaration : metadata.inputs()) {
    ASSIGN_OR_RETURN(const Datatype* datatype, FindDatatype(declaration.datatype()));
    v1::Tensor& input = *model.add_inputs();
    input.set_name(declaration.name());
    input.set_dtype(static_cast<v1::DataType>(datatype->nearest));
    for (const int64_t size : declaration.shape()) input.add_shape(std::max(size, kAnySize));
  }
  return model;
}

absl::StatusOr<inference::ModelInferRequest> ToModelInfer(
    v1::ExecuteRequest request, const inference::ModelMetadataResponse& metadata) {
  const auto& declarations = metadata.inputs();
  if (request.inputs_size() > declarations.size()) {
    return absl::InvalidArgumentError(absl::StrCat("the model takes ", declarations.size(),
                                                   " inputs, but got ", request.inputs_size()));
  }
  inference::ModelInferRequest result;
  result.set_model_name(request.model());
  for (int i = 0; i < request.inputs_size(); ++i) {
    v1::Tensor& input = *request.mutable_inputs(i);
    const auto declaration =
        input.name().empty() ? declarations.begin() + i
                             : std::ranges::find(declarations, input.name(), &Declaration::name);
    if (declaration == declarations.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("the model has no input named ", Quote(input.name())));
    }
    RETURN_IF_ERROR(AddInput(input, *declaration, result));
  }
  // Triton's levels count down from 1, the highest.
  if (request.priority() != v1::NORMAL) {
    (*result.mutable_parameters())["priority"].set_uint64_param(request.priority() == v1::HIGH ? 1
                                                                                               : 3);
  }
  return result;
}

absl::StatusOr<std::vector<RawTensor>> ViewOutputs(const inference::ModelInferResponse& response) {
  std::vector<RawTensor> outputs;
  for (int i = 0; i < response.outputs_size(); ++i) {
    const auto& output = response.outputs(i);
    ASSIGN_OR_RETURN(const Datatype* datatype, FindDatatype(output.datatype()));
    outputs.push_back({output.name(), datatype, {output.shape().begin(), output.shape().end()}});
    if (i < response.raw_output_contents_size()) outputs[i].data = response.raw_output_contents(i);
  }
  return outputs;
}

}  // namespace fuseline
