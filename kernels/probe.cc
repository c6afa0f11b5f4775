#include "kernels/probe.h"

#include <utility>

#include "absl/functional/function_ref.h"
#include "graph/builder.h"

namespace fuseline {
namespace {

Tensor HalfMatrix(int rows, int columns, absl::FunctionRef<int(int, int)> element) {
  Tensor matrix = {{{DType::kF16}, {rows, columns}}, {}};
  matrix.data.resize(matrix.type.bytes());
  for (int i = 0; i < rows * columns; ++i) {
    StoreElement(DType::kF16, element(i / columns, i % columns), &matrix.data[size_t{2} * i]);
  }
  return matrix;
}

}  // namespace

Probe MakeMatrixProbe() {
  // Partial tiles on both sides, and a k that goes round the ring. Small integers sum exactly.
  constexpr int kM = 136;
  constexpr int kN = 72;
  constexpr int kK = 840;
  const auto a = [](int m, int k) { return (m * 7 + k * 3) % 5 - 2; };
  const auto b = [](int k, int n) { return (k * k + n) % 3 - 1; };
  const auto product = [&](int m, int n) {
    int sum = 0;
    for (int k = 0; k < kK; ++k) sum += a(m, k) * b(k, n);
    return sum;
  };
  GraphBuilder builder;
  builder.AddConstant("a", HalfMatrix(kM, kK, a));
  builder.AddConstant("b", HalfMatrix(kK, kN, b));
  builder.AddNode("product", Gemm{}, {"a", "b"});
  builder.AddOutput("product");
  return {std::make_shared<Graph>(std::move(builder).Build("probe").value()),
          HalfMatrix(kM, kN, product)};
}

}  // namespace fuseline
