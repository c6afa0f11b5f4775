"""SIGTERM under load, with a device that hangs, and with clients that never leave."""

import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness import PATIENCE_SECONDS, Server, Tool, assert_same, sample, wait_until
from serving import plus, refused, serve, tensors, write
from tritonclient.utils import InferenceServerException

PLUS = {"plus.json": plus(1)}


def test_it_goes_unready_and_serves_on_until_the_grace_ends(bin_dir, tmp_path):
    with serve(bin_dir, tmp_path, PLUS, "--shutdown-grace=1000") as serving:
        server = serving.server
        server.process.terminate()
        wait_until(lambda: server.probe("/readyz") == (503, "the server is shutting down\n"))
        assert not serving.client.is_server_ready()
        assert not serving.grpc_health()
        assert server.probe("/livez")[0] == 200
        assert serving.added_by("plus") == 1
    # The second SIGTERM has ended the grace.


def test_an_interrupt_needs_no_grace(bin_dir):
    with Server(bin_dir, "--shutdown-grace=1000") as server:
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE_SECONDS) == 0


def test_every_accepted_request_is_answered(bin_dir, tmp_path, faults):
    with serve(bin_dir, tmp_path, PLUS) as serving, ThreadPoolExecutor(32) as pool:
        server, tool = serving.server, Tool(bin_dir, serving.server.address, tmp_path)
        faults.arm("hang")
        calls = [pool.submit(serving.added_by, "plus") for _ in range(32)]
        streamed = tool.start("infer", "plus", sample(1, 3), "-o", "y.npy")
        wait_until(lambda: server.metric("queue_depth") == 33)
        server.process.terminate()
        wait_until(lambda: "UNAVAILABLE" in tool.start("models").communicate()[1])
        faults.disarm("hang")
        assert [call.result() for call in calls] == [1] * 32
        streamed.communicate()
        assert streamed.returncode == 0


def test_under_load_a_call_is_right_or_else_worth_a_retry(bin_dir, tmp_path):
    def call_until_refused(number):
        x = sample(1, 3) + number
        try:
            while True:
                assert_same(serving.client.infer("plus", tensors(x=x)).as_numpy("y"), x + 1)
                busy.set()
        except InferenceServerException as error:
            return error.status()

    busy = threading.Event()
    with serve(bin_dir, tmp_path, PLUS, "--shutdown-grace=0.3") as serving:
        with ThreadPoolExecutor(16) as pool:
            endings = pool.map(call_until_refused, range(16))
            busy.wait()
            serving.server.process.terminate()
        # gRPC itself cancels a call that crosses its GOAWAY, which the server never sees.
        assert set(endings) <= {"StatusCode.UNAVAILABLE", "StatusCode.CANCELLED"}


def test_a_device_that_hangs_does_not_hold_it_past_its_timeout(bin_dir, tmp_path, faults):
    with serve(bin_dir, tmp_path, PLUS, "--shutdown-timeout=0.5") as serving:
        serving.server.exit_status = 1
        faults.arm("hang")
        with ThreadPoolExecutor(4) as pool:
            calls = [pool.submit(serving.added_by, "plus") for _ in range(4)]
            wait_until(lambda: serving.server.metric("queue_depth") == 4)
            serving.server.process.terminate()
        for call in calls:
            with refused("UNAVAILABLE", "the server is shutting down"):
                call.result()
    assert "--shutdown-timeout has passed" in serving.log()


def test_a_health_watch_does_not_hold_it_up(bin_dir):
    with Server(bin_dir) as server, grpc.insecure_channel(server.address) as channel:
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        assert next(watch) == b"\x08\x01"
        server.process.terminate()
        assert next(watch) == b"\x08\x02"
        with pytest.raises(grpc.RpcError):
            list(watch)


def test_a_slow_exit_after_a_large_transfer_is_clean(bin_dir, tmp_path, faults, monkeypatch):
    def transfer_and_exit(folder):
        folder.mkdir()
        with Server(bin_dir) as server:
            call = Tool(bin_dir, server.address, folder).start("run", "relu", x, "-o", "y.npy")
            wait_until((folder / "y.npy").exists)
        call.communicate()
        return call.returncode

    # A full socket starts a thread of gRPC's, which most times wakes once more, ten seconds later.
    x = sample(4 << 20)
    faults.arm("slow_exit", 11)
    monkeypatch.setenv("LD_PRELOAD", str(bin_dir / "libfuseline-faults.so"))  # The tool's too.
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(transfer_and_exit, [tmp_path / each for each in "abcd"])) == {0}


def test_it_does_not_wait_for_models_that_are_loading(bin_dir, tmp_path, faults):
    write(tmp_path / "models", PLUS)
    faults.arm("compiler_hang.once")
    flags = ["--models", tmp_path / "models", "--kernel-cache", tmp_path / "cache"]
    with subprocess.Popen(Server(bin_dir, *flags).command) as process:
        wait_until(lambda: not faults.armed("compiler_hang.once"))
        process.terminate()
        assert process.wait(PATIENCE_SECONDS) == 0
