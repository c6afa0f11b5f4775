"""The Python SDK, against the real server. Triton's client is in the same process."""

import asyncio
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor

import fuseline as fl
import grpc
import numpy as np
import pytest
from fuseline._wire import message
from harness import DIGITS, ROOT, Server, assert_same, sample, wait_until
from serving import plus, serve, write

X, IMAGE = sample(3, 4), sample(2, 6, 6, 4)


@pytest.fixture(scope="module")
def serving(bin_dir, tmp_path_factory):
    files = {"plus.json": plus(1), "broken.onnx": b"\xff"}
    with serve(bin_dir, tmp_path_factory.mktemp("sdk"), files) as running:
        yield running


@pytest.fixture(scope="module")
def client(serving):
    with fl.Client(serving.server.address) as connected:
        yield connected


def test_the_schema_and_the_version_are_the_servers(bin_dir):
    command = [
        "protoc",
        "-Iproto",
        "--include_imports",
        "-o/dev/stdout",
        "fuseline/v1/service.proto",
    ]
    package = ROOT / "client" / "python"
    assert (package / "fuseline" / "api.binpb").read_bytes() == subprocess.check_output(
        command, cwd=ROOT
    )
    version = subprocess.check_output([bin_dir / "fuseline-server", "--version"], text=True).strip()
    assert f'version = "{version}"' in (package / "pyproject.toml").read_text()


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


WINDOWS = np.lib.stride_tricks.sliding_window_view(IMAGE, (3, 3), (1, 2))
FILTERS, LOCAL = sample(5, 3, 3, 4), sample(4, 5, 4, 3, 3)
OPERATORS = {
    "add": ([X, X[0]], {}, X + X[0]),
    "sub": ([X, 2], {}, X - 2),
    "mul": ([0.5, X], {}, X / 2),
    "relu": ([X], {}, np.maximum(X, 0)),
    "sigmoid": ([X], {}, 1 / (1 + np.exp(-X))),
    "tanh": ([X], {}, np.tanh(X)),
    "clamp": ([X], {"max": 0}, np.minimum(X, 0)),
    "cast": ([X], {"to": np.int8}, X.astype(np.int8)),
    "gemm": (
        [X, X, X[:, 0]],
        {"alpha": 2, "beta": 3, "transpose_b": True},
        2 * X @ X.T + 3 * X[:, 0],
    ),
    "matmul": ([X, X], {"transpose_a": True}, X.T @ X),
    "conv2d": (
        [IMAGE, FILTERS],
        {"stride": (2, 1)},
        np.einsum("nyxchw,ohwc->nyxo", WINDOWS[:, ::2], FILTERS),
    ),
    "locally_connected": (
        [IMAGE.transpose(0, 3, 1, 2), LOCAL],
        {"stride": 3},
        np.einsum("nyxchw,yxochw->noyx", WINDOWS[:, ::3, ::3], LOCAL.reshape(2, 2, 5, 4, 3, 3)),
    ),
    "reduce": ([X], {"op": "max", "axes": 1, "keep_dims": True}, X.max(1, keepdims=True)),
    "pool2d": ([IMAGE], {"size": 3}, WINDOWS.max((4, 5))),
    "resize": ([IMAGE], {"size": [12, 6]}, IMAGE.repeat(2, 1)),
    "softmax": ([X], {"axis": 0}, softmax(X, 0)),
    "reshape": ([X], {"shape": (2, -1)}, X.reshape(2, -1)),
    "transpose": ([IMAGE], {"perm": [0, 3, 1, 2]}, IMAGE.transpose(0, 3, 1, 2)),
}


@pytest.mark.parametrize("name", [op.name for op in message("Node").DESCRIPTOR.oneofs[0].fields])
def test_every_operator_runs_alone_and_in_a_graph(client, name):
    operands, keys, expected = OPERATORS[name]
    alone = getattr(client, name)(*operands, **keys)
    np.testing.assert_allclose(alone, expected, rtol=1e-5, strict=True)
    at = next(i for i, operand in enumerate(operands) if isinstance(operand, np.ndarray))
    symbols = [*operands[:at], fl.Input("x", "f4", operands[at].shape), *operands[at + 1 :]]
    graph = client.register(getattr(fl, name)(*symbols, **keys))
    np.testing.assert_allclose(graph(operands[at]), expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    "x",
    [
        *(X.astype(dtype) for dtype in ("f2", "i8", "i4", "i2", "i1", "u1", "?")),
        *(X.T, X[::-1, ::2], np.broadcast_to(X[0], (2, 4)), X[:0], X[0, 0]),
        np.frombuffer(b"." + X.tobytes(), np.float32, offset=1),
    ],
)
def test_any_array_comes_back_as_its_own_aligned_copy(client, x):
    y = client.reshape(x, [0] * x.ndim)
    assert_same(y, np.asarray(x))
    assert y.flags.writeable
    assert y.flags.aligned


def test_other_kinds_of_input(client):
    assert_same(client.relu(X.astype(">f4")), np.maximum(X, 0))
    assert_same(client.relu([-1.5, 2.5]), np.float32([0, 2.5]))
    assert_same(client.add(X.astype(np.int8), 1), X.astype(np.int8) + 1)
    for bad, words in (
        (lambda: client.relu(np.zeros(2)), "no float64; convert it with astype"),
        (lambda: client.relu(np.ma.masked_less(X, 0)), "filled"),
        (lambda: client.relu("text"), "the server has no <U4"),
        (lambda: client.add(X.astype(np.int8), 0.5), "int8 cannot hold 0.5"),
        (lambda: client.add(X.astype(np.uint8), 300), "uint8 cannot hold 300"),
        (lambda: client.relu(fl.Input("x", "f4", [1])), "a symbol has no elements"),
        (lambda: client.gemm(X, X, None, X), "an operand is missing"),
        (lambda: client.relu(fl.Coded(X, fl.Quantized(1))), "cannot be float32"),
    ):
        with pytest.raises(TypeError, match=words):
            bad()


def test_pytorch_tensors(client):
    torch = pytest.importorskip("torch")
    w = torch.tensor(X, requires_grad=True)
    assert_same(client.matmul(w, w.T), X @ X.T)
    assert_same(client.register(w + fl.Input("x", "f4", X.shape))(w), 2 * X)


@pytest.mark.parametrize(
    "kind", [fl.Quantized(0.5, 10), fl.Quantized(0.5, -3, signed=True), fl.FixedPoint(4, bits=16)]
)
def test_codes_keep_their_type_until_numpy_computes_with_them(client, kind):
    codes = client.cast(X, kind)
    assert codes.element_type == pickle.loads(pickle.dumps(codes)).element_type == kind
    assert_same(codes.values(), X)
    assert_same(client.cast(codes.T[1:], np.float32), X.T[1:])
    assert type(codes + 1) is np.ndarray


def test_large_messages_need_no_settings(client):
    x = sample(9 << 20)
    assert_same(client.relu(x), np.maximum(x, 0))


@pytest.mark.parametrize("length", range(1, 9))
def test_a_large_output_is_aligned_and_writable_wherever_it_lies(client, length):
    x, big = sample(1 << 16, dtype=np.int64), "y" * length
    symbol = fl.Input("x", x.dtype, x.shape)
    outputs = {"before": fl.reduce(symbol), big: symbol + symbol, "after": fl.reduce(symbol, "max")}
    results = client.register(outputs)(x)
    results[big] += 1
    assert results[big].flags.aligned
    assert_same(results[big], 2 * x + 1)
    assert (results["before"], results["after"]) == (x.sum(), x.max())


def test_a_graph_is_ordinary_arithmetic(client):
    w, v = sample(4, 4).copy(), sample(2, 3)
    a, b = fl.Input("a", np.float32, (None, 4)), fl.Input("self", np.float32, (4,))
    hidden = fl.relu(a @ w + b)
    outputs = {"y": 1 - 2 * -hidden, "z": v @ hidden, "best": fl.reduce(a, "argmax", 1) + 1, "a": a}
    expected = np.maximum(X @ w + X[0], 0)
    w[:] = 0
    function = client.register(outputs)
    for results in (function(X, X[0]), function(X, self=X[0].tolist()), function(self=X[0], a=X)):
        assert list(results) == list(outputs)
        assert_same(results["y"], 1 + 2 * expected)
        assert_same(results["z"], v @ expected)
        assert_same(results["best"], X.argmax(1).astype(np.int32) + 1)
        assert_same(results["a"], X)
    with pytest.raises(TypeError, match="but 3 came"):
        function(X, X, X)
    with pytest.raises(fl.InvalidArgument, match='input "self" is missing'):
        function(X)


def test_a_graph_may_be_deeper_than_pythons_stack(client):
    y = fl.Input("x", "f4", [2, 1])
    for _ in range(3001):
        y = fl.transpose(y)
    assert_same(client.register(y)([[1], [2]]), np.float32([[1, 2]]))


def test_the_digits_network(client):
    w = {file.stem: np.load(file) for file in DIGITS.glob("*.npy")}
    x = fl.Input("images", np.float32, (None, 8, 8, 1))
    x = fl.relu(fl.conv2d(x, w["conv1_weights"], pad=1) + w["conv1_bias"])
    x = fl.relu(fl.conv2d(x, w["conv2_weights"], w["conv2_bias"], pad=1, stride=2))
    logits = fl.reshape(x, (0, -1)) @ w["logits_weights"].T + w["logits_bias"]
    assert (client.register(logits)(w["images"]).argmax(1) == w["labels"]).mean() > 0.95


def test_models_and_devices(serving, client):
    x = sample(2, 3)
    for outputs in (
        client.infer("plus", x),
        client.with_options(priority="high").infer("plus", x=x),
    ):
        assert list(outputs) == ["y"]
        assert_same(outputs["y"], x + 1)
    assert serving.added_by("plus") == 1
    broken, working = client.models()
    assert (broken.state, working.state) == ("UNAVAILABLE", "READY")
    assert working.inputs == (fl.Port("x", np.dtype(np.float32), (None, 3)),)
    assert client.devices()[0].kind in ("cpu", "gpu")


def test_errors_are_typed(serving, client):
    with pytest.raises(fl.InvalidArgument, match="has 4 columns") as caught:
        client.gemm(X, X)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.reason, error.op) == ("INVALID_ARGUMENT", "shape_mismatch", "gemm")
    assert error.request_id in serving.log()
    with pytest.raises(fl.NotFound):
        client.infer("absent", X)
    with pytest.raises(fl.Unavailable, match="is not ready"):
        client.infer("broken", X)
    with pytest.raises(ValueError, match="MEDIAN"):
        client.reduce(X, "median")


def test_large_requests_that_share_a_buffer_keep_their_own_values(client, serving):
    inputs = [sample(100_000 + i // 8) + i for i in range(24)]

    async def gather():
        async with fl.AsyncClient(serving.server.address) as later:
            await later.relu(inputs[1])
            return await asyncio.gather(*map(later.relu, inputs))

    with ThreadPoolExecutor(4) as pool:
        in_threads = list(pool.map(client.relu, inputs))
    for answers in (list(map(client.relu, inputs)), in_threads, asyncio.run(gather())):
        for x, y in zip(inputs, answers, strict=True):
            assert_same(y, np.maximum(x, 0))
    for _ in range(2):
        assert client.add(np.ones((0, 200_000), np.float16), np.ones(200_000, np.float16)).size == 0
        assert client.add(inputs[0], 1).shape == inputs[0].shape


def test_a_pause_after_a_proxys_error_page_ends_at_the_deadline(monkeypatch):
    def error_page(_, context):
        context.send_initial_metadata(())  # After which gRPC itself repeats nothing.
        context.abort(grpc.StatusCode.UNAVAILABLE, "Received http2 header with status: 503")

    methods = {"ListDevices": grpc.unary_unary_rpc_method_handler(error_page)}
    handler = grpc.method_handlers_generic_handler("fuseline.v1.Fuseline", methods)
    proxy = grpc.server(ThreadPoolExecutor(1), [handler])
    address = f"127.0.0.1:{proxy.add_insecure_port('127.0.0.1:0')}"
    proxy.start()
    pauses = []
    monkeypatch.setattr("fuseline.client.time.sleep", pauses.append)
    with fl.Client(address, timeout=30, attempts=12) as client, pytest.raises(fl.Unavailable):
        client.devices()
    proxy.stop(0).wait()
    assert pauses[:3] == [0.05, 0.1, 0.2]
    assert len(pauses) == 11
    assert max(pauses) < 30


def test_deadlines_and_cancellation_reach_the_server(bin_dir, tmp_path, faults):
    async def cancel():
        async with fl.AsyncClient(server.address) as client:
            call = asyncio.create_task(client.infer("plus", x))
            await asyncio.to_thread(wait_until, lambda: server.metric("queue_depth") == 3)
            call.cancel()
            await asyncio.to_thread(wait_until, lambda: server.metric("queue_depth") == 2)

    x = sample(1, 3)
    with serve(bin_dir, tmp_path, {"plus.json": plus(1)}) as serving, ThreadPoolExecutor() as pool:
        server = serving.server
        faults.arm("hang")
        ahead = []
        for depth in (1, 2):  # A GPU has two lanes.
            ahead.append(pool.submit(serving.added_by, "plus"))
            wait_until(lambda depth=depth: server.metric("queue_depth") == depth)
        with fl.Client(server.address, timeout=100) as client, pytest.raises(fl.DeadlineExceeded):
            client.with_options(timeout=0.05).infer("plus", x)
        wait_until(lambda: server.metric("queue_depth") == 2)
        asyncio.run(cancel())
        faults.disarm("hang")


def test_asyncio(serving):
    async def main():
        async with fl.AsyncClient(serving.server.address) as client:
            double = await client.register(fl.Input("x", "f4", [None, 4]) * 2)
            results = await asyncio.gather(*(double(X + i) for i in range(100)))
            for i, result in enumerate(results):
                assert_same(result, 2 * (X + i))
            assert_same(await client.add(X, X), 2 * X)
            assert_same((await client.infer("plus", X.T))["y"], X.T + 1)
            assert len(await client.models()) == 2
            assert await client.devices()
            with pytest.raises(fl.InvalidArgument) as caught:
                await client.gemm(X, X)
            assert caught.value.reason == "shape_mismatch"

    asyncio.run(main())


def test_tls_and_tokens(bin_dir, tmp_path, pki, monkeypatch):
    token = "0123456789abcdef"
    write(tmp_path, {"tokens": token})
    flags = ["--tls-cert", pki / "ca-server.pem", "--tls-key", pki / "ca-server.key"]
    flags += ["--tls-client-ca", pki / "ca.pem", "--tokens", tmp_path / "tokens"]
    tls = fl.Tls(pki / "ca.pem", pki / "ca-client.pem", pki / "ca-client.key", "fuseline.test")
    with Server(bin_dir, *flags) as server:
        with fl.Client(server.address, tls=tls) as client, pytest.raises(fl.Unauthenticated):
            client.devices()
        monkeypatch.setenv("FUSELINE_TOKEN", f"{token}\n")
        with fl.Client(server.address, tls=tls) as client:
            assert_same(client.add(X, X), 2 * X)
        for stranger in (None, fl.Tls(), fl.Tls(pki / "ca.pem")):
            with (
                fl.Client(server.address, tls=stranger, attempts=1) as client,
                pytest.raises(fl.Unavailable),
            ):
                client.devices()
    with pytest.raises(ValueError, match=r"^a token is one word of ASCII$"):
        fl.Client(token="two\nlines")


def test_each_replica_learns_a_graph(bin_dir):
    with Server(bin_dir) as a, Server(bin_dir) as b, Server(bin_dir) as c:
        replicas = a, b, c
        with fl.Client("ipv4:" + ",".join(each.address for each in replicas)) as client:
            scaled = client.register(fl.Input("x", "f4", [3, 4]) * X)

            def misses():
                for _ in range(30):
                    assert_same(scaled(X), X * X)
                return sum(each.metric('requests_total{code="NOT_FOUND"') for each in replicas)

            assert 0 < misses() == misses()
        assert all(each.metric("batch_size_sum") > 10 for each in replicas)
