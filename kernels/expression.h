// Expressions: what a kernel computes for one element, between its loads and its stores.
//
// An expression is a function of a flat index into some domain. Terms are immutable and shared, so
// a value that two others use is one term, and is computed once.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "graph/tensor.h"
#include "kernels/index_map.h"

namespace fuseline {

// OpenCL C's types. kHalf is for memory alone: it is loaded as float, and stored from float.
enum class CType : uint8_t { kHalf, kFloat, kChar, kUchar, kShort, kInt, kUint, kLong };

std::string_view NameOf(CType type);  // kHalf is "ushort".
int BytesOf(CType type);
CType StorageOf(DType dtype);
constexpr CType InRegisters(CType type) { return type == CType::kHalf ? CType::kFloat : type; }

// A graph's value by its ValueId, or after those a buffer that the plan adds.
using BufferId = int;

// The element of a buffer that each index of the domain reads or writes.
struct Access {
  BufferId buffer;
  CType storage;
  IndexMap map;

  friend bool operator==(const Access&, const Access&) = default;
};

// One of the things that a main loop hands to its epilogue.
struct LoopResult {
  int index = 0;
};

struct Term;
using Expression = std::shared_ptr<const Term>;

// A number that reaches the kernel as an argument, so that programs do not depend on it.
using Scalar = std::variant<float, int32_t, int64_t>;

// OpenCL C, in which $0, $1... are the operands, $a, $b... the scalars as vectors of the term's
// type, $T that type, and $W the vector width as a suffix. It is never a caller's text.
struct Formula {
  std::string code;
  std::vector<Expression> operands;
  std::vector<Scalar> scalars;
};

struct Term {
  CType type;
  std::variant<Access, LoopResult, Formula> source;

  const Access* access() const { return std::get_if<Access>(&source); }
};

Expression Load(BufferId buffer, CType storage, IndexMap map = {});
Expression FromLoop(CType type, int index = 0);
Expression Apply(CType type, std::string_view code, std::vector<Expression> operands,
                 std::vector<Scalar> scalars = {});
// As a C cast: integers wrap.
Expression Convert(CType type, const Expression& value);
// The same, for an integer that the type is known to hold. A later Convert starts from `value`.
Expression Narrow(CType type, const Expression& value);
// To the nearest end of an integer type's range, if outside it.
Expression Saturate(CType type, const Expression& value);

// Every term that the roots use, once, after its operands.
std::vector<const Term*> TermsOf(absl::Span<const Expression> roots);
// Every distinct load among them.
std::vector<Access> LoadsOf(absl::Span<const Expression> roots);

// Copies the roots, with each load and loop result replaced by what `leaf` returns for it.
std::vector<Expression> Rewrite(absl::Span<const Expression> roots,
                                absl::FunctionRef<Expression(const Expression&)> leaf);

// Copies the roots, with `by` in the place of `term`.
std::vector<Expression> Replace(absl::Span<const Expression> roots, const Expression& term,
                                const Expression& by);

// The same value over another domain, which `map` takes to the old one.
Expression Remap(const Expression& value, const IndexMap& map);

// What a kernel writes, at each index of its domain.
struct Epilogue {
  std::vector<Access> stores;
  std::vector<Expression> values;  // One for each store.

  Epilogue Remapped(const IndexMap& map) const;
  // With `results[i]` in the place of the loop's result i.
  Epilogue Given(absl::Span<const Expression> results) const;
};

}  // namespace fuseline
