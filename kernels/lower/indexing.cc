// Concatenation and gathering.

#include <utility>

#include "kernels/lower/lower.h"
#include "kernels/writer.h"

namespace fuseline {

// One launch for each operand, which runs the epilogue on its part of the result.
void Lower(const Concat& op, const Site& site, Draft& draft) {
  int64_t start = 0;
  for (size_t i = 0; i < site.operands.size(); ++i) {
    const Shape& own = site.types[i].shape;
    Shape part = site.result.shape;
    const int64_t size = part[op.axis] = own[op.axis];
    if (size == 0) continue;
    const IndexMap to_result = IndexMap::Slice(site.result.shape, op.axis, start, size);
    const Expression value = Remap(site.operands[i], IndexMap::Broadcast(own, part));
    LowerElementwise(site.epilogue.Remapped(to_result).Given({value}), Product(part), draft);
    start += size;
  }
}

void Lower(const Gather& op, const Site& site, Draft& draft) {
  const absl::Span<const int64_t> shape = site.types[0].shape;
  const int64_t outer = Product(shape.first(op.axis));
  const int64_t inner = Product(shape.subspan(op.axis + 1));
  const int64_t count = site.result.count() / (outer * inner);
  const Shape domain = {outer, count, inner};
  const Expression& data = site.operands[0];
  Expression index = Convert(CType::kLong, site.operands[1]);
  if (!op.by_element) index = Remap(index, IndexMap::Broadcast({count, 1}, domain));

  const int width = op.by_element ? 1 : VectorWidth(draft.target, site.epilogue.stores, inner);
  const int64_t units = outer * count * CeilDiv(inner, width);
  KernelWriter writer(draft);
  writer.Define("WIDTH", width);
  writer.Unsigned("units", units);
  writer.Divisor("inner_units", CeilDiv(inner, width));
  writer.Unsigned("inner", inner);
  writer.Divisor("count", count);
  writer.Unsigned("size", shape[op.axis]);
  writer.Loader("load_index", index, {domain});
  writer.Loader("load_data", data, {{outer, shape[op.axis], inner}, 2, width});
  writer.Stores(site.epilogue, {domain, 2, width}, {data->type});
  std::move(writer).LaunchUnits("gather", units, width, absl::StrCat(width, " lanes"));
}

}  // namespace fuseline
