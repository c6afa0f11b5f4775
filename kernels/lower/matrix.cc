#include "kernels/lower/matrix.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/limits.h"
#include "kernels/lower/lower.h"

namespace fuseline {
bool Matrices::IsContiguous(int axis) const {
  const auto axes = LoadsOf({value})[0].map.Split(shape());
  return axes && !(*axes)[axis].empty() && (*axes)[axis].back().stride == 1;
}

Matrices Matrices::Transposed() const {
  return {batch, columns, rows, Remap(value, IndexMap::Permute(shape(), {0, 2, 1}))};
}

int Matrices::DefineRows(int widest, bool whole, KernelWriter& writer) const {
  int width = widest;
  if (gather) {
    width = gather->locally_connected ? 1 : static_cast<int>(std::gcd(widest, gather->channels));
    const Sliding& sliding = gather->sliding;
    sliding.DefineIn(writer);
    writer.Divisor("out_height", sliding.positions[0]);
    writer.Divisor("out_width", sliding.positions[1]);
    writer.Divisor("channels", gather->channels);
    writer.DefineFlag("LOCALLY_CONNECTED", gather->locally_connected);
    writer.Loader("load_a", value, {sliding.image.ToShape(ImageLayout::kNhwc), 3, width});
  } else {
    if (whole && columns % widest != 0) width = 1;
    writer.Loader("load_a", value, {shape(), 2, width});
  }
  writer.Define("A_WIDTH", width);
  writer.Include(gather ? "rows_gather" : "rows_plain");
  return width;
}

void MatrixProduct::DefineIn(int width, KernelWriter& writer) const {
  const CType sum = b.value->type;
  writer.Define("Sum", NameOf(sum));
  if (fraction_bits > 0) {
    writer.Signed("rounding", 1 << (fraction_bits - 1));
    writer.Signed("point", fraction_bits);
    writer.Define("MULTIPLY_ADD(sum, a, b)",
                  "ADD_SATURATED(sum, (a * b + (Sum)cx->arg.rounding) >> (Sum)cx->arg.point)");
  } else {
    writer.Define("MULTIPLY_ADD(sum, a, b)", "(a * b + sum)");
  }
  writer.Unsigned("m", m());
  writer.Unsigned("n", n());
  writer.Unsigned("k", k());
  writer.DefineFlag("RAGGED_N", n() % width != 0);
  writer.Stores(epilogue, {{batch(), m(), n()}, 2, width}, {sum});
}

void LowerMatrixProduct(const MatrixProduct& product, Draft& draft) {
  if (IsThin(product)) {
    LowerAsFold(product, draft);
  } else if (draft.target.is_cpu()) {
    LowerOnCpuLoop(product, draft);
  } else if (draft.target.loop == MainLoop::kHopper &&
             (product.allow_tf32 || LoadsOf({product.b.value})[0].storage == CType::kHalf)) {
    LowerOnHopperLoop(product, draft);
  } else {
    LowerOnPortableLoop(product, draft);
  }
}

Matrices Pack(const Matrices& source, CType storage, int multiple, bool panels, Draft& draft) {
  Matrices packed = {source.batch, source.rows, RoundUp(source.columns, multiple)};
  const int64_t count = Product(packed.shape());
  if (count > kMaxElements) {
    draft.status.Update(absl::ResourceExhaustedError(
        absl::StrCat("an operand, packed as ", ShapeToString(packed.shape()),
                     ", is past the limit of ", kMaxElements, " elements")));
  }
  const std::vector<Access> loads = LoadsOf({source.value});
  // A copy of a repeated operand would grow with the batch, and stay for each size of it.
  const bool resident =
      !loads[0].map.repeats() && std::ranges::all_of(loads, [&](const Access& load) {
        return draft.buffers[load.buffer].resident;
      });
  Access store = {draft.AddBuffer(Product({count, BytesOf(storage)}), resident), storage, {}};
  if (panels) {
    store.map = IndexMap::Permute({packed.batch, packed.columns / multiple, packed.rows, multiple},
                                  {0, 2, 1, 3});
  }
  packed.value = Load(store.buffer, storage, store.map);

  KernelWriter writer(draft);
  const CType type = source.value->type;
  writer.Define("Sum", NameOf(type));
  const int width = source.DefineRows(std::gcd(multiple, VectorWidth(draft.target, {store})),
                                      /*whole=*/false, writer);
  writer.Stores({{store}, {FromLoop(type)}}, {packed.shape(), 2, width}, {type});
  writer.Unsigned("units", count / width);
  writer.Divisor("row_units", packed.columns / width);
  writer.Divisor("rows", packed.rows);
  writer.Unsigned("columns", source.columns);
  std::move(writer).LaunchUnits("pack", count / width, width, absl::StrCat(width, " lanes"));
  return packed;
}

}  // namespace fuseline
