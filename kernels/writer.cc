#include "kernels/writer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "graph/limits.h"
#include "kernels/library.h"

namespace fuseline {
namespace {

constexpr std::string_view kCoordinates = "xyzw";

std::string Suffix(int width) { return width == 1 ? "" : absl::StrCat(width); }

std::string VectorOf(CType type, int width) { return absl::StrCat(NameOf(type), Suffix(width)); }

std::string ResultParameters(absl::Span<const CType> results, int width) {
  std::string text;
  for (size_t i = 0; i < results.size(); ++i) {
    absl::StrAppend(&text, ", ", VectorOf(results[i], width), " result", i);
  }
  return text;
}

// How the lanes of a vector lie in memory, in the prelude's terms. They follow the pattern until
// they cross a multiple of `period`; zero means that they never do.
struct LanePattern {
  std::string_view name = "kScattered";
  int64_t period = 0;
};

LanePattern ClassifyLanes(const IndexMap& map, const Traversal& traversal, bool alignment_pays) {
  const std::optional<std::vector<Layout>> axes = map.Split(traversal.domain);
  if (!axes || traversal.width == 1) return {};
  const Layout& along = (*axes)[traversal.axis];
  if (along.empty()) return {};
  const Digit& lowest = along.back();
  const bool in_step = !traversal.anywhere && lowest.size % traversal.width == 0;
  const int64_t period = along.size() == 1 || in_step ? 0 : lowest.size;
  if (lowest.stride == 0) return {"kSame", period};
  if (lowest.stride != 1) return {};
  bool aligned =
      alignment_pays && !traversal.anywhere && period == 0 && map.start() % traversal.width == 0;
  for (const Layout& layout : *axes) {
    for (const Digit& digit : layout) {
      aligned = aligned && (&digit == &lowest || digit.stride % traversal.width == 0);
    }
  }
  return {aligned ? "kAligned" : "kAdjacent", period};
}

}  // namespace

KernelWriter::KernelWriter(Draft& draft, int group_size) : draft_(draft) {
  step_.launch.group_size = group_size;
  Unsigned("arena_units", 0);
}

void KernelWriter::Define(std::string_view name, const absl::AlphaNum& value) {
  absl::StrAppend(&body_, "#define ", name, " ", value, "\n");
}

void KernelWriter::Include(std::string_view file) { body_.append(LibraryFile(file)); }

// The assembler ignores the number if the kernel states its group's size.
void KernelWriter::SpendRegisters(int count) {
  if (!draft_.target.has_tensor_cores()) return;
  step_.launch.options = absl::StrCat("-cl-nv-maxrregcount=", count);
  body_ += "#undef KERNEL\n";
  Define("KERNEL", "kernel void");
}

std::string KernelWriter::Field(std::string_view type, std::string_view name,
                                absl::Span<const uint32_t> words) {
  absl::StrAppend(&fields_, "  ", type, " ", name, ";\n");
  step_.launch.arguments.insert(step_.launch.arguments.end(), words.begin(), words.end());
  return absl::StrCat("cx->arg.", name);
}

// Granlund and Montgomery's multiplier, without its top bit; the prelude's `divide` adds that back.
std::string KernelWriter::DivisorField(std::string_view name, int64_t value) {
  const auto size = static_cast<uint32_t>(std::max<int64_t>(value, 1));
  const uint32_t shift = std::bit_width(size - 1);
  const auto multiplier = static_cast<uint32_t>((((uint64_t{1} << shift) - size) << 32) / size + 1);
  return Field("Divisor", name, {size, multiplier, shift});
}

// Every field is 32 bits wide, so that the struct has no padding.
std::string KernelWriter::ScalarField(const Scalar& scalar) {
  const auto word = [&](std::string_view type, auto value) {
    return Field(type, Fresh("scalar"), {std::bit_cast<uint32_t>(value)});
  };
  if (const auto* real = std::get_if<float>(&scalar)) return word("float", *real);
  if (const auto* whole = std::get_if<int32_t>(&scalar)) return word("int", *whole);
  const int64_t wide = std::get<int64_t>(scalar);
  const std::string high = word("int", static_cast<int32_t>(wide >> 32));
  return absl::StrCat("upsample(", high, ", ", word("uint", static_cast<uint32_t>(wide)), ")");
}

void KernelWriter::Unsigned(std::string_view name, int64_t value) {
  Field("uint", name, {static_cast<uint32_t>(value)});
}

void KernelWriter::Signed(std::string_view name, int64_t value) {
  Field("int", name, {static_cast<uint32_t>(value)});
}

void KernelWriter::Divisor(std::string_view name, int64_t value) { DivisorField(name, value); }

// A launch that fills a resident buffer gets it as its arena.
std::string KernelWriter::Base(BufferId buffer, bool written) {
  if (written) step_.writes.push_back(buffer);
  auto [known, added] = bases_.try_emplace(buffer);
  if (!added) return known->second;
  if (!draft_.buffers[buffer].resident) {
    step_.offsets.emplace_back(buffer, step_.launch.arguments.size());
    return known->second = absl::StrCat("cx->arena + (size_t)", Field("uint", Fresh("place"), {0}),
                                        " * ", kArenaUnit);
  }
  if (written) return known->second = "cx->arena";
  step_.residents.push_back(buffer);
  return known->second = absl::StrCat("cx->resident", step_.residents.size() - 1);
}

void KernelWriter::Data(std::string_view name, BufferId buffer, bool written) {
  absl::SubstituteAndAppend(&body_, "INLINE global $0uchar* $1(const Context* cx) { return $2; }\n",
                            written ? "" : "const ", name, Base(buffer, written));
}

// Statements that add a layout's value at `index` to `offset`.
std::string KernelWriter::AddLayout(const Layout& layout, std::string_view index) {
  const auto* outermost = std::ranges::find_if(layout, [](Digit d) { return d.stride != 0; });
  if (outermost == layout.end()) return "";
  std::string text = absl::StrCat("  rest = ", index, ";\n");
  for (const auto* digit = layout.end(); digit-- != outermost;) {
    const std::string value =
        digit == layout.begin()
            ? "rest"
            : absl::StrCat("take_digit(&rest, ", DivisorField(Fresh("size"), digit->size), ")");
    const std::string stride =
        digit->stride == 0 || digit->stride == 1
            ? absl::StrCat(digit->stride)
            : Field("uint", Fresh("stride"), {static_cast<uint32_t>(digit->stride)});
    absl::StrAppend(&text, "  offset += ", value, " * ", stride, ";\n");
  }
  return text;
}

std::string KernelWriter::OffsetFunction(const IndexMap& map, const Shape& domain) {
  for (const KnownOffset& known : offsets_) {
    if (known.map == map && known.domain == domain) return known.function;
  }
  // A first step that does not follow the coordinates needs the flat index, as later steps do.
  absl::Span<const IndexStep> steps = map.steps();
  std::optional<std::vector<Layout>> axes = map.SplitFirstStep(domain);
  const auto start_of = [&](int64_t start) {
    return start == 0 ? "0" : Field("uint", Fresh("start"), {static_cast<uint32_t>(start)});
  };
  const std::string start = start_of(axes ? map.start() : 0);
  if (axes) {
    steps.remove_prefix(steps.empty() ? 0 : 1);
  } else {
    axes = IndexMap().Split(domain);
    if (Product(domain) > kMaxElements) {
      draft_.status.Update(absl::ResourceExhaustedError(absl::StrCat(
          "a view over ", ShapeToString(domain), " is past the limit of 32-bit indices")));
    }
  }
  std::string text;
  for (size_t i = 0; axes && i < axes->size(); ++i) {
    text += AddLayout((*axes)[i], absl::StrCat("at.", kCoordinates.substr(i, 1)));
  }
  for (const IndexStep& step : steps) {
    absl::StrAppend(&text, "  flat = offset, offset = ", start_of(step.start), ";\n");
    text += AddLayout(step.digits, "flat");
  }
  const std::string function = Fresh("offset");
  absl::SubstituteAndAppend(&body_,
                            "INLINE uint $0(const Context* cx, uint4 at) {\n"
                            "  uint offset = $2, flat, rest;\n$1  return offset;\n}\n",
                            function, text, start);
  return offsets_.emplace_back(map, domain, function).function;
}

void KernelWriter::Offset(std::string_view name, const IndexMap& map, const Shape& domain) {
  Define(name, OffsetFunction(map, domain));
}

std::string KernelWriter::Accessor(const Access& access, const Traversal& traversal, bool written) {
  const LanePattern pattern = ClassifyLanes(access.map, traversal, !draft_.target.is_cpu());
  const std::string regular =
      pattern.period == 0
          ? "true"
          : absl::Substitute("within_digit(at.$0, $1, $2)", kCoordinates[traversal.axis],
                             traversal.width, DivisorField(Fresh("period"), pattern.period));
  const int axis = traversal.axis;
  const std::string step =
      absl::StrFormat("(uint4)(%d, %d, %d, %d)", axis == 0, axis == 1, axis == 2, axis == 3);
  const std::string offset = OffsetFunction(access.map, traversal.domain);
  const std::string base = Base(access.buffer, written);
  std::string name = Fresh(written ? "write" : "read");
  absl::SubstituteAndAppend(&body_, "DEFINE_$0($1, $2, $3, $4, $5, $6, $7, $8)\n",
                            written ? "WRITER" : "READER", name, NameOf(access.storage),
                            traversal.width, base, offset, step, pattern.name, regular);
  return name;
}

// One declaration for each term. `loaded` spells the stored bits of a load.
std::string KernelWriter::Statements(absl::Span<const Expression> roots, int width,
                                     absl::FunctionRef<std::string(const Access&)> loaded,
                                     absl::flat_hash_map<const Term*, std::string>& names) {
  std::string text;
  for (const Term* term : TermsOf(roots)) {
    const std::string type = VectorOf(term->type, width);
    std::string value;
    if (const Access* load = term->access()) {
      value = loaded(*load);
      if (load->storage == CType::kHalf)
        value = absl::StrCat("widen", Suffix(width), "(", value, ")");
    } else if (const auto* result = std::get_if<LoopResult>(&term->source)) {
      value = absl::StrCat("result", result->index);
    } else {
      const auto& formula = std::get<Formula>(term->source);
      if (absl::StrContains(formula.code, "math_") && math_widths_.insert(width).second) {
        Define("SUFFIX", Suffix(width));
        Include("math");
      }
      std::vector<std::pair<std::string, std::string>> holes = {{"$W", Suffix(width)},
                                                                {"$T", type}};
      for (size_t i = 0; i < formula.operands.size(); ++i) {
        holes.emplace_back(absl::StrCat("$", i), names.at(formula.operands[i].get()));
      }
      for (char letter = 'a'; const Scalar& scalar : formula.scalars) {
        const std::string field = ScalarField(scalar);
        holes.emplace_back(std::string{'$', letter++},
                           absl::Substitute("(($0)($1)$2)", type, NameOf(term->type), field));
      }
      value = absl::StrReplaceAll(formula.code, holes);
    }
    const std::string& name = names[term] = Fresh("v");
    absl::StrAppend(&text, "  const ", type, " ", name, " = ", value, ";\n");
  }
  return text;
}

void KernelWriter::Loader(std::string_view name, const Expression& value,
                          const Traversal& traversal, absl::Span<const CType> results) {
  const std::vector<Access> loads = LoadsOf({value});
  std::vector<std::string> readers;
  readers.reserve(loads.size());
  for (const Access& load : loads) readers.push_back(Accessor(load, traversal, false));
  absl::flat_hash_map<const Term*, std::string> names;
  const auto loaded = [&](const Access& load) {
    return readers[std::ranges::find(loads, load) - loads.begin()] + "(cx, at, lanes)";
  };
  const std::string text = Statements({value}, traversal.width, loaded, names);
  absl::SubstituteAndAppend(
      &body_, "INLINE $0 $1(const Context* cx, uint4 at, int lanes$2) {\n$3  return $4;\n}\n",
      VectorOf(value->type, traversal.width), name, ResultParameters(results, traversal.width),
      text, names.at(value.get()));
}

void KernelWriter::Stores(const Epilogue& epilogue, const Traversal& traversal,
                          absl::Span<const CType> results) {
  const int width = traversal.width;
  const std::vector<Access> loads = LoadsOf(epilogue.values);
  std::string members = "  char none;\n";
  std::string reads = "0";
  for (size_t i = 0; i < loads.size(); ++i) {
    absl::StrAppend(&members, "  ", VectorOf(loads[i].storage, width), " load", i, ";\n");
    absl::StrAppend(&reads, ", ", Accessor(loads[i], traversal, false), "(cx, at, lanes)");
  }
  absl::flat_hash_map<const Term*, std::string> names;
  const auto loaded = [&](const Access& load) {
    return absl::StrCat("operands.load", std::ranges::find(loads, load) - loads.begin());
  };
  std::string text = Statements(epilogue.values, width, loaded, names);
  for (size_t i = 0; i < epilogue.stores.size(); ++i) {
    const Access& store = epilogue.stores[i];
    absl::SubstituteAndAppend(&text, "  $0(cx, at, lanes, $1($2));\n",
                              Accessor(store, traversal, true),
                              store.storage == CType::kHalf ? "narrow" + Suffix(width) : "",
                              names.at(epilogue.values[i].get()));
  }
  absl::SubstituteAndAppend(
      &body_,
      "typedef struct {\n$0} Operands;\n"
      "INLINE Operands fetch(const Context* cx, uint4 at, int lanes) {\n"
      "  return (Operands){$1};\n}\n"
      "INLINE void finish(const Context* cx, uint4 at, int lanes, Operands operands$2) {\n$3}\n",
      members, reads, ResultParameters(results, width), text);
}

std::string KernelWriter::Context() const {
  std::string members;
  std::string parameters;
  std::string values;
  for (size_t i = 0; i < step_.residents.size(); ++i) {
    absl::StrAppend(&members, "  global const uchar* resident", i, ";\n");
    absl::StrAppend(&parameters, "global const uchar* resident", i, ", ");
    absl::StrAppend(&values, "resident", i, ", ");
  }
  return absl::Substitute(
      "typedef struct {\n$0} Arguments;\n"
      "typedef struct {\n  global uchar* arena;\n$1  Arguments arg;\n} Context;\n"
      "#define KERNEL_PARAMETERS global uchar* arena, $2Arguments arguments\n"
      "#define CONTEXT {arena + get_group_id(2) * arguments.arena_units * $3, $4arguments}\n",
      fields_, members, parameters, kArenaUnit, values);
}

void KernelWriter::Launch(std::string_view kernel, int64_t groups, std::string detail) && {
  Include(kernel);
  step_.launch.kernel = kernel;
  const auto source = std::make_shared<const std::string>(
      absl::StrCat("#define GROUP_SIZE ", step_.launch.group_size, "\n", LibraryFile("prelude"),
                   Context(), body_));
  step_.launch.source = draft_.sources.try_emplace(*source, source).first->second;
  step_.launch.groups = groups;
  step_.launch.detail = std::move(detail);
  draft_.steps.push_back(std::move(step_));
}

void KernelWriter::LaunchUnits(std::string_view kernel, int64_t units, int64_t unit_cost,
                               std::string detail, bool unit_per_group) && {
  int64_t per_group = unit_per_group ? 1 : step_.launch.group_size;
  if (draft_.target.is_cpu()) {
    // Several groups a core even out their speeds; a smaller group is not worth waking a core.
    constexpr int64_t kGroupsPerCore = 8;
    constexpr int64_t kLeastGroupCost = 1 << 14;
    per_group = std::max(CeilDiv(units, draft_.target.compute_units * kGroupsPerCore),
                         CeilDiv(kLeastGroupCost, std::max<int64_t>(unit_cost, 1)));
    Unsigned("units_per_group", per_group);
  }
  std::move(*this).Launch(kernel, CeilDiv(units, per_group), std::move(detail));
}

}  // namespace fuseline
