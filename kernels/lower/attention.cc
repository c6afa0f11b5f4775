// Tiles for attention.cl.

#include <numeric>
#include <utility>

#include "kernels/lower/lower.h"
#include "kernels/writer.h"

namespace fuseline {

void Lower(const Attention& op, const Site& site, Draft& draft) {
  const absl::Span<const int64_t> q = site.types[0].shape;
  const int64_t heads = Product(q.first(q.size() - 2));
  const int64_t queries = q[q.size() - 2];
  const int64_t depth = q.back();
  const int64_t keys = site.types[1].shape[q.size() - 2];
  const int64_t value_depth = site.result.shape.back();

  Shape scores = site.result.shape;
  scores.back() = keys;
  const auto mask = [&](int i) {
    return Convert(CType::kFloat,
                   Remap(site.operands[i], IndexMap::Broadcast(site.types[i].shape, scores)));
  };
  Expression score = FromLoop(CType::kFloat);
  if (site.operands.size() > 3) score = Apply(CType::kFloat, "$0 + $1", {score, mask(3)});
  if (site.operands.size() > 4)
    score = Apply(CType::kFloat, "$1 != 0 ? $0 : $a", {score, mask(4)}, {op.fill});

  // Small work-groups, because a short sequence at a small batch has few queries to go round.
  const bool cpu = draft.target.is_cpu();
  const int group_size = cpu ? 1 : 64;
  const int width = cpu ? 16 : 1;
  const int run = static_cast<int>(std::gcd(cpu ? 16 : 4, std::gcd(depth, value_depth)));
  const int64_t query_blocks = CeilDiv(queries, int64_t{group_size} * width);
  KernelWriter writer(draft, group_size);
  writer.Define("WIDTH", width);
  writer.Define("RUN", run);
  writer.Define("KEYS", depth + value_depth <= Attention::kMaxDepth ? 32 : 16);  // In 32 KB.
  writer.Define("DEPTH", depth);
  writer.Define("VALUE_DEPTH", value_depth);
  writer.DefineFlag("ZERO_FOR_NAN", op.zero_for_nan);
  writer.Unsigned("units", heads * query_blocks);
  writer.Divisor("query_blocks", query_blocks);
  writer.Unsigned("queries", queries);
  writer.Unsigned("keys", keys);
  writer.Loader("load_q", Apply(CType::kFloat, "$0 * $a", {site.operands[0]}, {op.scale}),
                {{heads, queries, depth}, 2, run});
  writer.Loader("load_k", site.operands[1], {{heads, keys, depth}, 2, run});
  writer.Loader("load_v", site.operands[2], {{heads, keys, value_depth}, 2, run});
  writer.Loader("masked", score, {{heads, queries, keys}, 1, width}, {CType::kFloat});
  writer.Stores(site.epilogue, {{heads, queries, value_depth}, 2, run}, {CType::kFloat});
  std::move(writer).LaunchUnits("attention", heads * query_blocks, keys * depth * width,
                                absl::StrCat(group_size * width, " queries at a time"),
                                /*unit_per_group=*/true);
}

}  // namespace fuseline
