"""Writes the first inputs of the ONNX and .npy fuzzers: seeds.py CORPUS"""

import random
import re
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx

DEMO = Path(__file__).parents[2] / "demo" / "digits"

# A model has those of these that it names. Only lists of numbers can be changed one by one.
INPUTS = {
    "x": "float[n,4,6,6]",
    "volume": "float[n,2,3,4,4]",
    "rows": "float[n,m,8]",
    "matrix": "float[8,8]",
    "half": "float16[n,4,70,64]",
    "codes": "uint8[n,4,6,6]",
    "indices": "int64[n,2]",
    "sizes": "int64[3]",
    "mask": "bool[5,5]",
    "filters": "float[4,4,3,3]",
    "channels": "float[4]",
}
CONSTANTS = {
    "zero": "int64 zero = {0}",
    "two": "int64 two = {2}",
    "nine": "int64 nine = {9}",
    "first": "int64[1] first = {1}",
    "last": "int64[1] last = {-1}",
    "far": "int64[1] far = {5}",
    "shape": "int64[3] shape = {2, 5, 8}",
    "heads": "int64[4] heads = {0, 0, 2, 4}",
    "counts": "int64[4] counts = {2, 4, 9, 3}",
    "parts": "int64[2] parts = {1, 3}",
    "pads": "int64[8] pads = {0, 0, 1, 2, 0, 0, 3, -1}",
    "scales": "float[4] scales = {1, 1, 2, 0.5}",
    "region": "float[8] region = {0, 0, 0.25, 0, 1, 1, 1, 1.5}",
    "scale": "float scale = {0.5}",
    "square": "float square = {2}",
    "point": "uint8 point = {3}",
    "bias": "float[8] bias = {1, 2, 3, 4, 5, 6, 7, 8}",
    "weights": f"float[8,8] weights = {{{', '.join('1' * 64)}}}",
    "taps": "float[4,1,1,2] taps = {1, 2, 3, 4, 5, 6, 7, 8}",
}

UNARY = """Abs Ceil Celu Cos Elu Erf Exp Flatten Floor Gelu GlobalAveragePool GlobalMaxPool
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log LogSoftmax Mish Neg Reciprocal Relu
    Round Selu Sigmoid Sign Sin Size Softmax Softplus Softsign Sqrt Squeeze Tanh Transpose Trilu
    MeanVarianceNormalization ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum ReduceSumSquare ArgMin Dropout"""
BINARY = """Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul Pow PRelu Sub Sum
    CastLike RMSNormalization LayerNormalization"""
BODIES = [
    *(f"y = {name}(x)" for name in UNARY.split()),
    *(f"y = {name}(rows, bias)" for name in BINARY.split()),
    *(f"a = Not(mask) y = {name}(a, mask)" for name in ("And", "Or", "Xor")),
    *(f"y = {name}(indices, parts)" for name in ("Div", "Mod", "Pow")),
    *(f'y = Pad<mode="{mode}">(x, pads)' for mode in ("constant", "reflect", "edge", "wrap")),
    *(f'y = Resize<mode="{mode}">(x, , scales)' for mode in ("nearest", "linear", "cubic")),
    'y = Resize<mode="linear", antialias=1, keep_aspect_ratio_policy="not_larger">(x, , , counts)',
    'y = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, region, scales)',
    'y = Resize<mode="cubic", exclude_outside=1, axes=[3,2]>(codes, , , parts)',
    "y = Conv<pads=[1,1,1,1], strides=[2,1], dilations=[1,2]>(x, filters, channels)",
    'c = Conv<group=4, auto_pad="SAME_UPPER">(x, taps) r = Relu(c) y = Concat<axis=1>(r, x, c)',
    "y = Conv<pads=[1,0,1,0,1,1]>(volume, volume)",
    "y = Conv(rows, rows)",
    "y = ConvTranspose<strides=[2,3], output_padding=[1,0], group=1>(x, filters)",
    "y = ConvTranspose<output_shape=[9,8]>(x, filters, channels)",
    "y = ConvInteger(codes, codes, point, point)",
    "y = QLinearConv(codes, scale, point, codes, scale, point, scale, point)",
    "y = MatMulInteger(codes, codes, point, point)",
    "y = QLinearMatMul(codes, scale, point, codes, scale, point, scale, point)",
    "y = MaxPool<kernel_shape=[3,2], strides=[2,2], ceil_mode=1>(x)",
    "m, y = MaxPool<kernel_shape=[2,2,2], dilations=[1,2,1], storage_order=1>(volume)",
    "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)",
    "y = AveragePool<kernel_shape=[2], dilations=[2]>(rows)",
    "y = LRN<size=3>(x)",
    "y = BatchNormalization(x, channels, channels, channels, channels)",
    "a, b, y = BatchNormalization<training_mode=1>(x, channels, channels, channels, channels)",
    "y = InstanceNormalization(x, channels, channels)",
    "y = GroupNormalization<num_groups=2>(x, channels, channels)",
    "y = Gemm<alpha=0.5, transB=1>(matrix, weights, bias)",
    'y = Einsum<equation="bij,jk,k->bi">(rows, matrix, bias)',
    'y = Einsum<equation="...ii">(x)',
    "y = Attention<is_causal=1>(half, half, half)",
    "y = Attention<q_num_heads=2, kv_num_heads=2, softcap=2.0>(rows, rows, rows, mask)",
    "t = Transpose<perm=[0,1,3,2]>(half) s = MatMul(half, t) p = Softmax(s) y = MatMul(p, half)",
    """a = MatMul(rows, weights) b = MatMul(rows, weights) c = MatMul(rows, weights)
       q = Add(a, bias) k = Add(b, bias) v = Add(c, bias) t = Transpose<perm=[0,2,1]>(k)
       s = MatMul(q, t) d = Mul(s, scale) e = Add(d, scale) w = Where(mask, e, square)
       p = Softmax(w) y = MatMul(p, v)""",
    """m = ReduceMean(rows, last) d = Sub(rows, m) p = Pow(d, square) v = ReduceMean(p, last)
       e = Add(v, scale) s = Sqrt(e) y = Div(d, s)""",
    "a = Concat<axis=1>(x, x) b = Neg(a) y = Concat<axis=1>(x, x, b)",
    "r = Reshape(rows, heads) t = Transpose<perm=[0,2,1,3]>(r) y = ReduceMax(t, parts)",
    """s = Shape<start=1>(x) g = Gather(s, zero) u = Unsqueeze(g, last) d = Div(u, first)
       p = ReduceProd(s) c = Concat<axis=0>(last, d, p) e = Slice(c, first, far)
       y = ConstantOfShape<value=int32[1]{7}>(e)""",
    "r = Range(zero, nine, two) e = Mul(r, r) s = Slice(e, first, last) y = Expand(scale, s)",
    "r = Range(scale, square, scale) y = Cast<to=10>(r)",
    "c = Constant<value_ints=[3,-1]>() y = Reshape(x, c)",
    "c = Constant<value_float=1.5>() y = Clip(x, scale, c)",
    "y = Expand(bias, shape)",
    "y = Expand(scale, sizes)",
    "y = Tile(x, counts)",
    "y = Slice(x, far, first, last, last)",
    "a, y = Split<axis=1>(x, parts)",
    "a, b, y = Split<axis=2, num_outputs=3>(x)",
    "u = Unsqueeze(x, parts) y = Squeeze(u, first)",
    "y = DepthToSpace<blocksize=2>(x)",
    "y = SpaceToDepth<blocksize=2>(x)",
    "y = Gather<axis=1>(x, indices)",
    "y = Gather(weights, parts)",
    "y = GatherElements<axis=1>(matrix, indices)",
    "y = GatherND<batch_dims=1>(x, indices)",
    "y, i = TopK<axis=-1>(rows, far)",
    "y = CumSum<exclusive=1, reverse=1>(x, two)",
    "y = ArgMax<axis=1, select_last_index=1>(indices)",
    "y = Trilu<upper=0>(x, two)",
    "q = QuantizeLinear(x, scale, point) y = DequantizeLinear(q, scale, point)",
    "y = DequantizeLinear<axis=3, block_size=1>(codes, x)",
    "y, s, z = DynamicQuantizeLinear(x)",
]
OLD_BODIES = [
    "y = Clip<min=-1.0, max=2.0>(x)",
    "y = Slice<starts=[1], ends=[99], axes=[2]>(x)",
    "y = Pad<pads=[0,1,0,0,0,-1], value=2.0>(rows)",
    "z, y = Split<axis=1, split=[1,3]>(x)",
    "z = Unsqueeze<axes=[0,2]>(x) y = Squeeze<axes=[2]>(z)",
    "s = Softmax(x) y = ReduceSum<axes=[1], keepdims=0>(s)",
    "y, i = TopK<k=2>(x)",
]
FUNCTIONS = """
    <ir_version: 8, opset_import: ["own": 1]>
    g (float[n,2] x) => (float[n,2] y) { y = own.Outer<leak=0.5>(x) }
    <domain: "own", opset_import: ["own": 1]>
    Outer <leak> (a) => (b) { t = own.Inner<leak:float=@leak>(a) b = own.Inner(t) }
    <domain: "own", opset_import: ["": 17]>
    Inner <leak> (a) => (b) { t = LeakyRelu<alpha:float=@leak>(a) b = Add(t, t) }"""
BRANCHES = """
    <ir_version: 8, opset_import: ["": 17]>
    g (bool c, float[2] x) => (float[2] y) {
      y = If<then_branch = a () => (float[2] p) { p = Neg(x) },
             else_branch = b () => (float[2] q) { q = Abs(x) }>(c) }"""


def model_of(body, opset):
    words = re.findall(r"\w+", body)
    inputs = ", ".join(f"{kind} {name}" for name, kind in INPUTS.items() if name in words)
    constants = ", ".join(text for name, text in CONSTANTS.items() if name in words)
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> g ({inputs}) => (float[?] out)'
        f" <{constants}> {{ {body} out = Cast<to=1>(y) }}"
    )


def chain(seed):
    """A few nodes that each take an image, for fusion to join. Their shapes may well not fit."""
    links = [body for body in BODIES if re.fullmatch(r"y = [^(]*\(x\b[^=]*", body)]
    bodies = random.Random(seed).choices(links, k=3)
    names = pairwise(["x", "p", "q", "y"])
    return " ".join(
        result + re.sub(r"\bx\b", operand, body[1:])
        for body, (operand, result) in zip(bodies, names, strict=True)
    )


def models():
    yield from (model_of(chain(seed), 23) for seed in range(200))
    yield from (model_of(body, 23) for body in BODIES)
    yield from (model_of(body, 9) for body in OLD_BODIES)
    yield from (onnx.parser.parse_model(text) for text in (FUNCTIONS, BRANCHES))
    external = model_of("y = MatMul(rows, weights)", 23)
    (weights,) = external.graph.initializer
    weights.ClearField("float_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value="weights.bin")  # The fuzzer writes it.
    weights.external_data.add(key="offset", value="0")
    yield external


def write_arrays(folder):
    for file in DEMO.glob("*_bias.npy"):
        shutil.copy(file, folder)
    for i, dtype in enumerate(["<f4", ">f2", ">i8", "<i4", "<i2", "i1", "u1", "?", "<f8", "i1,f4"]):
        for j, shape in enumerate([(), (3,), (2, 0), (2, 3, 2)]):
            with (folder / f"seed{i}-{j}").open("wb") as file:
                array = np.ones(shape, dtype, order="CF"[i % 2])
                np.lib.format.write_array(file, array, version=(1 + (i + j) % 3, 0))


def main(corpus):
    for name in ("onnx", "npy"):
        (corpus / name).mkdir(parents=True, exist_ok=True)
    for i, model in enumerate(models()):
        (corpus / "onnx" / f"seed{i}").write_bytes(model.SerializeToString())
    write_arrays(corpus / "npy")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
