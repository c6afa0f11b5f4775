"""A real driver that fails on cue: tests/support/fault_layer.cc lists the faults."""

import contextlib
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import fuseline as fl
import numpy as np
import pytest
from harness import Server, Tool, assert_same, sample, wait_until
from serving import onnx_model, plus, refused, serve, tensors

X = sample(100)


@pytest.fixture
def start(bin_dir, tmp_path, faults):
    """Starts a server with the model `plus`, whose kernels are ready."""
    with contextlib.ExitStack() as stack:

        def start(*flags, status=0):
            files = {"plus.json": plus(1)}
            serving = stack.enter_context(serve(bin_dir, tmp_path, files, *flags))
            serving.server.exit_status = status
            return serving, serving.server

        yield start


@pytest.fixture
def cold(bin_dir, tmp_path, faults):
    """Starts a server that has compiled nothing."""

    @contextlib.contextmanager
    def cold(*flags):
        with Server(bin_dir, "--kernel-cache", tmp_path / "cache", *flags) as server:
            yield server, Tool(bin_dir, server.address, tmp_path)

    return cold


def add_one(serving, x):
    assert_same(serving.client.infer("plus", tensors(x=x)).as_numpy("y"), x + 1)


def probes(serving):
    """Whether it is live, and whether it is ready, on which both ports must agree."""
    verdicts = serving.server.probe("/livez")[0] == 200, serving.server.probe("/readyz")[0] == 200
    assert verdicts == (serving.client.is_server_live(), serving.client.is_server_ready())
    assert serving.grpc_health() == verdicts[1]
    return verdicts


@pytest.mark.parametrize("fault", ["allocation", "launch", "kernel", "lose"])
def test_one_fault_costs_no_request(start, faults, fault):
    serving, server = start()
    gpu = "(gpu)" in serving.log()
    if fault == "kernel" and gpu:
        pytest.skip("on a GPU, a kernel that fails loses the context")
    add_one(serving, sample(1 << 17, 3) + 100)  # Its answer is left in the arena.
    faults.arm(f"{fault}.once")
    add_one(serving, sample(1 << (19 if fault == "allocation" else 17), 3))
    assert not faults.armed(f"{fault}.once")
    # A GPU's first allocation is pinned memory for the input, which it can do without.
    assert server.metric("batch_retries_total") == (not gpu or fault != "allocation")
    assert server.metric("device_failures_total") == (fault == "lose")
    assert probes(serving) == (True, True)


def test_a_batch_is_split_until_it_fits_and_only_a_request_that_never_would_fails(start, faults):
    serving, server = start("--max-batch-time=100")
    x = sample(1 << 15, 3)
    add_one(serving, x)
    faults.arm("allocation", 3 << 20)
    faults.arm("hang")
    with ThreadPoolExecutor(16) as pool:
        calls = [pool.submit(add_one, serving, x + i) for i in range(16)]
        wait_until(lambda: server.metric("queue_depth") == 16)
        faults.disarm("hang")
    for call in calls:
        call.result()
    assert server.metric("batch_retries_total") > 0
    with refused("RESOURCE_EXHAUSTED", "the device is out of memory"):
        add_one(serving, sample(1 << 19, 3))
    add_one(serving, x)


@pytest.mark.usefixtures("cpu_only")
def test_a_request_that_fails_twice_is_not_run_again_and_the_device_serves_on(start, faults):
    serving, server = start()
    faults.arm("kernel")
    with refused("INTERNAL", "a device failed twice"):
        add_one(serving, sample(1, 3))
    faults.disarm("kernel")
    add_one(serving, sample(1, 3))
    assert server.metric("device_failures_total") == 0


def test_models_that_do_not_fit_together_all_load_and_serve(bin_dir, tmp_path):
    text = "g (float[1, 1024] x) => (float[1, 1024] y) { y = MatMul(x, w) }"
    weights = {f"m{i}": sample(1024, 1024) + i for i in range(4)}
    files = {f"{name}.onnx": onnx_model(text, w=w) for name, w in weights.items()}
    x, cold_cache = sample(1, 1024), ["--kernel-cache", tmp_path / "cache"]

    def call(name):
        assert_same(serving.client.infer(name, tensors(x=x)).as_numpy("y"), x @ weights[name])

    with serve(bin_dir, tmp_path, files, "--max-device-memory=12MiB", *cold_cache) as serving:
        assert {model.state for model in serving.index().values()} == {"READY"}
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(call, [*weights] * 10))
        assert serving.server.metric("evictions_total") > 0


def test_a_device_that_is_being_rebuilt_is_unready_but_live_and_keeps_its_requests(start, faults):
    serving, server = start()
    faults.arm("context")
    faults.arm("lose.once")
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(add_one, serving, sample(1, 3))
        wait_until(lambda: server.probe("/readyz") == (503, "no device is healthy\n"))
        assert server.probe("/livez")[0] == 200
        faults.disarm("context")
    call.result()
    assert probes(serving) == (True, True)


def test_a_device_that_cannot_be_rebuilt_fails_its_requests_and_liveness(start, faults):
    serving, server = start(status=1)
    faults.arm("context")
    faults.arm("lose.once")
    for _ in range(2):
        with refused("UNAVAILABLE", "needs a restart"):
            add_one(serving, sample(1, 3))
    assert probes(serving) == (False, False)
    assert server.metric("device_healthy") == server.metric("queue_depth") == 0
    assert "it cannot be rebuilt" in serving.log()


def test_a_hung_kernel_fails_what_is_pending_and_liveness_until_it_ends(start, faults):
    serving, server = start("--device-timeout=1")
    faults.arm("hang.once")
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(add_one, serving, sample(1, 3))]
        wait_until(lambda: server.metric("device_healthy") == 0)
        calls += [pool.submit(add_one, serving, sample(rows, 3)) for rows in range(1, 8)]
    for call in calls:
        with refused("UNAVAILABLE", "needs a restart"):
            call.result()
    assert probes(serving) == (False, False)
    faults.disarm("hanging")
    wait_until(serving.client.is_server_ready)
    add_one(serving, sample(1, 3))
    assert probes(serving) == (True, True)


@pytest.mark.usefixtures("cpu_only")
@pytest.mark.parametrize("fault", ["lose", "hang"])
def test_work_moves_to_the_other_device(start, faults, monkeypatch, fault):
    monkeypatch.setenv("POCL_DEVICES", "cpu cpu")
    serving, server = start("--device-timeout=1", status=1)
    faults.arm("context")
    faults.arm(f"{fault}.once")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: add_one(serving, sample(1, 3) + i), range(200)))
    wait_until(lambda: not serving.client.is_server_live())
    assert probes(serving) == (False, True)
    assert server.metric("device_healthy") == 1
    serving.client.load_model("plus")
    add_one(serving, sample(2, 3))


@pytest.mark.usefixtures("cpu_only")
def test_a_programs_files_go_with_it_and_no_other_devices_do(start, faults, monkeypatch, tmp_path):
    monkeypatch.setenv("POCL_DEVICES", "cpu cpu")
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path / "pocl"))
    serving, server = start(status=1)

    def libraries():
        return len(list(tmp_path.glob("pocl/**/*.so")))

    of_both = libraries()
    faults.arm("context")
    faults.arm("lose.once")
    add_one(serving, sample(1, 3))
    wait_until(lambda: not serving.client.is_server_live())
    assert libraries() == of_both / 2 > 0
    assert server.metric("device_healthy") == 1
    for rows in (2, 64):
        add_one(serving, sample(rows, 3))


@pytest.mark.usefixtures("cpu_only")
def test_a_compiler_leaves_no_files(cold, monkeypatch, tmp_path):
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path / "pocl"))
    with cold() as (_, tool):
        before = set(tmp_path.glob("pocl/*"))
        tool.run("relu", X)
        assert any(tmp_path.glob("pocl/fuseline-*/*"))
        wait_until(lambda: len(set(tmp_path.glob("pocl/*")) - before) == 1)  # The program's own.


@pytest.mark.parametrize("fault", ["compile", "compiler_crash", "compiler_hang"])
def test_a_compiler_that_fails_costs_at_most_the_requests_that_need_it(cold, faults, fault):
    with cold(*["--compile-timeout=10"] * (fault == "compiler_hang")) as (server, tool):
        faults.arm(f"{fault}.once")
        assert_same(tool.run("relu", X), np.maximum(X, 0))
        assert not faults.armed(f"{fault}.once")
        if fault == "compiler_hang":
            return
        faults.arm(fault)
        assert "INTERNAL: a kernel did not compile" in tool.refuses("run", "add", X, X, "-o", "y")
        assert_same(tool.run("relu", X), np.maximum(X, 0))
        faults.disarm(fault)
        assert_same(tool.run("add", X, X), X + X)
        assert server.metric("device_failures_total") == 0


def test_warm_kernels_go_on_at_new_shapes_while_others_compile(cold, faults):
    # More callers wait for one program than the server has threads to compile with.
    xs = [sample(rows, 64) for rows in range(9, 49)]
    with (
        cold("--compile-timeout=10") as (server, _),
        fl.Client(server.address) as client,
        ThreadPoolExecutor(len(xs)) as pool,
    ):
        client.relu(xs[0])
        faults.arm("compiler_hang.once")
        sums = [pool.submit(client.add, x, x) for x in xs]
        wait_until(lambda: not faults.armed("compiler_hang.once"))
        for x in xs:
            assert_same(client.relu(x), np.maximum(x, 0))
        assert not any(each.done() for each in sums)
        for x, each in zip(xs, sums, strict=True):
            assert_same(each.result(), x + x)


def test_past_the_limit_on_compiles_new_graphs_are_refused_and_warm_ones_run(cold, faults):
    with cold("--max-compiles=1", "--compile-timeout=10") as (_, tool):
        tool.run("relu", X)
        faults.arm("compiler_hang.once")
        waiting = tool.start("run", "add", X, X, "-o", "sum.npy")
        wait_until(lambda: not faults.armed("compiler_hang.once"))
        assert "--max-compiles" in tool.refuses("run", "mul", X, X, "-o", "y")
        assert_same(tool.run("relu", -X), np.maximum(-X, 0))
        waiting.communicate()
        assert waiting.returncode == 0


def test_a_compile_holds_up_neither_a_rebuild_nor_the_exit(cold, faults):
    with cold("--shutdown-timeout=1000") as (server, tool):
        tool.run("relu", X)
        for operator in ("add", "mul"):
            faults.arm("compiler_hang.once")
            call = tool.start("--timeout=1", "run", operator, X, X, "-o", "y.npy")
            wait_until(lambda: not faults.armed("compiler_hang.once"))
            assert "DEADLINE_EXCEEDED" in call.communicate()[1]
            if operator == "add":
                faults.arm("lose.once")
                assert_same(tool.run("relu", X), np.maximum(X, 0))
        assert server.metric("device_failures_total") == 1


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[::-1]])
def test_a_damaged_kernel_cache_costs_only_time(cold, tmp_path, damage):
    for _ in range(2):
        with cold() as (server, tool):
            assert_same(tool.run("relu", X), np.maximum(X, 0))
            assert server.metric('cache_hits_total{cache="disk"') == 0
        files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
        for path in files:
            path.write_bytes(damage(path.read_bytes()))
        shutil.copy(files[0], f"{files[0]}.1234")  # As a kill during a write leaves.


@pytest.mark.parametrize("mount", ["-o size=4k", "-o ro"])
def test_a_full_or_read_only_kernel_cache_costs_only_time(bin_dir, tmp_path, mount):
    cache = tmp_path / "cache"
    cache.mkdir()
    script = f'mount -t tmpfs {mount} none {cache} && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"]
    if subprocess.run([*prefix, "true"], check=False).returncode != 0:
        pytest.skip("this host has no mount namespaces")
    server = Server(bin_dir, "--kernel-cache", cache)
    server.command = prefix + server.command
    with server:
        tool = Tool(bin_dir, server.address, tmp_path)
        assert_same(tool.run("relu", X), np.maximum(X, 0))
        assert_same(tool.run("add", X, X), X + X)
