// Models as the Open Inference Protocol describes them.

#pragma once

#include "inference/inference.pb.h"
#include "server/models/repository.h"

namespace fuseline::oip {

void Describe(const ServedModel& served, inference::ModelMetadataResponse* metadata);
void Describe(const ServedModel& served, inference::ModelConfig* config);
void Describe(const ServedModel& served, inference::ModelStatistics* statistics);
void Describe(const ModelState& state, inference::RepositoryIndexResponse::ModelIndex* index);

}  // namespace fuseline::oip
