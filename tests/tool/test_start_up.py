"""Warming up, the processes that compile, and the benchmark that times both."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE_SECONDS, ROOT, Server, Tool, assert_same, sample, wait_until
from serving import onnx_model, plus, serve, tensors, write

sys.path.append(str(ROOT / "bench" / "serving"))
from startup import time_disturbance, time_start

WEIGHTS = sample(32, 32)
DENSE = onnx_model("g (float[n, 32] x) => (float[n, 32] y) { y = MatMul(x, w) }", w=WEIGHTS)
FELL_BACK = "the server compiles by itself"
X = sample(100)


def children(server):
    """Zombies too."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # It has ended meanwhile.
            if int(stat.read_text().rpartition(")")[2].split()[1]) == server.process.pid:
                found.append(int(stat.parent.name))
    return found


@contextlib.contextmanager
def cold_server(server_dir, bin_dir, folder, cache="cache"):
    with (
        (folder / "log").open("w") as log,
        Server(server_dir, "--kernel-cache", folder / cache, log=log) as server,
    ):
        yield server, Tool(bin_dir, server.address, folder)


def test_children_compile_and_then_end_though_the_servers_file_is_gone(bin_dir, tmp_path):
    (tmp_path / "lib").symlink_to(bin_dir.parent / "lib")  # Where a packed server looks.
    (tmp_path / "bin").mkdir()
    copy = Path(shutil.copy(bin_dir / "fuseline-server", tmp_path / "bin"))
    with cold_server(copy.parent, bin_dir, tmp_path) as (server, tool):
        copy.unlink()
        assert_same(tool.run("relu", X), np.maximum(X, 0))
        assert children(server)
        wait_until(lambda: not children(server))
    assert FELL_BACK not in (tmp_path / "log").read_text()


def test_a_child_that_dies_costs_no_request(bin_dir, tmp_path):
    with cold_server(bin_dir, bin_dir, tmp_path) as (server, tool):
        tool.run("relu", X)
        (child,) = children(server)
        os.kill(child, signal.SIGKILL)
        assert_same(tool.run("add", X, X), X + X)
        assert child not in children(server)
    assert FELL_BACK not in (tmp_path / "log").read_text()


def test_the_server_compiles_by_itself_where_no_child_gets_a_device(bin_dir, tmp_path, faults):
    with cold_server(bin_dir, bin_dir, tmp_path) as (_, tool):
        faults.arm("context")
        assert_same(tool.run("relu", X), np.maximum(X, 0))
    assert FELL_BACK in (tmp_path / "log").read_text()


def test_children_end_when_the_server_is_killed(bin_dir, tmp_path):
    server = Server(bin_dir, "--kernel-cache", tmp_path / "cache", log=subprocess.PIPE).__enter__()
    with server.process as process:
        try:
            Tool(bin_dir, server.address, tmp_path).run("relu", X)
            assert children(server)
        finally:
            process.kill()
        process.communicate(timeout=PATIENCE_SECONDS)  # Until the last writer of the log has ended.


def test_children_compile_where_the_cache_cannot_be_written(bin_dir, tmp_path):
    (tmp_path / "file").touch()
    with cold_server(bin_dir, bin_dir, tmp_path, cache="file/cache") as (_, tool):
        assert_same(tool.run("relu", X), np.maximum(X, 0))
    assert FELL_BACK not in (tmp_path / "log").read_text()


@pytest.fixture(scope="module")
def serving(bin_dir, tmp_path_factory):
    with serve(bin_dir, tmp_path_factory.mktemp("warm"), {}) as running:
        yield running


def growth_on_load(serving, metric, file, contents):
    before = serving.server.metric(metric)
    write(serving.folder, {file: contents})
    serving.client.load_model(Path(file).stem)
    return serving.server.metric(metric) - before


def test_no_batch_size_of_a_warm_model_needs_a_plan(serving):
    assert growth_on_load(serving, "plans_total", "dense.onnx", DENSE) == 65
    plans = serving.server.metric("plans_total")
    for rows in [*range(1, 65), 128]:
        x = sample(rows, 32)
        assert_same(serving.client.infer("dense", tensors(x=x)).as_numpy("y"), x @ WEIGHTS)
    assert serving.server.metric("plans_total") == plans


def test_warming_up_stops_at_eight_rows_that_meet(serving):
    model = onnx_model("g (float[n, 8] x) => (float[n, 8] y) { y = Softmax<axis = 0>(x) }")
    assert growth_on_load(serving, "plans_total", "across.onnx", model) == 8


def test_plans_that_load_together_share_their_constants(serving):
    assert growth_on_load(serving, "device_memory_bytes", "plus.json", plus(1, 1024)) == 4096


def test_the_benchmark_times_starts_and_a_tiny_model(bin_dir, tmp_path):
    relu = onnx_model("g (float[8] x) => (float[8] y) { y = Relu(x) }")
    write(tmp_path, {"relu.onnx": relu, "broken.onnx": b"\xff"})
    start = time_start(bin_dir, tmp_path / "relu.onnx", warm_runs=1)
    assert start.programs > 0
    assert len(start.warm_seconds) == 1
    assert time_disturbance(bin_dir, tmp_path / "relu.onnx", margin_seconds=0.1).afterwards
    with pytest.raises(RuntimeError, match="did not load"):
        time_start(bin_dir, tmp_path / "broken.onnx")
