"""Small models that ask for too much, files outside the folder, and data that could do harm."""

import operator
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from harness import assert_same, sample, wait_until
from onnx.reference import ReferenceEvaluator
from onnx_models import ints, load, model_of, run
from serving import onnx_model, refused, serve, tensors

X = sample(2, 3)


@pytest.fixture(scope="module")
def serving(bin_dir, tmp_path_factory):
    with serve(bin_dir, tmp_path_factory.mktemp("safety"), {}) as running:
        yield running


def with_functions(depth, body, call="y = own.F0(x)", last="b = Neg(a)"):
    """Each function but the last is `body`, in which NEXT is the next one."""
    head = '<domain: "own", opset_import: ["own": 1, "": 17]> F{} <t> (a) => (b) {{ {} }}'
    bodies = [body.replace("NEXT", f"own.F{i + 1}") for i in range(depth)] + [last]
    text = f"""<ir_version: 8, opset_import: ["own": 1, "": 17]>
               g (float[2,3] x) => (float[2,3] y) {{ {call} }}"""
    text += "".join(head.format(i, each) for i, each in enumerate(bodies))
    return onnx.parser.parse_model(text).SerializeToString()


TWICE = "c = NEXT<t:tensor=@t>(a) b = NEXT<t:tensor=@t>(c)"
BRANCH = (
    "b = If<then_branch = p () => (q) { q = NEXT(a) }, else_branch = r () => (s) {s = NEXT(a)}>(a)"
)
FUNCTIONS = {
    "doubling": (with_functions(40, TWICE), "functions expand to more than"),
    "deep": (with_functions(5000, "b = NEXT(a)"), "calls deep"),
    "recursive": (with_functions(1, "b = own.F0(a)"), "calls itself"),
    "in-branches": (with_functions(40, BRANCH), "control flow"),
    "long-name": (
        with_functions(
            12, "c = NEXT(a) b = NEXT(a)", f"{'n' * 10**6} = Neg(x) y = own.F0({'n' * 10**6})"
        ),
        "functions expand to more than",
    ),
    "large-attribute": (
        with_functions(
            12,
            TWICE,
            f"y = own.F0<t = float[100000] {{{','.join('1' * 100000)}}}>(x)",
            "c = Constant<value:tensor=@t>() b = Neg(a)",
        ),
        "functions expand to more than",
    ),
    "missing-argument": (with_functions(0, "", "y = own.F0()"), "not a valid model"),
}


@pytest.mark.parametrize(("model", "message"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_functions_that_cannot_be_inlined_are_refused(serving, model, message):
    with refused("INVALID_ARGUMENT", message):
        load(serving, model)


def test_functions_may_expand_to_thousands_of_nodes(serving):
    name = load(serving, with_functions(11, TWICE, last="b = Identity(a)"))
    assert_same(serving.client.infer(name, tensors(x=X)).as_numpy("y"), X)


FOLDS = " ".join(f"v{i + 1} = Add(v{i}, v{i})" for i in range(2000))
SHAPED_BY = "m = ReduceMin(v2000) y = Expand(x, m)"
TOO_MUCH = {
    "range": ("r = Range(one, huge, one) f = Cast<to=1>(r) y = Add(x, f)", "limit on elements"),
    "constant-of-shape": ("c = ConstantOfShape(vast) y = Add(x, c)", "past the limit"),
    "expand": ("y = Expand(x, vast)", "broadcast"),
    "tile": ("y = Tile(x, vast)", "past the limit"),
    "long-shape": ("s = Expand(one, million) y = Reshape(x, s)", ",...] does not fit"),
    "large-fold": ("s = Expand(one, billion) y = Reshape(x, s)", "a shape depends on"),
    "many-folds": (f"v0 = Expand(one, million) {FOLDS} {SHAPED_BY}", "to work out"),
    "long-resize": ("y = Resize(x, , longer)", "to work out"),
    "wide-filter": (
        'e = Expand(x, tall) y = Resize<mode="cubic", antialias=1>(e, , shorter)',
        "to work out",
    ),
    "deep-filter": (
        "z = ReduceSum(x) e = Expand(z, deep) c = Conv(e, e) y = Flatten(c)",
        "at most 1024 deep",
    ),
    "many-slices": ("s = Expand(one, thousand) y = Slice(x, s, s, s)", "cannot slice 1000 axes"),
    "many-pads": ("s = Expand(one, thousand) y = Pad(x, s, , s)", "cannot pad 1000 axes"),
    "many-resizes": ("y = Resize<axes=[1,1,1]>(x, , shorter)", "cannot resize 3 axes"),
    "many-factors": (f'y = Einsum<equation="ij">({", ".join("x" * 65)})', "at most 64 inputs"),
    "many-values": (f"y = Sum({', '.join('x' * 300_000)})", "limit of 65536 values"),
    "many-parts": (f"y = Concat<axis=1>({', '.join('x' * 70000)})", "limit of 65536 values"),
}
SIZES = {
    "one": np.array(1),
    "huge": np.array(2**62),
    "vast": ints(2**40, 2**40),
    "thousand": ints(1000),
    "million": ints(10**6),
    "billion": ints(10**9),
    "longer": np.float32([1, 5e6]),
    "tall": ints(2**22, 1, 1),
    "shorter": np.float32([2**-12, 1, 1]),
    "deep": ints(1, 1, 2**24, 1, 1),
}


@pytest.mark.parametrize(("body", "message"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_a_small_model_that_asks_for_too_much_is_refused(serving, body, message):
    model = onnx_model(f"g (float[2,3] x) => (float[?,?] y) {{ {body} }}", 18, **SIZES)
    with refused("INVALID_ARGUMENT", message):
        serving.client.infer(load(serving, model), tensors(x=X))


def test_batch_normalization_takes_a_vector_as_one_channel(serving):
    x, one, two = sample(5), np.ones(1, np.float32), np.ones(2, np.float32)
    body = "y, m, v = BatchNormalization<training_mode=1>(x, p, p, p, p)"
    _, y = run(serving, body, x, 1, p=one)
    np.testing.assert_allclose(y, (x - x.mean()) / np.sqrt(x.var() + 1e-5) + 1, atol=1e-5)
    with refused("INVALID_ARGUMENT", "2 parameters for axis 1"):
        run(serving, "y = BatchNormalization(x, p, p, p, p)", x, 1, p=two)


def test_a_node_is_checked_at_the_opset_that_it_runs_at(serving):
    model = onnx.load_from_string(model_of("y = Slice<starts=[0], ends=[1]>(x)", X, 2))
    model.opset_import.add(domain="", version=9)
    with refused("INVALID_ARGUMENT", "not a valid model"):
        load(serving, model.SerializeToString())


def external(name, location, count=3):
    tensor = onnx.TensorProto(name=name, data_type=onnx.TensorProto.FLOAT, dims=[count])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return tensor


def with_external(*initializers):
    model = onnx.load_from_string(model_of("y = Add(x, w0)", X, 2))
    model.graph.initializer.extend(initializers)
    return model.SerializeToString()


@pytest.mark.parametrize(
    "location", ["{outside}/w.bin", "link.bin", "linked/w.bin", "#/../../w.bin"]
)
def test_external_data_cannot_be_reached_by_a_link_or_a_path(serving, location):
    outside = serving.folder.parent
    X[0].tofile(outside / "w.bin")
    (serving.folder / "#").mkdir(exist_ok=True)
    for link, target in {"link.bin": outside / "w.bin", "linked": outside}.items():
        (serving.folder / link).unlink(missing_ok=True)
        (serving.folder / link).symlink_to(target)
    with refused("INVALID_ARGUMENT", "w0"):
        load(serving, with_external(external("w0", location.format(outside=outside))))


def test_an_attribute_reads_no_file_from_the_servers_own_folder(bin_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.float32(7).tofile("value.bin")
    model = onnx.load_from_string(model_of("s = Shape(x) y = ConstantOfShape(s)", X, 2))
    value = onnx.helper.make_attribute("value", external("value", "value.bin", 1))
    model.graph.node[1].attribute.append(value)
    with serve(bin_dir, tmp_path, {}) as serving:
        shutil.copy("value.bin", serving.folder)
        with refused("INVALID_ARGUMENT", "may have external data"):
            serving.client.infer(load(serving, model.SerializeToString()), tensors(x=X))


def test_tensors_may_share_external_data_only_a_few_times(serving):
    X[0].tofile(serving.folder / "tied.bin")
    tied = [external(f"w{i}", "./" * i + "tied.bin") for i in range(17)]
    name = load(serving, with_external(*tied[:16]))
    assert_same(serving.client.infer(name, tensors(x=X)).as_numpy("y"), X + X[0])
    with refused("INVALID_ARGUMENT", "times its size"):
        load(serving, with_external(*tied))


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_integer_division_and_remainder_are_defined_for_every_divisor(serving, dtype):
    low = np.iinfo(dtype).min
    x = np.tile(np.array([[low, -1], [low, 0], [7, 0], [0, 0], [-7, 2]], dtype), (7, 1))
    for node, expected in {
        "Div": [low, 0, 0, 0, -3],
        "Mod": [0, low, 7, 0, 1],
        "Mod<fmod=1>": [0, low, 7, 0, -1],
    }.items():
        _, y = run(serving, f"a, b = Split<axis=1>(x) y = {node}(a, b)", x, 2)
        assert_same(y, np.tile(np.array(expected, dtype), 7)[:, None])


def test_a_shape_divided_by_zero_is_zero_as_on_the_device(serving):
    body = "s = Shape(x) q = Div(s, zero) y = Reshape(x, q)"
    assert_same(run(serving, body, X, 2, zero=np.array(0))[1], X)


TABLE = sample(5, 5)


@pytest.mark.parametrize(
    "body",
    [
        "g = Gather(table, x)",
        "g = GatherND(table, x)",
        "f = Cast<to=1>(x) g = GatherElements<axis=1>(f, x)",
    ],
)
def test_a_bad_index_fails_its_own_call_and_no_other_in_its_batch(serving, body):
    model = model_of(body + " c = Cast<to=7>(g) y = Flatten(c)", ints(0)[None], 2, table=TABLE)
    name = load(serving, model)
    bad = [5, -6, 2**31, 2**32, 2**63 - 1, -(2**63)]
    good = [ints(0, 1)[None], ints(-1, -2)[None]]
    expected = [ReferenceEvaluator(model).run(None, {"x": x})[0] for x in good]

    def call(i):
        if i % 3 == 2:
            with refused("INVALID_ARGUMENT", "out of range"):
                serving.client.infer(name, tensors(x=ints(0, bad[i // 3 % len(bad)])[None]))
        else:
            y = serving.client.infer(name, tensors(x=good[i % 3])).as_numpy("y")
            assert_same(y, expected[i % 3])

    def batches_and_calls():
        (stats,) = serving.client.get_inference_statistics(name).model_stats
        return stats.execution_count, stats.inference_count

    with ThreadPoolExecutor(32) as pool:
        wait_until(lambda: list(pool.map(call, range(180))) and operator.lt(*batches_and_calls()))


# Sizes that fill no vector or tile, and results with parts that no input element gives.
RAGGED = {
    "y = MatMul(x, x)": (3, 13, 13),
    "t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)": (2, 19, 6),
    "y = Conv<pads=[4,1,0,5]>(x, x)": (5, 3, 3, 3),
    "y = ConvTranspose<strides=[3,2]>(x, x)": (2, 2, 3, 3),
    "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)": (1, 3, 5, 7),
    "n = Neg(x) y = Concat<axis=1>(x, n, x)": (3, 5),
    "p = Constant<value_ints=[1,2,3,4]>() y = Pad(x, p)": (3, 5),
    "s = Softmax(x) y = ReduceMax<axes=[0]>(s)": (3, 1001),
    "z = Constant<value_ints=[0,0]>() e = Slice(x, z, z) t = Shape(x) r = ReduceSum(e)"
    " y = Expand(r, t)": (3, 5),
}


@pytest.mark.parametrize("flags", [(), ("--main-loop", "portable")])
def test_no_answer_holds_what_an_earlier_call_left_behind(bin_dir, tmp_path, flags):
    nans = np.full((1, 1 << 18), np.nan, np.float32)
    with serve(bin_dir, tmp_path, {}, *flags) as serving:
        soil = load(serving, model_of("y = Neg(x)", nans, 2))
        for body, shape in RAGGED.items():
            x = sample(*shape)
            model = onnx.load_from_string(model_of(body, x, x.ndim))
            for dim, size in zip(
                model.graph.input[0].type.tensor_type.shape.dim, shape, strict=True
            ):
                dim.dim_value = size
            (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
            name = load(serving, model.SerializeToString())
            for size in (16, 256, 4096, nans.size):  # Staging has blocks of several sizes.
                serving.client.infer(soil, tensors(x=nans[:, :size]))
                y = serving.client.infer(name, tensors(x=x)).as_numpy("y")
                np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-5, err_msg=body)
