// ONNX's elementwise operators: arithmetic, logic, activations, casts and quantization.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/onnx/node.h"
#include "graph/onnx/patterns.h"
#include "graph/onnx/tensors.h"

namespace fuseline::onnx_import {
namespace {

Var Combine(std::string_view row, const OnnxNode& n) {
  Var result = n[0];
  for (size_t i = 1; n.Has(i); ++i) result = Map(row, {result, n[i]});
  return result;
}

// Exporters give a padding mask its rows by joining it with a column that is all true. As a view
// it is the same for every query, so attention reads it once for them all.
Results AndNode(OnnxNode& n) {
  constexpr int64_t kMostToInspect = 1 << 14;
  const Var both = And(n[0], n[1]);
  for (const int side : {0, 1}) {
    if (n[side].count() <= kMostToInspect && n.trace().IsKnownConstant(n[side]) &&
        std::ranges::count(n.trace().Known(n[side]), 0) == 0) {
      return Expanded(n[1 - side], both.shape());
    }
  }
  return both;
}

Results Div(OnnxNode& n) {
  const std::optional<Var> normalized = MatchNormalization(n[0], n[1]);
  return normalized ? *normalized : n[0] / n[1];
}

Results Mod(OnnxNode& n) {
  const Var divisor = n[1];
  const Var rest = n[0].is_float() ? Map("fmod", {n[0], divisor}) : n[0] - n[0] / divisor * divisor;
  if (n.Flag("fmod")) return rest;
  const Var opposed = Map("sign", {rest}) * Map("sign", {divisor});
  return Where(CastTo(DType::kF32, opposed) < 0, rest + divisor, rest);
}

// Exact, by squaring. Past 63 only a base of -1, 0 or 1 is in range, and only the parity matters.
Var WholePower(Var base, Var exponent) {
  const Var odd = Map("abs", {exponent - exponent / 2 * 2});
  Var bits = Where(exponent < 0, odd, Min(exponent, odd + 62));
  Var power = ScalarLike(base, 1);
  Var square = base;
  for (int i = 0; i < 6; ++i, bits = bits / 2, square = square * square) {
    power = Where(Equal(bits / 2 * 2, bits), power, power * square);
  }
  return Where(And(exponent < 0, Not(Equal(Map("abs", {base}), 1))), 0, power);
}

Results Pow(OnnxNode& n) {
  const Var x = n[0];
  if (n[1].count() == 1 && n[1].rank() <= x.rank() && n.trace().IsKnownConstant(n[1])) {
    if (OnlyElement(n[1]) == 2) return x * x;
    if (OnlyElement(n[1]) == 3) return x * x * x;
  }
  if (!x.is_float() && !n[1].is_float()) return WholePower(x, n[1]);
  const Var power = Map("pow", {CastTo(DType::kF32, x), CastTo(DType::kF32, n[1])});
  // pow may miss a whole result by a few units in the last place, which truncation would turn
  // into 1.
  if (x.is_float()) return CastTo(x.dtype(), power);
  const Var whole = Map("round", {power});
  return CastTo(x.dtype(),
                Where(Map("abs", {power - whole}) < Map("abs", {power}) * 0x1p-21, whole, power));
}

Results Clip(OnnxNode& n) {
  if (n.version() < 11) return Min(Max(n[0], n.Float("min")), n.Float("max"));
  const Var above = n.Has(1) ? Max(n[0], n[1]) : n[0];
  return n.Has(2) ? Min(above, n[2]) : above;
}

Results Gelu(OnnxNode& n) {
  const Var x = CastTo(DType::kF32, n[0]);
  const Var gate = n.Choice("approximate", {"none", "tanh"}) == "tanh"
                       ? Map("tanh", {std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)})
                       : Map("erf", {x * std::sqrt(0.5)});
  return CastTo(n[0].dtype(), 0.5 * x * (1 + gate));
}

Var Elu(Var x, double alpha) { return Where(x < 0, alpha * Map("expm1", {x}), x); }
Var HardSigmoid(Var x, double alpha, double beta) { return Max(Min(alpha * x + beta, 1), 0); }

Results IsInf(OnnxNode& n) {
  const Var never = Expanded(Numbers(n.trace(), DType::kBool, {}, {0}), n[0].shape());
  return Or(n.Flag("detect_negative") ? Equal(n[0], -HUGE_VAL) : never,
            n.Flag("detect_positive") ? Equal(n[0], HUGE_VAL) : never);
}

Var CastAs(OnnxNode& n, DType dtype) {
  n.Accept("saturate");  // Both concern 8-bit floats.
  n.Accept("round_mode");
  return CastTo(dtype, n[0]);
}

Results Dropout(OnnxNode& n) {
  n.Accept("ratio");
  n.Accept("seed");
  if (n.Has(2) && OnlyElement(n[2]) != 0 && (!n.Has(1) || OnlyElement(n[1]) != 0)) {
    Refuse(Reason::kBadAttribute, "random dropout in training mode is not implemented");
  }
  const DType mask = n.version() < 10 ? n[0].dtype() : DType::kBool;
  return {n[0], Expanded(Numbers(n.trace(), mask, {}, {1}), n[0].shape())};
}

// A scale or a zero point, in F32 and shaped to broadcast with the first input.
Var QuantizationParameter(OnnxNode& n, int input) {
  const Var x = n[0];
  const int64_t block = n.Int("block_size");
  const int64_t axis = n.Int("axis", 1);
  if (!n.Has(input)) return Numbers(n.trace(), DType::kF32, {}, {0});
  const Var parameter = CastTo(DType::kF32, n[input]);
  if (block <= 0)
    return parameter.count() == 1 ? Reshaped(parameter, {})
                                  : AlongAxis(parameter, x.Axis(axis), x.rank());
  const Var places = Iota(n.trace(), DType::kS32, {x.size(axis)}) / static_cast<double>(block);
  return Gathered(parameter, places, axis);
}

DType TypeOr(OnnxNode& n, const std::string& attribute, DType fallback) {
  return n.Int(attribute) != 0 ? FromOnnxType(n.Int(attribute)) : fallback;
}

Results QuantizeLinear(OnnxNode& n) {
  n.Accept("saturate");
  const DType dtype = TypeOr(n, "output_dtype", n.Has(2) ? n[2].dtype() : DType::kU8);
  const DType division = TypeOr(n, "precision", n[1].dtype());
  const Var steps = CastTo(division, CastTo(DType::kF32, n[0]) / QuantizationParameter(n, 1));
  return CastTo(dtype, Map("round", {CastTo(DType::kF32, steps)}) + QuantizationParameter(n, 2));
}

Results DequantizeLinear(OnnxNode& n) {
  const DType dtype = TypeOr(n, "output_dtype", n[1].dtype());
  return CastTo(dtype, (CastTo(DType::kF32, n[0]) - QuantizationParameter(n, 2)) *
                           QuantizationParameter(n, 1));
}

}  // namespace

Decompositions Activations() {
  return {
      {"Abs", ONNX_IS(Map("abs", {n[0]}))},
      {"Add", ONNX_IS(n[0] + n[1])},
      {"And", AndNode},
      {"Cast", ONNX_IS(CastAs(n, FromOnnxType(n.Int("to"))))},
      {"CastLike", ONNX_IS(CastAs(n, n[1].dtype()))},
      {"Ceil", ONNX_IS(Map("ceil", {n[0]}))},
      {"Celu",
       ONNX_IS(Where(n[0] < 0, n.Float("alpha") * Map("expm1", {n[0] / n.Float("alpha")}), n[0]))},
      {"Clip", Clip},
      {"Cos", ONNX_IS(Map("cos", {n[0]}))},
      {"DequantizeLinear", DequantizeLinear},
      {"Div", Div},
      {"Dropout", Dropout},
      {"Elu", ONNX_IS(Elu(n[0], n.Float("alpha")))},
      {"Equal", ONNX_IS(Equal(n[0], n[1]))},
      {"Erf", ONNX_IS(Map("erf", {n[0]}))},
      {"Exp", ONNX_IS(Map("exp", {n[0]}))},
      {"Floor", ONNX_IS(Map("floor", {n[0]}))},
      {"Gelu", Gelu},
      {"Greater", ONNX_IS(n[1] < n[0])},
      {"GreaterOrEqual", ONNX_IS(n[1] <= n[0])},
      {"HardSigmoid", ONNX_IS(HardSigmoid(n[0], n.Float("alpha"), n.Float("beta")))},
      {"HardSwish", ONNX_IS(n[0] * HardSigmoid(n[0], 1.0 / 6, 0.5))},
      {"Identity", ONNX_IS(n[0])},
      {"IsInf", IsInf},
      {"IsNaN", ONNX_IS(IsNaN(n[0]))},
      {"LeakyRelu", ONNX_IS(Where(n[0] < 0, n.Float("alpha") * n[0], n[0]))},
      {"Less", ONNX_IS(n[0] < n[1])},
      {"LessOrEqual", ONNX_IS(n[0] <= n[1])},
      {"Log", ONNX_IS(Map("log", {n[0]}))},
      {"Max", ONNX_IS(Combine("max", n))},
      {"Mean", ONNX_IS(Combine("add", n) / static_cast<double>(n.Inputs().size()))},
      {"Min", ONNX_IS(Combine("min", n))},
      {"Mish", ONNX_IS(n[0] * Map("tanh", {Map("softplus", {n[0]})}))},
      {"Mod", Mod},
      {"Mul", ONNX_IS(n[0] * n[1])},
      {"Neg", ONNX_IS(Map("neg", {n[0]}))},
      {"Not", ONNX_IS(Not(n[0]))},
      {"Or", ONNX_IS(Or(n[0], n[1]))},
      {"PRelu", ONNX_IS(Where(n[0] < 0, n[0] * n[1], n[0]))},
      {"Pow", Pow},
      {"QuantizeLinear", QuantizeLinear},
      {"Reciprocal", ONNX_IS(1 / n[0])},
      {"Relu", ONNX_IS(Map("relu", {n[0]}))},
      {"Round", ONNX_IS(Map("round", {n[0]}))},
      {"Selu", ONNX_IS(n.Float("gamma") * Elu(n[0], n.Float("alpha")))},
      {"Sigmoid", ONNX_IS(Map("sigmoid", {n[0]}))},
      {"Sign", ONNX_IS(Map("sign", {n[0]}))},
      {"Sin", ONNX_IS(Map("sin", {n[0]}))},
      {"Softplus", ONNX_IS(Map("softplus", {n[0]}))},
      {"Softsign", ONNX_IS(n[0] / (1 + Map("abs", {n[0]})))},
      {"Sqrt", ONNX_IS(Map("sqrt", {n[0]}))},
      {"Sub", ONNX_IS(n[0] - n[1])},
      {"Sum", ONNX_IS(Combine("add", n))},
      {"Tanh", ONNX_IS(Map("tanh", {n[0]}))},
      {"Where", ONNX_IS(Where(n[0], n[1], n[2]))},
      {"Xor", ONNX_IS(Not(Equal(n[0], n[1])))},
  };
}

}  // namespace fuseline::onnx_import
