"""What ONNX's node tests leave out: old versions, other forms, fusion, batching and refusals."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from harness import Tool, assert_same, sample
from onnx.reference import ReferenceEvaluator
from onnx_models import ints, load, model_of, run
from serving import onnx_model, refused, serve, tensors

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


@pytest.fixture(scope="module")
def serving(bin_dir, tmp_path_factory):
    with serve(bin_dir, tmp_path_factory.mktemp("import"), {}) as running:
        yield running


def assert_as_reference(serving, body, x, opset=17, **weights):
    evaluator = ReferenceEvaluator(model_of(body, x, 0, opset, **weights))
    (expected,) = evaluator.run(None, {"x": x})
    name, y = run(serving, body, x, expected.ndim, opset, **weights)
    np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-5, strict=True)
    return name


def kernels(bin_dir, serving, tmp_path, name, x):
    plan = Tool(bin_dir, serving.server.address, tmp_path).prints("explain", name, x)
    names = [line.split()[0] for line in plan.split("kernels:")[1].splitlines()[1:]]
    return [name.split("_")[0] for name in names]


X = sample(2, 3, 4)
SOFTMAX = np.exp(X) / np.exp(X).sum((1, 2), keepdims=True)


@pytest.mark.parametrize(
    ("opset", "body", "expected"),
    [
        (7, "y = Clip<min=-1.0, max=2.0>(x)", X.clip(-1, 2)),
        (7, "y = Slice<starts=[1], ends=[99], axes=[2]>(x)", X[..., 1:]),
        (7, "y = Pad<pads=[0,1,0,0,0,-1], value=2.0>(x)", np.insert(X[..., :3], 0, 2, axis=1)),
        (7, "z, y = Split<axis=1, split=[1,2]>(x)", X[:, 1:]),
        (7, "z = Unsqueeze<axes=[0,2]>(x) y = Squeeze<axes=[2]>(z)", X[None]),
        (7, "y = ReduceSum<axes=[1], keepdims=0>(x)", X.sum(1)),
        (7, "y, i = TopK<k=2>(x)", -np.sort(-X)[..., :2]),
        (7, "y, mask = Dropout<ratio=0.5>(x)", X),
        (11, "y = Softmax(x)", SOFTMAX),
        (10, "s = Constant<value=float[3]{1,1,2}>() y = Resize(x, s)", X.repeat(2, 2)),
        (10, "s = Constant<value=float[3]{1,1,0.6}>() y = Resize(x, s)", X[..., ::2]),
    ],
)
def test_old_versions_keep_their_meaning(serving, opset, body, expected):
    _, y = run(serving, body, X, expected.ndim, opset)
    np.testing.assert_allclose(y, expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->bik", [(2, 3, 4), (2, 4, 5)]),
        ("...ii", [(2, 3, 3)]),
        ("ji", [(3, 4)]),
        ("i, j", [(3,), (4,)]),
        ("...hd,...kd,k->h...", [(2, 1, 3, 4), (5, 6, 4), (6,)]),
    ],
)
def test_einsum_is_numpys(serving, equation, shapes):
    x, *others = (sample(*shape) for shape in shapes)
    weights = {f"w{i}": w for i, w in enumerate(others)}
    expected = np.einsum(equation, x, *others)
    body = f'y = Einsum<equation="{equation}">({", ".join(["x", *weights])})'
    assert_same(run(serving, body, x, expected.ndim, **weights)[1], expected)


@pytest.mark.parametrize(
    ("body", "shape", "weights"),
    [
        ("y = Conv<pads=[1,2], strides=[2], group=2>(x, w)", (2, 4, 9), {"w": normal(6, 2, 3)}),
        (
            "y = Conv<pads=[1,0,1,0,1,1], strides=[2,1,1]>(x, w, b)",
            (2, 2, 5, 4, 3),
            {"w": normal(3, 2, 2, 3, 2), "b": normal(3)},
        ),
        ('y = Pad<mode="reflect">(x, pads)', (2, 5), {"pads": ints(0, 3, 1, 4)}),
        (
            "y = Slice(x, a, b, c, d)",
            (3, 20),
            {"a": ints(-2), "b": ints(-99), "c": ints(1), "d": ints(-3)},
        ),
        ("y = CumSum<exclusive=1, reverse=1>(x, axis)", (2, 37), {"axis": np.array(1)}),
        ("y = CumSum<exclusive=1>(x, axis)", (3, 1), {"axis": np.array(1)}),
        ("i = ArgMax(c) y = Gather(x, i)", (3, 2), {"c": ints(1, 5, 2)}),
        ("y = MeanVarianceNormalization(x)", (2, 3, 4, 4), {}),
    ],
)
def test_other_forms_agree_with_onnxs_reference(serving, body, shape, weights):
    assert_as_reference(serving, body, normal(*shape), **weights)


def test_exp_erf_and_gelu_are_accurate_over_their_whole_range(serving):
    sizes = np.concatenate([np.geomspace(1e-30, 200, 2000), np.linspace(0, 5, 2000)])
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]]).astype(np.float32)
    exact, erf = x.astype(np.float64), np.vectorize(math.erf)
    with np.errstate(over="ignore", invalid="ignore"):
        powers = np.exp(exact).astype(np.float32)
        gates = 1 + erf(exact / 1.5)
    gate = "q = Div(x, c) e = Erf(q) y = Add(e, one)"
    scalars = {"c": np.array(1.5, np.float32), "one": np.array(1, np.float32)}
    np.testing.assert_allclose(run(serving, "y = Exp(x)", x, 1)[1], powers, rtol=4e-7, atol=1e-44)
    np.testing.assert_allclose(run(serving, "y = Erf(x)", x, 1)[1], erf(exact), rtol=4e-7)
    np.testing.assert_allclose(run(serving, gate, x, 1, **scalars)[1], gates, rtol=0, atol=3e-7)


@pytest.mark.parametrize("operator", ["LayerNormalization", "RMSNormalization"])
def test_normalization_takes_rows_too_long_to_hold(serving, operator):
    x = normal(2, 70_001) + np.linspace(0, 9, 70_001, dtype=np.float32)
    assert_as_reference(serving, f"y = {operator}(x, gain)", x, 23, gain=normal(70_001))


def test_64_bit_integers_are_exact_and_division_by_zero_is_zero(serving):
    x = ints(2**62 + 1, -(2**63), 7, -7)
    _, y = run(serving, "q = Div(x, d) y = Add(q, c)", x, 1, d=ints(1, -1, 0, 2), c=ints(2**53 + 1))
    assert_same(y, ints(2**62 + 1, -(2**63), 0, -3) + (2**53 + 1))
    _, y = run(serving, f"c = Constant<value_ints=[{2**63 - 1}]>() y = Max(x, c)", x[:1], 1)
    assert y == 2**63 - 1
    _, y = run(serving, "y = ReduceMax<keepdims=0>(x)", -x[:1], 0)
    assert y == -x[0]
    _, y = run(
        serving,
        "y = MatMul(x, w)",
        ints(2**40, 3).repeat(6).reshape(6, 2),
        2,
        w=np.eye(2, dtype=np.int64),
    )
    assert_same(y, ints(2**40, 3).repeat(6).reshape(6, 2))


def test_a_residual_block_has_a_kernel_for_each_convolution(bin_dir, serving, tmp_path):
    body = """c = Conv<pads=[1,1,1,1]>(x, w) n = BatchNormalization(c, scale, b, b, scale)
              r = Relu(n) d = Conv<pads=[1,1,1,1]>(r, w, b) s = Add(d, r)
              p = GlobalAveragePool(s) y = Flatten(p)"""
    x = normal(2, 16, 6, 6)
    weights = {"w": normal(16, 16, 3, 3) / 12, "scale": normal(16) ** 2 + 1, "b": normal(16)}
    name = assert_as_reference(serving, body, x, **weights)
    assert kernels(bin_dir, serving, tmp_path, name, x)[-3:] == ["matrix", "matrix", "reduce"]


LAYER_NORM = """m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two)
                v = ReduceMean<axes=[-1]>(p) e = Add(v, epsilon) s = Sqrt(e)
                n = Div(d, s) g = Erf(n) y = Mul(g, n)"""
SCALARS = {"two": np.float32(2), "epsilon": np.float32(1e-5)}


def test_layer_norm_as_exporters_spell_it_is_one_kernel(bin_dir, serving, tmp_path):
    x = np.array([[40000, 40001, 40002, 40003], [7, 7, 7, 7]], np.float32)
    name = assert_as_reference(serving, LAYER_NORM, x, 14, **SCALARS)
    assert kernels(bin_dir, serving, tmp_path, name, x) == ["normalize"]


ATTENTION = """t = Transpose<perm=[0,1,3,2]>(x) s = MatMul(x, t) d = Div(s, root) a = Add(d, mask)
               p = Softmax(a) y = MatMul(p, x)"""


@pytest.mark.parametrize(("length", "depth"), [(1, 8), (70, 64), (33, 6)])
def test_attention_is_one_kernel(bin_dir, serving, tmp_path, length, depth):
    x = normal(2, 3, length, depth)
    causal = np.triu(np.full((length, length), -np.inf, np.float32), 1)
    name = assert_as_reference(serving, ATTENTION, x, root=np.float32(depth), mask=causal[:, ::-1])
    assert kernels(bin_dir, serving, tmp_path, name, x) == ["attention"]


@pytest.mark.parametrize("scores", ["Where(keep, s, fill)", "Where(keep, fill, s)"])
def test_attention_masked_by_selection_is_one_kernel(bin_dir, serving, tmp_path, scores):
    body = f"t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) a = {scores} p = Softmax(a) "
    x = normal(2, 5, 8)
    masks = {"keep": np.tri(5, dtype=bool), "fill": np.float32(-1e9)}
    name = assert_as_reference(serving, body + "y = MatMul(p, x)", x, **masks)
    assert kernels(bin_dir, serving, tmp_path, name, x) == ["attention"]


SELF_ATTENTION = """
    q0 = MatMul(x, wq) q1 = Add(bq, q0) q2 = Reshape(q1, heads) q3 = Transpose<perm=[0,2,1,3]>(q2)
    k0 = MatMul(x, wk) k1 = Add(k0, bk) k2 = Reshape(k1, heads) k3 = Transpose<perm=[0,2,3,1]>(k2)
    v0 = MatMul(x, wv) v1 = Add(v0, bv) v2 = Reshape(v1, heads) v3 = Transpose<perm=[0,2,1,3]>(v2)
    q = Mul(q3, scale) k = Mul(k3, scale) s = MatMul(q, k)
    keep = And(rows, columns) m = Where(keep, s, fill) p = Softmax(m) a = MatMul(p, v3)
    t = Transpose<perm=[0,2,1,3]>(a) r = Reshape(t, joined) y = MatMul(r, wq)"""


@pytest.mark.parametrize("last_row", [True, False])
def test_self_attention_with_biases_is_three_kernels(bin_dir, serving, tmp_path, last_row):
    x = normal(2, 5, 16)
    weights = {f"w{name}": normal(16, 16) / 4 for name in "qkv"}
    weights |= {f"b{name}": normal(16) for name in "qkv"}
    weights |= {"heads": ints(0, 0, 2, 8), "joined": ints(0, 0, 16), "scale": np.float32(0.6)}
    weights |= {"rows": np.array([[True]] * 4 + [[last_row]]), "columns": np.arange(5) < 3}
    name = assert_as_reference(serving, SELF_ATTENTION, x, fill=np.float32(-9), **weights)
    assert kernels(bin_dir, serving, tmp_path, name, x) == ["matrix", "attention", "matrix"]


def test_nearest_resizing_finds_the_pixel_that_the_ratio_means(serving):
    resize = 'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
    x = np.arange(20, dtype=np.float32)
    assert_same(run(serving, resize + "(x, , s)", x, 1, s=np.float32([0.2]))[1], x[::5])
    assert_same(
        run(serving, resize + "(x, , , s)", x[:14], 1, s=ints(18))[1], x[np.arange(18) * 14 // 18]
    )


def test_a_growing_list_is_joined_one_part_at_a_time(bin_dir, serving, tmp_path):
    body = """a = Neg(x) ab = Concat<axis=1>(x, a) b = Softmax(ab)
              abc = Concat<axis=1>(x, a, b) c = Softmax(abc) y = Concat<axis=1>(x, a, b, c)"""
    x = normal(2, 3)
    name = assert_as_reference(serving, body, x)
    assert kernels(bin_dir, serving, tmp_path, name, x).count("elementwise") == 6
    assert_as_reference(
        serving, "a = Neg(x) b = Concat<axis=1>(x, a) y = Concat<axis=0>(x, a, x)", x
    )


def test_concat_does_not_broadcast(serving):
    with refused("INVALID_ARGUMENT", "does not have 3 rows"):
        run(serving, "y = Concat<axis=1>(x, w)", sample(1, 2), 2, w=sample(3, 2))


def test_the_batch_size_in_the_arithmetic_is_each_callers_own(serving):
    body = """s = Shape<end=1>(x) f = Cast<to=1>(s) i = Cast<to=7>(x) t = Gather(table, i)
              y = Mul(t, f)"""
    table = sample(9)
    name = load(serving, model_of(body, X[0], 2, table=table))

    def call(i):
        x = np.full((1 + i % 2, 3), i % 10, np.float32)
        if i % 10 == 9:
            with refused("INVALID_ARGUMENT", "out of range"):
                serving.client.infer(name, tensors(x=x))
        else:
            y = serving.client.infer(name, tensors(x=x)).as_numpy("y")
            assert_same(y, np.full_like(x, table[i % 10] * len(x)))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(call, range(400)))


def test_a_models_own_functions_are_inlined(serving):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["own": 1]>
        g (float[n,2] x) => (float[n,2] y) { y = own.Outer(x) }
        <domain: "own", opset_import: ["own": 1]>
        Outer (a) => (b) { t = own.Inner(a) b = own.Inner(t) }
        <domain: "own", opset_import: ["": 17]>
        Inner (a) => (b) { t = Neg(a) b = Add(t, t) }""")
    x = sample(3, 2)
    name = load(serving, model.SerializeToString())
    assert_same(serving.client.infer(name, tensors(x=x)).as_numpy("y"), 4 * x)


def test_a_constant_node_may_hold_the_only_external_data(serving):
    w = normal(40, 40)
    model = onnx.load_from_string(model_of("y = Add(x, w)", w, 2))
    value = onnx.numpy_helper.from_array(w, "w")
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=value))
    path = serving.folder / "inner.onnx"
    onnx.save(model, path, save_as_external_data=True, location="c.bin", convert_attribute=True)
    serving.client.load_model("inner")
    assert_same(serving.client.infer("inner", tensors(x=w)).as_numpy("y"), w + w)


def test_external_data_is_read_from_the_models_folder_alone(serving):
    w = normal(40, 40)
    model = onnx.load_from_string(model_of("y = Add(x, w)", w, 2, w=w))
    onnx.save(model, serving.folder / "outer.onnx", save_as_external_data=True, location="w.bin")
    serving.client.load_model("outer")
    assert_same(serving.client.infer("outer", tensors(x=w)).as_numpy("y"), w + w)

    (serving.folder / "w.bin").rename(serving.folder.parent / "w.bin")
    model.graph.initializer[0].external_data[0].value = "../w.bin"
    with refused("INVALID_ARGUMENT", "outside"):
        load(serving, model.SerializeToString())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Det(x) b = NonZero(a) y = Det(b)", '"Det", "NonZero"'),
        ('y = Pad<mode="mirror">(x, p)', '"mirror"'),
        ("y = LayerNormalization<stash_type=10>(x, x)", "stash_type"),
        ("y = Relu<leak=1>(x)", "leak"),
        ("y = Bernoulli(x)", "RandomUniformLike"),
        ("d = Cast<to=11>(x) y = Cast<to=1>(d)", "DOUBLE"),
    ],
)
def test_what_is_not_implemented_is_refused_at_load(serving, body, message):
    model = onnx_model(f"g (float[n,2] x) => (float[n,2] y) {{ {body} }}", p=ints(0, 0, 0, 0))
    with refused("INVALID_ARGUMENT", message):
        load(serving, model)
