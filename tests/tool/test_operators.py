"""Each operator's keys and the type flags reach the server with their meaning."""

import numpy as np
import pytest
from harness import assert_same, sample, settings
from numpy.lib.stride_tricks import sliding_window_view


def windows(x, size, stride=(1, 1), pad=(0, 0, 0, 0), dilation=(1, 1)):
    """The windows of x[N, C, H, W], as [N, C, OH, OW, KH, KW]."""
    padded = np.pad(x, ((0, 0), (0, 0), pad[:2], pad[2:]))
    span = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
    view = sliding_window_view(padded, span, axis=(2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv_nchw(x, weights, groups=1, **geometry):
    parts = zip(np.split(x, groups, axis=1), np.split(weights, groups), strict=True)
    results = [
        np.einsum("ncyxhw,ochw->noyx", windows(part, filters.shape[2:], **geometry), filters)
        for part, filters in parts
    ]
    return np.concatenate(results, axis=1)


@pytest.mark.parametrize(("side", "other"), [("lhs", "rhs"), ("rhs", "lhs")])
def test_add_runs_in_place_on_the_operand_of_the_results_shape(tool, side, other):
    operands = {side: sample(2, 3), other: sample(1, 3)}
    lhs, rhs = operands["lhs"], operands["rhs"]
    assert_same(tool.run("add", lhs, rhs, *settings(in_place=side)), lhs + rhs)
    assert "[shape_mismatch]" in tool.refuses(
        "validate", "add", lhs, rhs, *settings(in_place=other)
    )


def test_gemm_keys(tool):
    a, b, c = sample(5, 3), sample(4, 5), sample(3, 4)
    keys = settings(alpha=0.5, beta=-2, transpose_a="true", transpose_b="True")
    assert_same(tool.run("gemm", a, b, c, *keys), 0.5 * a.T @ b.T - 2 * c)


@pytest.mark.parametrize(("layout", "axes"), [("nchw", (0, 1, 2, 3)), ("NHWC", (0, 2, 3, 1))])
def test_conv2d_keys(tool, layout, axes):
    x, weights, bias = sample(2, 4, 9, 11), sample(6, 2, 3, 2), sample(6)
    expected = conv_nchw(x, weights, groups=2, stride=(2, 1), pad=(1, 0, 2, 3), dilation=(1, 2))
    expected += bias[:, None, None]
    keys = settings(stride="2,1", pad="1,0,2,3", dilation="1,2", groups=2, layout=layout)
    actual = tool.run("conv2d", x.transpose(axes), weights.transpose(axes), bias, *keys)
    assert_same(actual, expected.transpose(axes))


def test_locally_connected_keys(tool):
    x = sample(2, 3, 6, 5)
    view = windows(x, (3, 2), stride=(2, 1), pad=(1, 0, 0, 2))
    weights, bias = sample(*view.shape[2:4], 4, 3, 3, 2), sample(*view.shape[2:4], 4)
    expected = np.einsum("ncyxhw,yxochw->noyx", view, weights) + bias.transpose(2, 0, 1)
    operands = x, weights.reshape(-1, 4, 3, 3, 2), bias.reshape(-1, 4)
    actual = tool.run("locally_connected", *operands, *settings(stride="2,1", pad="1,0,0,2"))
    assert_same(actual, expected)


REDUCTIONS = {
    "sum": np.sum,
    "prod": np.prod,
    "mean": np.mean,
    "min": np.min,
    "max": np.max,
    "sum_square": lambda x, **where: np.sum(x * x, **where),
}


@pytest.mark.parametrize("keep_dims", [False, True])
@pytest.mark.parametrize("op", REDUCTIONS)
def test_reduce_keys(tool, op, keep_dims):
    x = sample(2, 3, 4)
    actual = tool.run("reduce", x, *settings(op=op, axes="0,-1", keep_dims=str(keep_dims).lower()))
    assert_same(actual, REDUCTIONS[op](x, axis=(0, -1), keepdims=keep_dims))


def test_other_operators_take_their_proto_fields_as_keys(tool):
    x = sample(2, 3, 4)
    assert_same(tool.run("clamp", x, *settings(min=-1.5, max="inf")), x.clip(min=-1.5))
    assert_same(tool.run("cast", x, *settings(to="s16")), x.astype(np.int16))
    assert_same(tool.run("transpose", x, *settings(perm="1,0,2")), x.transpose(1, 0, 2))


def test_a_later_setting_replaces_an_earlier_one(tool):
    x = sample(2, 3)
    assert_same(tool.run("reduce", "--set", "axes=0", "--set", "axes=1", x), x.sum(axis=1))


@pytest.mark.parametrize(("dtype", "bits"), [(np.int8, 4), (np.int16, 9)])
def test_fixed_point_gives_integers_a_binary_point(tool, dtype, bits):
    a, b = np.array([[1.5, -0.25]]), np.array([[2], [0.5]])

    def codes(real):
        return (real * 2**bits).astype(dtype)

    assert_same(tool.run("gemm", codes(a), codes(b), "--fixed-point", bits), codes(a @ b))


@pytest.mark.parametrize(("dtype", "zero_point"), [(np.uint8, 100), (np.int8, -20)])
def test_quantized_gives_integers_a_scale_and_a_zero_point(tool, dtype, zero_point):
    a, b = sample(2, 3), sample(3, 2)

    def codes(real):
        return (real / 0.5 + zero_point).astype(dtype)

    actual = tool.run("gemm", codes(a), codes(b), "--quantized", f"0.5,{zero_point}")
    assert_same(actual, codes(a @ b))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("conv f32:1", 'unknown operator "conv"; the operators are add, sub,'),
        ("inputs f32:1", 'unknown operator "inputs"'),
        ("gemm --set gamma=1", 'gemm: unknown key "gamma"; the keys are alpha, beta,'),
        ("relu --set x=1", "it takes none"),
        ("gemm --set alpha", "--set takes KEY=VALUE"),
        ("gemm --set alpha=1,5", 'alpha takes a number, but got "1,5"'),
        ("gemm --set alpha=", "alpha takes a number"),
        ("gemm --set transpose_a=maybe", "takes true or false"),
        ("reduce --set op=median", "op takes one of sum, prod, mean,"),
        ("reduce --set axes=0,,1", "axes takes integers"),
        ("conv2d --set stride=1.5,1", "stride takes integers"),
        ("conv2d --set groups=99999999999999999999", "groups takes an integer"),
        ("gemm f32:1x1 f32:1x1 alpha=2", "keys by --set"),
        ("relu u8:4 --quantized 0.5", "--quantized takes SCALE,ZERO_POINT"),
        ("relu u8:4 --quantized 0,3", "[bad_quantization]"),
        ("relu f32:4 --quantized 0.5,3", "--quantized is for uint8 and int8"),
        ("relu u8:4 --fixed-point 3", "--fixed-point is for int8 and int16"),
        ("relu f64:4", "the type must be f32,"),
        ("relu f32:4,4", "sizes joined by x"),
        ("relu f32:-4", "sizes joined by x"),
    ],
)
def test_a_mistake_is_named(tool, command, message):
    assert message in tool.refuses("validate", *command.split())
