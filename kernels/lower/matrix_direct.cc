// Units for matrix_direct.cl.

#include <utility>

#include "kernels/lower/matrix.h"

namespace fuseline {

// The sums and a column of inputs must fit the registers. With many input channels, neighbouring
// work-items would not read neighbouring memory.
bool HasFewChannels(const MatrixProduct& p, const Windows& windows) {
  const Sliding& sliding = windows.sliding;
  return !windows.locally_connected && p.n() <= 8 && windows.channels <= 8 &&
         sliding.taps[0] <= 16 && sliding.window.stride[0] <= 2 && sliding.window.dilation[0] == 1;
}

void LowerOnDirectLoop(const MatrixProduct& p, const Sliding& sliding, Draft& draft) {
  constexpr int kRows = 8;
  const Matrices b = Pack(p.b.Transposed(), p.b.value->type, 4, /*panels=*/false, draft);
  const int64_t strips = CeilDiv(sliding.positions[0], kRows);
  const int64_t units = p.batch() * p.m() / sliding.positions[0] * strips;
  KernelWriter writer(draft, /*group_size=*/64);
  writer.SpendRegisters(96);
  writer.Define("OUTPUTS", p.n());
  writer.Define("TAPS_Y", sliding.taps[0]);
  writer.Define("STRIDE_Y", sliding.window.stride[0]);
  writer.Define("ROWS", kRows);
  writer.Unsigned("units", units);
  writer.Divisor("groups", p.batch());
  writer.Divisor("strips", strips);
  p.DefineIn(4, writer);
  p.a.DefineRows(1, /*whole=*/true, writer);
  writer.Loader("load_b", b.value, {b.shape(), 2, 4});
  std::move(writer).LaunchUnits("matrix_direct", units, kRows * p.n() * p.k(),
                                absl::StrCat(kRows, " pixels at a time"));
}

}  // namespace fuseline
