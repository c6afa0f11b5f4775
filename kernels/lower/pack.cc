// An operand's change of layout for a main loop.

#include <numeric>
#include <utility>

#include "graph/limits.h"
#include "kernels/lower/lower.h"
#include "kernels/lower/matrix.h"

namespace fuseline {

BufferId AddPackedBuffer(const Matrices& source, const Shape& shape, CType storage, Draft& draft) {
  if (Product(shape) > kMaxElements) {
    draft.status.Update(absl::ResourceExhaustedError(
        absl::StrCat("an operand, packed as ", ShapeToString(shape), ", is past the limit of ",
                     kMaxElements, " elements")));
  }
  return draft.AddBuffer(Product({Product(shape), BytesOf(storage)}), source.IsConstant(draft));
}

void LaunchPack(const Matrices& source, int multiple, const Epilogue& epilogue,
                const Target& target, KernelWriter writer) {
  constexpr int64_t kNarrowStrip = 4;
  const CType type = source.value->type;
  const int64_t columns = RoundUp(source.columns, multiple);
  writer.Define("Sum", NameOf(type));
  const int width = std::gcd(multiple, VectorWidth(target, epilogue.stores));
  writer.Define("WIDTH", width);
  source.DefineRows(width, /*whole=*/false, writer);
  writer.Stores(epilogue, {{source.batch, source.rows, columns}, 2, width}, {type});
  const bool transposes = !source.gather && source.IsContiguous(1);
  const int64_t strip_units =
      transposes ? std::min(kNarrowStrip, columns / width) : columns / width;
  const int64_t strips = CeilDiv(columns / width, strip_units);
  const int64_t units = Product({source.batch, strips, source.rows, strip_units});
  writer.Unsigned("units", units);
  writer.Divisor("strip_units", strip_units);
  writer.Divisor("strips", strips);
  writer.Divisor("rows", source.rows);
  writer.Unsigned("columns", source.columns);
  writer.Unsigned("padded_columns", columns);
  std::move(writer).LaunchUnits("pack", units, width, absl::StrCat(width, " lanes"));
}

Matrices Pack(const Matrices& source, CType storage, int multiple, bool panels, Draft& draft) {
  Matrices packed = {source.batch, source.rows, RoundUp(source.columns, multiple)};
  Access store = {AddPackedBuffer(source, packed.shape(), storage, draft), storage, {}};
  if (panels) {
    store.map = IndexMap::Permute({packed.batch, packed.columns / multiple, packed.rows, multiple},
                                  {0, 2, 1, 3});
  }
  packed.value = Load(store.buffer, storage, store.map);
  LaunchPack(source, multiple, {{store}, {FromLoop(source.value->type)}}, draft.target,
             KernelWriter(draft));
  return packed;
}

}  // namespace fuseline
