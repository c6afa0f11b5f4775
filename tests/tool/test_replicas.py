"""Three replicas under load from both SDKs, through a rolling restart and a kill -9."""

import contextlib
import json
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import fuseline as fl
import pytest
from harness import PATIENCE_SECONDS, Server, Tool, assert_same, sample, wait_until
from serving import plus, write


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return "{}:{}".format(*spare.getsockname())


@pytest.fixture
def replicas(bin_dir, tmp_path):
    write(tmp_path / "models", {"plus.json": plus(1)})
    flags = ["--models", tmp_path / "models", "--shutdown-grace=0.5", "--log-requests=none"]
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(
                Server(bin_dir, *flags, "--metrics", free_address(), listen=free_address())
            )
            for _ in range(3)
        ]


@pytest.fixture(params=["the SDKs' balancing", "Traefik"])
def address(request, replicas, tmp_path):
    if request.param != "Traefik":
        yield "ipv4:" + ",".join(each.address for each in replicas)
        return
    balancer = {
        "servers": [{"url": f"h2c://{each.address}"} for each in replicas],
        "healthCheck": {"mode": "grpc", "interval": "200ms", "timeout": "5s"},
    }
    routes = {
        "routers": {"all": {"rule": "PathPrefix(`/`)", "service": "fuseline"}},
        "services": {"fuseline": {"loadBalancer": balancer}},
    }
    write(tmp_path, {"routes.yml": {"http": routes}})
    front = free_address()
    command = ["traefik", f"--entrypoints.grpc.address={front}", "--global.checknewversion=false"]
    with subprocess.Popen([*command, f"--providers.file.filename={tmp_path}/routes.yml"]) as proxy:
        tool = Tool(replicas[0].command[0].parent, front, tmp_path)
        try:
            wait_until(lambda: "READY" in tool.start("models").communicate()[0])
            yield front
        finally:
            proxy.kill()


def call_until(over, address):
    x = sample(2, 3)
    with fl.Client(address, timeout=PATIENCE_SECONDS) as client:
        plus_two = client.register(fl.Input("x", "f4", [None, 3]) + [2, 2, 2])  # noqa: RUF005
        while not over.is_set():
            assert_same(plus_two(x), x + 2)
            assert_same(client.infer("plus", x)["y"], x + 1)


def await_work(replica):
    before = replica.metric("batch_size_sum")
    wait_until(lambda: replica.metric("batch_size_sum") > before + 100)


def test_no_request_is_lost(bin_dir, tmp_path, replicas, address):
    tool, over = Tool(bin_dir, address, tmp_path), threading.Event()
    load = ["--check", "--attempts=5", "--rate=300", "--duration=1000", "--warm-up=0", "--json=-"]
    benches = [
        tool.start("bench", plus(3), "f32:2x3", *load),
        tool.start("bench", "plus", "--unary", *load),
    ]
    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(call_until, over, address) for _ in range(2)]
        try:
            wait_until(lambda: sum(each.metric("batch_size_sum") for each in replicas) > 1000)
            for replica, ending in zip(
                replicas * 2, [signal.SIGTERM] * 3 + [signal.SIGKILL], strict=False
            ):
                await_work(replica)
                replica.process.send_signal(ending)
                assert replica.process.wait() == (0 if ending == signal.SIGTERM else -ending)
                replica.__enter__()
            await_work(replicas[0])
        finally:
            over.set()
            for bench in benches:
                bench.send_signal(signal.SIGINT)
            reports = [bench.communicate() for bench in benches]
    for caller in callers:
        caller.result()
    for report, complaints in reports:
        assert report, complaints
        (run,) = json.loads(report)["runs"]
        assert run["answered"] > 0
        assert run["errors"] == {}
