// What operator definitions are written with.
//
// An operator is a struct of its attributes, with these members:
//
//   kFusion           How it shares a kernel with its neighbours.
//   name()            Its name in the API, in messages and in metrics.
//   arity()           How many operands it takes. The other members may rely on that.
//   Infer(operands)   Its validation and its shape rule.
//   KeepsRowsApart()  Its batch rule. Given valid operands, some of which hold the batch's rows
//                     along axis 0, is row i of the result a function of their rows i alone?
//   Terms(operands)   How many terms make each element of the result. Only an operator that reads
//                     its operands many times over has it.

#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "graph/failure.h"
#include "graph/tensor.h"

namespace fuseline {

enum class FusionClass : uint8_t {
  kElementwise,  // Becomes an expression in a neighbour's load or store.
  kView,         // Becomes index arithmetic in a neighbour's load or store.
  kAnchor,       // Has a main loop, and so a kernel, of its own.
  kReduction,    // An anchor that also takes elementwise producers into its loads.
};

constexpr bool HasMainLoop(FusionClass fusion) {
  return fusion == FusionClass::kAnchor || fusion == FusionClass::kReduction;
}

struct Arity {
  int min;
  int max;
};

struct Operand {
  std::string_view name;
  const TensorType* type;
  bool batched = false;

  const ElementType& element() const { return type->element; }
  const Shape& shape() const { return type->shape; }
  int rank() const { return type->rank(); }

  // `"x" F32[1,13,27,2]`.
  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Operand& operand) {
    sink.Append(absl::StrCat(Quote(operand.name), " ", operand.type->ToString()));
  }
};

using Operands = absl::Span<const Operand>;

// In these checks, `role` is what the operator calls the operand: "weights", "bias".
absl::Status ExpectClass(std::string_view role, const Operand& operand,
                         std::initializer_list<TypeClass> classes);
absl::Status ExpectElement(std::string_view role, const Operand& operand,
                           const ElementType& element);
absl::Status ExpectRank(std::string_view role, const Operand& operand, int rank);
absl::Status ExpectShape(std::string_view role, const Operand& operand, const Shape& shape);

// Checks that a type has exactly the parameters that its class needs, in their ranges.
absl::Status CheckElementType(const ElementType& element);

// Turns an axis that may count from the last into one that counts from the first.
absl::StatusOr<int> ResolveAxis(int64_t axis, const Operand& operand);

// NumPy's rule. Returns nothing where the shapes do not broadcast.
std::optional<Shape> Broadcast(absl::Span<const int64_t> a, absl::Span<const int64_t> b);

// The batch rule for an operand that broadcasts to a batched result of the given rank.
bool BroadcastKeepsRowsApart(const Operand& operand, int result_rank);

// Whether the first operand holds the batch and no other does.
bool OnlyFirstIsBatched(Operands operands);

}  // namespace fuseline
