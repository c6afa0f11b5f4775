#include "kernels/lower/matrix.h"

#include <algorithm>
#include <numeric>

#include "kernels/lower/tensor_operands.h"

namespace fuseline {

void Windows::DefineIn(KernelWriter& writer) const {
  sliding.DefineIn(writer);
  writer.Divisor("out_height", sliding.positions[0]);
  writer.Divisor("out_width", sliding.positions[1]);
  writer.Divisor("channels", channels);
  writer.DefineFlag("LOCALLY_CONNECTED", locally_connected);
  writer.Include("rows_gather");
}

// A copy of a repeated operand would grow with the batch, and stay for each size of it.
bool Matrices::IsConstant(const Draft& draft) const {
  const std::vector<Access> loads = LoadsOf({value});
  const auto resident = [&](const Access& load) { return draft.buffers[load.buffer].resident; };
  return loads.empty() || (!loads[0].map.repeats() && std::ranges::all_of(loads, resident));
}

bool Matrices::IsContiguous(int axis) const {
  const std::vector<Access> loads = LoadsOf({value});
  return !loads.empty() && loads[0].map.RunAlong(shape(), axis) > 0;
}

Matrices Matrices::Transposed() const {
  return {batch, columns, rows, Remap(value, IndexMap::Permute(shape(), {0, 2, 1}))};
}

int Matrices::DefineRows(int widest, bool whole, KernelWriter& writer) const {
  int width = widest;
  if (gather) {
    width = gather->locally_connected ? 1 : static_cast<int>(std::gcd(widest, gather->channels));
  } else if (whole && columns % widest != 0) {
    width = 1;
  }
  writer.Loader("load_a", value, {domain(), gather ? 3 : 2, width});
  writer.Define("A_WIDTH", width);
  if (gather) {
    gather->DefineIn(writer);
  } else {
    writer.Include("rows_plain");
  }
  return width;
}

void MatrixProduct::DefineSizes(KernelWriter& writer) const {
  writer.Unsigned("m", m());
  writer.Unsigned("n", n());
  writer.Unsigned("k", k());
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
  DefineSizes(writer);
  writer.DefineFlag("RAGGED_N", n() % width != 0);
  writer.Stores(epilogue, {{batch(), m(), n()}, 2, width}, {sum});
}

void LowerMatrixProduct(const MatrixProduct& product, Draft& draft) {
  if (IsThin(product)) {
    LowerAsFold(product, draft);
  } else if (draft.target.is_cpu()) {
    LowerOnCpuLoop(product, draft);
  } else if (const auto& windows = product.a.gather; windows && HasFewChannels(product, *windows)) {
    LowerOnDirectLoop(product, windows->sliding, draft);
  } else if (!SuitsTensorCores(product, draft)) {
    LowerOnPortableLoop(product, draft);
  } else if (draft.target.loop == MainLoop::kHopper) {
    LowerOnHopperLoop(product, draft);
  } else {
    LowerOnAmpereLoop(product, draft);
  }
}

}  // namespace fuseline
