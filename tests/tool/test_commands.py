"""What each subcommand prints, writes and returns."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess

import grpc
import numpy as np
import pytest
from harness import DIGITS, PATIENCE_SECONDS, Server, Tool, assert_same, sample, wait_until
from other_server import other_server

GRAPH = DIGITS / "graph.json"
IMAGE = "f32:1x8x8x1"


def figure(report, label):
    return float(re.search(rf"^\s*{label}:?\s+([\d.]+)", report, re.M)[1])


def test_validate_prints_the_outputs_of_files_and_descriptions(tool):
    weights = sample(8, 3, 3, 64, dtype=np.float16)
    assert "F16[32,54,54,8]" in tool.prints("validate", "conv2d", "f16:32x56x56x64", weights)
    assert tool.prints("validate", GRAPH, "images=f32:7x8x8x1") == "logits: F32[7,10]\n"
    assert tool.prints("validate", "relu", "f32:").endswith(": F32[]\n")


def test_validate_gives_the_verdict_of_run(tool):
    request = "gemm", tool.spell(sample(2, 3)), tool.spell(sample(4, 5))
    verdict = tool.refuses("validate", *request)
    assert verdict.startswith("fuseline: INVALID_ARGUMENT: gemm ")
    assert verdict.endswith(" [shape_mismatch]\n")
    assert tool.refuses("run", *request, "-o", "out.npy") == verdict


def test_explain_shows_which_nodes_share_a_kernel(tool):
    plan = tool.prints("explain", GRAPH, IMAGE)
    assert re.search(r"^  .*conv1, relu1", plan, re.M)
    assert "merged along axis 0" in plan
    assert figure(plan, "kernels") == len(re.findall(r"^  \w", plan, re.M))


def test_devices_lists_the_servers_devices(tool):
    assert re.match(r"\d+: .+\n\s+[cg]pu, [1-9]\d* compute units", tool.prints("devices"))


def test_run_needs_files_and_not_descriptions(tool):
    assert "needs a .npy file" in tool.refuses("run", "relu", "f32:4", "-o", "out.npy")


def test_a_refused_request_leaves_the_output_file_alone(tool):
    (tool.folder / "out.npy").write_text("old")
    tool.refuses("run", "add", sample(2), sample(3), "-o", "out.npy")
    assert (tool.folder / "out.npy").read_text() == "old"


def test_a_write_that_fails_halfway_leaves_the_output_file_alone(tool):
    (tool.folder / "out.npy").write_text("old")
    tool.prefix = ["sh", "-c", 'trap "" XFSZ; ulimit -f 1; exec "$@"', "sh", *tool.prefix]
    assert "out.npy: File too large" in tool.refuses("run", "relu", sample(9999), "-o", "out.npy")
    assert (tool.folder / "out.npy").read_text() == "old"


def test_an_output_replaces_its_input_and_keeps_links_and_permissions(tool):
    x, file, link = sample(5), tool.folder / "x.npy", tool.folder / "out.npy"
    np.save(file, x)
    file.chmod(0o600)
    link.symlink_to(file)
    tool.run("add", file, file)
    assert_same(np.load(file), x + x)
    assert link.is_symlink()
    assert file.stat().st_mode & 0o777 == 0o600


def test_an_output_may_be_a_pipe(tool):
    x, pipe = sample(5), tool.folder / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        tool.prints("run", "add", x, x, "-o", pipe)
        assert reader.read().endswith((x + x).tobytes())


@pytest.mark.parametrize("target", [(GRAPH, IMAGE), ("add", "s16:64x64", "s16:64")])
def test_bench_batches_concurrent_requests(tool, target):
    report = tool.prints("bench", *target, "--concurrency", 64, "--duration", 0.5, "--warm-up", 0.2)
    assert figure(report, "throughput") > 0
    assert 1 < figure(report, "mean batch size") <= 64
    assert re.search(r"^errors:\s+none$", report, re.M)
    assert 0 < figure(report, "on the device") <= figure(report, "latency")


def test_bench_with_one_caller_sees_batches_of_one(tool):
    report = tool.prints(
        "bench", GRAPH, IMAGE, "--concurrency", 1, "--duration", 0.2, "--warm-up", 0
    )
    assert figure(report, "mean batch size") == 1


def test_bench_refuses_a_bad_request_before_it_starts(tool):
    assert "[shape_mismatch]" in tool.refuses("bench", "add", "f32:2", "f32:3", "--duration", 1000)
    assert "too large" in tool.refuses("bench", "relu", "f32:99999999999x99999999999")


def test_bench_counts_errors_and_registers_again_when_the_server_restarts(bin_dir, tmp_path):
    with Server(bin_dir) as first:
        tool = Tool(bin_dir, first.address, tmp_path)
        bench = tool.start("bench", GRAPH, IMAGE, "--concurrency=1", "--warm-up=0", "--duration=99")
        wait_until(lambda: first.answered() >= 20)
    with Server(bin_dir, listen=first.address) as second:
        wait_until(lambda: second.answered() >= 20)
        bench.send_signal(signal.SIGINT)
        report, _ = bench.communicate(timeout=PATIENCE_SECONDS)
    assert bench.returncode == 1
    assert re.search(r"^errors:\s+\d+ UNAVAILABLE", report, re.M)
    assert "NOT_FOUND" not in report


def test_a_port_without_a_server_is_named(bin_dir, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        error = Tool(bin_dir, address, tmp_path).refuses("devices")
    assert f"no server answers at {address}" in error


def test_timeout_ends_a_call_that_is_never_answered(bin_dir, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        tool = Tool(bin_dir, f"127.0.0.1:{silent.getsockname()[1]}", tmp_path)
        assert "DEADLINE_EXCEEDED" in tool.refuses("devices", "--timeout", 0.2)


def test_a_proxys_error_page_is_tried_again_until_the_deadline(bin_dir, tmp_path):
    def error_page(number, context):
        if number > 1:  # The first call sets the test up.
            context.send_initial_metadata(())  # After which gRPC itself repeats nothing.
            context.abort(grpc.StatusCode.UNAVAILABLE, "Received http2 header with status: 503")

    def one_call(*flags):
        """How many attempts it made, and how long it took."""
        once = "--concurrency=1", "--duration=0", "--warm-up=0", "--attempts=5", "--json=-"
        with other_server(error_page) as echo:
            tool = Tool(bin_dir, echo.address, tmp_path)
            report, _ = tool.call(
                "bench", "m", "--protocol=open-inference", *once, *flags, status=1
            )
        return len(echo.requests) - 1, json.loads(report)["runs"][0]["seconds"]

    all_pauses = 0.05 + 0.1 + 0.2 + 0.4
    attempts, seconds = one_call()
    assert attempts == 5
    assert seconds >= all_pauses
    assert one_call("--timeout=0.36")[1] < all_pauses


@pytest.mark.parametrize(
    "command",
    [
        "",
        "run relu x.npy",
        "bench relu f32:1 --concurrency 0",
        "bench relu f32:1 --duration -1",
        "validate relu s8:1 --fixed-point 3 --quantized 1,0",
    ],
)
def test_bad_usage_exits_with_2(tool, command):
    assert "--help" in tool.refuses(*command.split(), status=2)


def test_the_demo_classifies_and_batches(bin_dir):
    report = subprocess.check_output([bin_dir / "fuseline-demo", DIGITS], text=True)
    assert figure(report, "accuracy") >= 97
    assert figure(report, "mean batch size") > 1


def test_the_demo_fails_on_wrong_answers(bin_dir, tmp_path):
    shutil.copytree(DIGITS, tmp_path, dirs_exist_ok=True)
    np.save(tmp_path / "labels.npy", np.roll(np.load(DIGITS / "labels.npy"), 1))
    demo = subprocess.run([bin_dir / "fuseline-demo", tmp_path], capture_output=True, text=True)
    assert demo.returncode == 1
    assert "accuracy is under 95%" in demo.stderr
