// A model: something with named inputs and outputs that gives a Graph for each call.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "graph/graph.h"
#include "graph/infer.h"

namespace fuseline {

struct Port {
  std::string name;
  TensorType type;  // May hold kAnySize.
};

struct Specialization {
  // Its inputs are the model's. Its outputs are the model's, and then one BOOL for each check.
  std::shared_ptr<const Graph> graph;
  // What only the device can find wrong with a call, such as an index that is out of range. A call
  // whose check has a true element fails with INVALID_ARGUMENT and that check's message.
  std::vector<std::string> checks;
  // Null unless the graph is for inputs of these types alone.
  std::shared_ptr<const Signature> signature;
};

// Thread-safe. Devices keep a model's constants for as long as one of its graphs exists.
class Model {
 public:
  virtual ~Model() = default;

  virtual absl::Span<const Port> inputs() const = 0;
  virtual absl::Span<const Port> outputs() const = 0;

  // The graph for inputs that match the ports, in their order. `data` has each input's elements,
  // which are read only where they decide a shape, and may be empty where the caller has none.
  // Quick for shapes that it has seen. Fails as validation does, with a reason.
  virtual absl::StatusOr<std::shared_ptr<const Specialization>> Specialize(
      absl::Span<const TensorType> inputs, absl::Span<const absl::Cord> data) = 0;
};

}  // namespace fuseline
