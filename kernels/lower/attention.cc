// Tiles for attention_cpu.cl, attention.cl and attention_mma.cl.

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

#include "kernels/lower/lower.h"
#include "kernels/writer.h"

namespace fuseline {
namespace {

using enum CType;

struct Sizes {
  int64_t heads;
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t value_depth;

  Shape q() const { return {heads, queries, depth}; }
  Shape k() const { return {heads, keys, depth}; }
  Shape v() const { return {heads, keys, value_depth}; }
  Shape scores() const { return {heads, queries, keys}; }
  Shape result() const { return {heads, queries, value_depth}; }
};

// What the softmax sees, given the product of a query and a key as the loop's result.
Expression Score(const Attention& op, const Site& site, const Sizes& sizes) {
  Shape scores = site.result.shape;
  scores.back() = sizes.keys;
  const auto mask = [&](int i) {
    return Convert(kFloat,
                   Remap(site.operands[i], IndexMap::Broadcast(site.types[i].shape, scores)));
  };
  Expression score = Apply(kFloat, "$0 * $a", {FromLoop(kFloat)}, {op.scale});
  if (site.operands.size() > 3) score = Apply(kFloat, "$0 + $1", {score, mask(3)});
  if (site.operands.size() > 4)
    score = Apply(kFloat, "$1 != 0 ? $0 : $a", {score, mask(4)}, {op.fill});
  return score;
}

// What every kernel needs.
void DefineSizes(const Attention& op, const Sizes& sizes, int64_t query_blocks,
                 KernelWriter& writer) {
  writer.Define("DEPTH", sizes.depth);
  writer.Define("VALUE_DEPTH", sizes.value_depth);
  writer.DefineFlag("ZERO_FOR_NAN", op.zero_for_nan);
  writer.Divisor("query_blocks", query_blocks);
  writer.Unsigned("queries", sizes.queries);
  writer.Unsigned("keys", sizes.keys);
}

// For the kernels that read all through loaders, with `run` lanes along the depth.
void DefineOperands(const Site& site, const Sizes& sizes, int run, KernelWriter& writer) {
  writer.Loader("load_q", site.operands[0], {sizes.q(), 2, run});
  writer.Loader("load_k", site.operands[1], {sizes.k(), 2, run});
  writer.Loader("load_v", site.operands[2], {sizes.v(), 2, run});
  writer.Stores(site.epilogue, {sizes.result(), 2, run}, {kFloat});
}

void LowerOnCpu(const Attention& op, const Site& site, const Sizes& sizes, Draft& draft) {
  // Twelve sums in flight, as in a matrix product. Each block of queries transposes the keys
  // again, so blocks are as large as still gives every core two.
  constexpr int kMaxQueries = 264;
  const int strip = draft.target.vector_floats == 16 ? 12 : 6;
  const int64_t blocks = std::max(CeilDiv(sizes.queries, kMaxQueries),
                                  CeilDiv(int64_t{2} * draft.target.compute_units, sizes.heads));
  const int64_t block_queries = RoundUp(CeilDiv(sizes.queries, blocks), strip);
  const int64_t query_blocks = CeilDiv(sizes.queries, block_queries);
  KernelWriter writer(draft);
  DefineSizes(op, sizes, query_blocks, writer);
  writer.Define("STRIP", strip);
  writer.Define("KEYS", 128);
  writer.Define("MAX_QUERIES", kMaxQueries);
  writer.Unsigned("units", sizes.heads * query_blocks);
  writer.Unsigned("block_queries", block_queries);
  DefineOperands(site, sizes, 16, writer);
  const Traversal scores = {sizes.scores(), 2, 16};
  writer.Loader("masked", Score(op, site, sizes), scores, {kFloat});
  writer.Loader("weight", Apply(kFloat, "math_decay$W($0 * M_LOG2E_F)", {FromLoop(kFloat)}), scores,
                {kFloat});
  std::move(writer).LaunchUnits("attention_cpu", sizes.heads * query_blocks,
                                block_queries * sizes.keys * sizes.depth,
                                absl::StrCat(block_queries, " queries at a time"));
}

void LowerOnAnyGpu(const Attention& op, const Site& site, const Sizes& sizes, Draft& draft) {
  // Small work-groups, because a short sequence at a small batch has few queries to go round.
  constexpr int kGroupSize = 64;
  const int run = static_cast<int>(std::gcd(4, std::gcd(sizes.depth, sizes.value_depth)));
  const int64_t query_blocks = CeilDiv(sizes.queries, kGroupSize);
  KernelWriter writer(draft, kGroupSize);
  DefineSizes(op, sizes, query_blocks, writer);
  writer.Define("RUN", run);
  // In 32 KB.
  writer.Define("KEYS", sizes.depth + sizes.value_depth <= Attention::kMaxDepth ? 32 : 16);
  DefineOperands(site, sizes, run, writer);
  writer.Loader("masked", Score(op, site, sizes), {sizes.scores()}, {kFloat});
  std::move(writer).Launch("attention", sizes.heads * query_blocks,
                           absl::StrCat(kGroupSize, " queries at a time"));
}

// Whether each run of 16 bytes along the last axis lies whole, aligned and as it is in memory.
bool IsPlain(const Expression& value, const Shape& shape, CType element) {
  const Access* load = value->access();
  if (load == nullptr || load->storage != element) return false;
  const int run = 16 / BytesOf(element);
  const std::optional<std::vector<Layout>> axes = load->map.Split({Product(shape) / run, run});
  return axes && axes->back() == Layout{{run, 1}} && load->map.start() % run == 0 &&
         std::ranges::all_of(axes->front(), [&](Digit d) { return d.stride % run == 0; });
}

void LowerOnTensorCores(const Attention& op, const Site& site, const Sizes& sizes, CType element,
                        Draft& draft) {
  const int run = 16 / BytesOf(element);
  const bool split = element == kFloat && !op.allow_tf32;
  // In runs. Eight lanes read local memory at once, and find all its banks if they take half a
  // line from each of two keys, or a run from each of eight values.
  const int64_t key_pitch = RoundUp(sizes.depth / run, 4) | 4;
  const int64_t value_pitch = RoundUp(sizes.value_depth, 16) / run + 1;
  // Two stages in 48 KB leave room for several work-groups on a multiprocessor. Split, they take
  // twice that, so more warps share each, and the work of splitting it.
  int keys = 64;
  while ((key_pitch + value_pitch) * 16 * keys * 2 > 48 << 10) keys /= 2;
  const int warps = split && sizes.queries > 64 ? 8 : 4;
  const int64_t query_blocks = CeilDiv(sizes.queries, int64_t{warps} * 16);

  KernelWriter writer(draft, warps * 32);
  DefineSizes(op, sizes, query_blocks, writer);
  writer.DefineFlag("HALF", element == kHalf);
  writer.DefineFlag("SPLIT", split);
  writer.Define("RUN", run);
  writer.Define("KEYS", keys);
  writer.Define("KEY_PITCH", key_pitch);
  writer.Define("VALUE_PITCH", value_pitch);
  writer.Include("tensor_cores");
  writer.Loader("load_q", site.operands[0], {sizes.q(), 2, run});
  const bool plain = IsPlain(site.operands[1], sizes.k(), element) &&
                     IsPlain(site.operands[2], sizes.v(), element);
  writer.DefineFlag("PLAIN", plain);
  const auto define_staged = [&](const std::string& name, const Expression& value,
                                 const Shape& shape) {
    if (plain) {
      writer.Data(name + "_data", value->access()->buffer);
      writer.Offset(name + "_offset", value->access()->map, shape);
    } else {
      writer.Loader("load_" + name, value, {shape, 2, run});
    }
  };
  define_staged("k", site.operands[1], sizes.k());
  define_staged("v", site.operands[2], sizes.v());
  writer.Loader("masked", Score(op, site, sizes), {sizes.scores(), 2, 4}, {kFloat});
  writer.Stores(site.epilogue, {sizes.result(), 2, 4}, {kFloat});
  std::move(writer).Launch(
      "attention_mma", sizes.heads * query_blocks,
      absl::StrCat(warps * 16, " queries by ", keys, " keys in ", split ? "split " : "",
                   element == kHalf ? "F16" : "TF32", plain ? "" : ", through loaders"));
}

}  // namespace

void Lower(const Attention& op, const Site& site, Draft& draft) {
  const absl::Span<const int64_t> q = site.types[0].shape;
  const Sizes sizes = {.heads = Product(q.first(q.size() - 2)),
                       .queries = q[q.size() - 2],
                       .keys = site.types[1].shape[q.size() - 2],
                       .depth = q.back(),
                       .value_depth = site.result.shape.back()};
  const bool halves =
      std::ranges::all_of(absl::MakeSpan(site.types).first(3),
                          [](const auto& type) { return type.element.dtype == DType::kF16; });
  const CType element = halves || op.allow_f16 ? kHalf : kFloat;
  // Rows are staged in whole runs, and a query and its result must fit a quad's registers.
  constexpr int kMostRowBytes = 1024;
  // Split operands need more local memory than OpenCL gives on any GPU but Hopper.
  const MainLoop least = element == kHalf || op.allow_tf32 ? MainLoop::kAmpere : MainLoop::kHopper;
  if (draft.target.is_cpu()) {
    LowerOnCpu(op, site, sizes, draft);
  } else if (draft.target.loop >= least && sizes.depth % 8 == 0 && sizes.value_depth % 8 == 0 &&
             (sizes.depth + sizes.value_depth) * BytesOf(element) <= kMostRowBytes) {
    LowerOnTensorCores(op, site, sizes, element, draft);
  } else {
    LowerOnAnyGpu(op, site, sizes, draft);
  }
}

}  // namespace fuseline
