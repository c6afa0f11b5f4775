"""What waits behind a long job, and how two devices share work. These need the CPU device."""

import contextlib
import json

import grpc
import numpy as np
import pytest
from harness import DIGITS, Tool, assert_same, sample, wait_until
from serving import plus, serve
from tritonclient.grpc import service_pb2, service_pb2_grpc

# About a second of one core, for a few bytes each way.
SLOW = {
    "inputs": [{"name": "x", "dtype": "F32", "shape": [-1, -1]}],
    "nodes": [
        {"name": "row", "inputs": ["x"], "transpose": {}},
        {"name": "square", "inputs": ["x", "row"], "mul": {}},
        {"name": "power", "inputs": ["square", "square"], "gemm": {}},
        {"name": "y", "inputs": ["power"], "reduce": {}},
    ],
    "outputs": ["y"],
}

pytestmark = pytest.mark.usefixtures("cpu_only")


def request(model, x, **parameters):
    return service_pb2.ModelInferRequest(
        model_name=model,
        inputs=[{"name": "x", "datatype": "FP32", "shape": x.shape}],
        raw_input_contents=[x.tobytes()],
        parameters={key: {"int64_param": value} for key, value in parameters.items()},
    )


@contextlib.contextmanager
def model_infer(serving):
    options = [("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(serving.server.address, options) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer


@pytest.fixture
def blocked(bin_dir, tmp_path, monkeypatch):
    """A server, its ModelInfer, and the call that its one core is busy with."""
    monkeypatch.setenv("POCL_CPU_MAX_CU_COUNT", "1")
    with (
        serve(bin_dir, tmp_path, {"slow.json": SLOW, "plus.json": plus(1)}) as serving,
        model_infer(serving) as infer,
    ):
        server = serving.server
        plans = server.metric("plans_total")
        running = infer.future(request("slow", np.zeros((4096, 1), np.float32)))
        wait_until(lambda: server.metric("plans_total") > plans and server.metric("staging_bytes"))
        yield server, infer, running
        running.result()


def test_deadlines_timeouts_and_cancellation_take_effect_in_the_queue(blocked):
    server, infer, running = blocked
    x = sample(1, 3)
    withdrawn = infer.future(request("plus", x))
    wait_until(lambda: server.metric("queue_depth") == 2)
    withdrawn.cancel()
    late = infer.future(request("plus", x), timeout=0.01)
    assert late.exception().code() == grpc.StatusCode.DEADLINE_EXCEEDED
    impatient = infer.future(request("plus", x, timeout=10_000))
    assert impatient.exception().code() == grpc.StatusCode.UNAVAILABLE
    wait_until(lambda: server.metric("queue_depth") <= 1)
    assert not running.done()
    running.result()
    assert server.metric("batch_size_sum") == 1


def test_a_burst_past_the_queues_limits_is_refused_at_once(bin_dir, tmp_path, faults):
    limits = ["--max-queued-requests=4", "--max-queued-bytes=1MB"]
    with (
        serve(bin_dir, tmp_path, {"plus.json": plus(1)}, *limits) as serving,
        model_infer(serving) as infer,
    ):
        faults.arm("hang")
        accepted = []
        for depth, excess in ((1, sample(50_000, 3)), (4, sample(1, 3))):
            accepted += [
                infer.future(request("plus", sample(1, 3))) for _ in range(len(accepted), depth)
            ]
            wait_until(lambda depth=depth: serving.server.metric("queue_depth") == depth)
            assert (
                "the queue is full" in infer.future(request("plus", excess)).exception().details()
            )
        faults.disarm("hang")
        assert all(call.result().model_name == "plus" for call in accepted)


def test_two_shapes_in_turn_both_batch_and_a_request_past_any_batch_runs(bin_dir, tmp_path, faults):
    graph = plus(1, 1)
    graph["inputs"][0]["shape"] = [-1, -1]
    with (
        serve(bin_dir, tmp_path, {"plus.json": graph}, "--max-batch-time=100") as serving,
        model_infer(serving) as infer,
    ):
        server = serving.server
        shapes = [sample(1, 4), sample(1, 8)]
        for x in [*shapes, sample(9 << 20, 2)]:  # The last is 144 MiB, in and out.
            assert infer(request("plus", x)).raw_output_contents == [(x + 1).tobytes()]
        faults.arm("hang")
        calls = [infer.future(request("plus", x)) for x in shapes * 16]
        wait_until(lambda: server.metric("queue_depth") == 32)
        faults.disarm("hang")
        for call, x in zip(calls, shapes * 16, strict=True):
            assert call.result().raw_output_contents == [(x + 1).tobytes()]
        assert server.metric("batch_size_count") <= 3 + 3


def test_a_server_stops_cleanly_while_a_job_runs_for_a_caller_who_has_gone(bin_dir, tmp_path):
    with serve(bin_dir, tmp_path, {"slow.json": SLOW}) as serving:
        with model_infer(serving) as infer:
            running = infer.future(request("slow", np.zeros((4096, 1), np.float32)))
            wait_until(lambda: serving.server.metric("staging_bytes"))
            running.cancel()
        assert serving.server.metric("queue_depth") == 1


def test_a_high_priority_overtakes_and_a_low_one_waits(blocked):
    server, infer, _ = blocked
    calls = []
    for priority in (3, 0, 1):
        calls.append(
            infer.future(request("slow", np.zeros((3072, 1), np.float32), priority=priority))
        )
        wait_until(lambda: server.metric("queue_depth") > len(calls))
    low, normal, high = calls
    high.result()
    assert not normal.done()
    normal.result()
    assert not low.done()
    low.result()


def test_two_devices_each_hold_the_weights_and_take_a_share(bin_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_DEVICES", "cpu cpu")
    with serve(bin_dir, tmp_path, {"plus.json": plus(1)}) as serving:
        server, tool = serving.server, Tool(bin_dir, serving.server.address, tmp_path)
        for device in "01":
            assert server.metric(f'device_memory_bytes{{device="{device}"') > 0
        images = DIGITS / "images.npy"
        load = ("--check", "--concurrency=16", "--duration=1", "--warm-up=0", "--json=-")
        (run,) = json.loads(tool.prints("bench", DIGITS / "graph.json", images, *load))["runs"]
        assert run["failed"] == 0
        for device in "01":
            assert server.metric(f'device_duration_seconds_count{{device="{device}"') > 0
        assert_same(tool.run("model:plus", sample(2, 3)), sample(2, 3) + 1)
