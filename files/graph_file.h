// Graph files, which docs/graph-files.md describes.

#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "fuseline/v1/graph.pb.h"

namespace fuseline {

// Reads a graph in protobuf JSON or text format, and replaces each constant's `file` with that .npy
// file's elements. Reads nothing outside the graph file's folder. Whether the graph makes sense is
// for the server to say.
absl::StatusOr<v1::Graph> ReadGraphFile(const std::filesystem::path& path);

}  // namespace fuseline
