"""Every file that NumPy writes gives the right numbers, or an error that says what to do."""

import io
import pickle
import struct

import numpy as np
import pytest
from harness import assert_same, sample

DTYPES = {"f4": "F32", "f2": "F16", "i4": "S32", "i2": "S16", "i1": "S8", "u1": "U8"}
DTYPES |= {"i8": "S64", "b1": "BOOL"}


def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def zipped(array):
    file = io.BytesIO()
    np.savez(file, array)
    return file.getvalue()


def with_header(header, data=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + data


def with_shape(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': True, 'shape': {shape}}}")


def copy(tool, array):
    """Sends an array through the server unchanged."""
    graph = {"inputs": [{"name": "x", "dtype": DTYPES[array.dtype.str[1:]], "shape": array.shape}]}
    return tool.run(graph | {"outputs": ["x"]}, array)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("code", DTYPES)
def test_any_type_byte_order_and_order(tool, code, byte_order, order):
    x = np.arange(24).astype(code).reshape(2, 3, 1, 4)
    assert_same(copy(tool, x.astype(byte_order + code, order=order)), x)


@pytest.mark.parametrize("shape", [(), (1,), (5,), (0,), (2, 0, 3)])
def test_the_output_is_the_file_that_numpy_writes(tool, shape):
    x = np.full(shape, 7, np.float32)
    tool.run("relu", x)
    assert (tool.folder / "out.npy").read_bytes() == saved(x)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_any_header_version(tool, version):
    x = sample(2, 3)
    (tool.folder / "x.npy").write_bytes(saved(x, version))
    assert_same(tool.run("relu", "x.npy"), x.clip(min=0))


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L), }\n",
        '{"shape":(2,3,),"fortran_order":False,"descr":"<f4"}',
    ],
)
def test_headers_of_other_writers(tool, header):
    x = sample(2, 3)
    (tool.folder / "x.npy").write_bytes(with_header(header, x.tobytes()))
    assert_same(tool.run("relu", "x.npy"), x.clip(min=0))


def test_tensors_larger_than_grpcs_default_limit(tool):
    x = sample(2048, 2048)
    assert_same(tool.run("add", x, x), x + x)


GOOD = saved(sample(2, 3))
BAD_FILES = {
    "float64": (saved(np.ones(3)), "save array.astype(np.float32)"),
    "uint32": (saved(np.ones(3, np.uint32)), "convert it with astype() to one of float32,"),
    "strings": (saved(np.array(["a"])), 'type "U1"'),
    "records": (saved(np.zeros(2, [("shape", "<f4")])), "holds records"),
    "objects": (saved(np.array([{}])), "pickled Python objects"),
    "npz": (zipped(sample(3)), "save each array with np.save"),
    "pickle": (pickle.dumps(sample(3)), "is a pickle"),
    "csv": (b"1,2,3\n4,5,6\n", "is not a .npy file"),
    "empty": (b"", "is empty"),
    "only-magic": (GOOD[:6], "ends inside its header"),
    "half-a-header": (GOOD[:40], "ends inside its header"),
    "huge-header": (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "ends inside its header"),
    "future-version": (GOOD[:6] + b"\x04" + GOOD[7:], "format version 4"),
    "truncated": (GOOD[:-1], "is cut short: its header describes F32[2,3], which takes 24 bytes"),
    "saved-twice": (GOOD + GOOD, "is too long"),
    "no-shape": (with_header("{'descr': '<f4', 'fortran_order': False}"), "damaged header"),
    "negative-size": (with_shape((-1, 0)), 'impossible size "-1"'),
    "size-above-int64": (with_shape((2**64,)), "impossible size"),
    "too-many-axes": (with_shape((1,) * 65), "more than NumPy's 64 axes"),
    "product-wraps-to-zero": (with_shape((2**32, 2**32)), "is cut short"),
}


@pytest.mark.parametrize(("contents", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(tool, contents, message):
    (tool.folder / "bad.npy").write_bytes(contents)
    error = tool.refuses("run", "relu", "bad.npy", "-o", "out.npy")
    assert "bad.npy: " in error
    assert message in error


def test_a_file_too_large_for_a_request_is_refused(tool):
    with (tool.folder / "huge.npy").open("wb") as sparse:
        sparse.truncate(2**31)
    assert "huge.npy: too large" in tool.refuses("validate", "relu", "huge.npy")


@pytest.mark.parametrize(("path", "message"), [("no.npy", "No such file"), (".", "Is a directory")])
def test_an_unreadable_path_gives_the_systems_reason(tool, path, message):
    assert f"{path}: {message}" in tool.refuses("validate", "relu", path)
