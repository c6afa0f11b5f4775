// One line of the benchmark's input: what to compute, and on what elements.
//
// A line is an ExecuteRequest in JSON, whose tensors are types without elements. It has either a
// `graph`, or a `model` that is the path of an ONNX file, with the `inputs` to run it on. It may
// also have:
//
//   "precision"  "f16" or "tf32", as the server's flag.
//   "read"       {TENSOR: FILE.npy}. Other floats are random in [-1, 1], and other integers take
//                all their codes, or 0 and 1 for a model, where they may be indices.
//   "limits"     {TENSOR: L}, for random elements in [-L, L] instead.
//   "write"      [FILE.npy], for the first outputs. This is how a model gets checked.
//   "slices"     {TENSOR: AXIS}, naming the output and each operand that it follows place by place
//                along an axis. The reference then computes only a few of those places.

#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/call.h"

namespace fuseline::bench {

class Trial {
 public:
  static absl::StatusOr<std::unique_ptr<const Trial>> From(const std::string& line);

  const Call& call() const { return call_; }

  // Holds a graph's outputs to the tests' reference. It knows no models, so those pass.
  absl::Status Check(v1::ExecuteResponse response) const;

  absl::Status Write(const v1::ExecuteResponse& response) const;

 private:
  absl::Status BindGraph();
  absl::Status BindModel(const std::string& precision);

  v1::ExecuteRequest request_;
  v1::ExecuteRequest by_id_;  // Holds the inputs that a graph's call refers to.
  Call call_;
  std::vector<std::string> output_files_;
  std::map<std::string, int> sliced_axes_;
};

}  // namespace fuseline::bench
