// The one emitter: writes a kernel's source from library files, constants and expressions.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "kernels/draft.h"
#include "kernels/expression.h"

namespace fuseline {

// How a generated function sees an expression's domain: as up to four coordinates `at`, with
// vectors of `width` lanes along one of them. Vectors start at multiples of the width.
struct Traversal {
  Shape domain;
  int axis = 0;
  int width = 1;
  bool anywhere = false;  // Or, if this is set, wherever they fit.
};

// Text appears in the order of the calls, after the prelude and the Context. Sizes and other
// numbers become arguments, never text, so the source depends on structure alone.
class KernelWriter {
 public:
  explicit KernelWriter(Draft& draft) : KernelWriter(draft, draft.target.group_size()) {}
  KernelWriter(Draft& draft, int group_size);

  void Define(std::string_view name, const absl::AlphaNum& value);
  void DefineFlag(std::string_view name, bool value) { Define(name, value ? 1 : 0); }
  void Include(std::string_view file);

  // NVIDIA's assembler saves registers by putting off loads, so that few are ever in flight. Given
  // a number that each work-item may have, it starts them early. Only then does it obey setmaxnreg.
  void SpendRegisters(int count);

  // Each becomes the field `cx->arg.NAME`.
  void Unsigned(std::string_view name, int64_t value);
  void Signed(std::string_view name, int64_t value);
  void Divisor(std::string_view name, int64_t value);

  // global uchar* NAME(cx)
  void Data(std::string_view name, BufferId buffer, bool written = false);
  // uint NAME(cx, at)
  void Offset(std::string_view name, const IndexMap& map, const Shape& domain);
  // Vector NAME(cx, at, lanes, loop results...)
  void Loader(std::string_view name, const Expression& value, const Traversal& traversal,
              absl::Span<const CType> results = {});
  // Operands fetch(cx, at, lanes), which only loads, so that a kernel can start it early, and
  // void finish(cx, at, lanes, operands, loop results...), which computes and stores.
  void Stores(const Epilogue& epilogue, const Traversal& traversal,
              absl::Span<const CType> results = {});

  // Includes the kernel's own file and adds the launch to the draft.
  void Launch(std::string_view kernel, int64_t groups, std::string detail) &&;
  // The same for a kernel that uses FOR_UNITS, or FOR_GROUP_UNITS if `unit_per_group`. A unit is
  // about `unit_cost` elements of work.
  void LaunchUnits(std::string_view kernel, int64_t units, int64_t unit_cost, std::string detail,
                   bool unit_per_group = false) &&;

 private:
  std::string Field(std::string_view type, std::string_view name, absl::Span<const uint32_t> words);
  std::string DivisorField(std::string_view name, int64_t value);
  std::string ScalarField(const Scalar& scalar);
  std::string Fresh(std::string_view stem) { return absl::StrCat(stem, names_++); }
  std::string Base(BufferId buffer, bool written);
  std::string OffsetFunction(const IndexMap& map, const Shape& domain);
  std::string AddLayout(const Layout& layout, std::string_view index);
  std::string Accessor(const Access& access, const Traversal& traversal, bool written);
  std::string Statements(absl::Span<const Expression> roots, int width,
                         absl::FunctionRef<std::string(const Access&)> loaded,
                         absl::flat_hash_map<const Term*, std::string>& names);
  std::string Context() const;

  struct KnownOffset {
    IndexMap map;
    Shape domain;
    std::string function;
  };

  Draft& draft_;
  Step step_;
  std::string fields_;
  std::string body_;
  absl::flat_hash_map<BufferId, std::string> bases_;
  std::vector<KnownOffset> offsets_;
  absl::flat_hash_set<int> math_widths_;  // For which math.cl is included.
  int names_ = 0;
};

}  // namespace fuseline
