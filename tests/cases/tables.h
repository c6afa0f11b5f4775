// Reads the conformance tables, which README.md describes.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fuseline/v1/service.pb.h"
#include "tests/support/tensors.h"

namespace fuseline::test {

struct Tolerance {
  bool Allows(double got, double expected) const;

  double absolute = 0;
  double relative = 0;
  double relative_floor = 0;
  double mismatch_fraction = 0;
};

// A row of a table in one type and with one choice of attributes.
struct Case {
  std::string id;
  std::string op;  // As Operation takes it. An add of three operands is a chain.
  std::vector<TensorType> operands;
  std::optional<TensorType> output;
  Range fill{};
  Tolerance tolerance;
  bool valid = true;
};

struct Table {
  std::vector<Case> cases;
  std::vector<Case> configure_only;
  std::vector<Case> validate;  // Those that the API can express.
};

// `name` is that of a file here, without ".json".
Table ReadTable(std::string_view name);

// The case's request on these operands, with its output declared.
v1::ExecuteRequest RequestFor(const Case& c, std::vector<v1::Tensor> operands);

}  // namespace fuseline::test
