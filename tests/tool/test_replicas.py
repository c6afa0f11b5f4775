"""Three replicas under load from both SDKs, through a rolling restart and a kill -9."""

import asyncio
import contextlib
import json
import re
import select
import signal
import socket
import socketserver
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import fuseline as fl
import numpy as np
import pytest
from harness import PATIENCE_SECONDS, Server, Tool, assert_same, sample, wait_until
from manual import blocks
from serving import plus, write


@pytest.fixture
def ports():
    """In place of 8001 and 8002. They stay taken on 127.0.0.1, so that nothing else gets them while
    a replica is down."""
    with (
        socket.create_server(("127.0.0.1", 0)) as calls,
        socket.create_server(("127.0.0.1", 0)) as metrics,
    ):
        yield calls.getsockname()[1], metrics.getsockname()[1]


@pytest.fixture
def replicas(bin_dir, tmp_path, ports):
    write(tmp_path / "models", {"plus.json": plus(1)})
    flags = ["--models", tmp_path / "models", "--shutdown-grace=0.5", "--log-requests=none"]
    servers = [
        Server(bin_dir, *flags, f"--metrics={host}:{ports[1]}", listen=f"{host}:{ports[0]}")
        for host in ("127.0.1.1", "127.0.1.2", "127.0.1.3")
    ]
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(server) for server in servers]


@pytest.fixture(params=["the SDKs' balancing", "Traefik"])
def address(request, bin_dir, tmp_path, ports, replicas):
    if request.param != "Traefik":
        yield "ipv4:" + ",".join(each.address for each in replicas)
        return
    (routes,) = blocks("docs/deployment.md", "yaml")
    routes = re.sub(r"10\.0\.0\.(\d):8001", rf"127.0.1.\1:{ports[0]}", routes)
    write(tmp_path, {"routes.yml": routes.replace("port: 8002", f"port: {ports[1]}")})
    front = f"127.0.1.4:{ports[0]}"
    command = ["traefik", f"--entrypoints.grpc.address={front}", "--global.checknewversion=false"]
    with subprocess.Popen([*command, f"--providers.file.filename={tmp_path}/routes.yml"]) as proxy:
        tool = Tool(bin_dir, front, tmp_path)
        try:
            wait_until(lambda: "READY" in tool.start("models").communicate()[0])
            yield front
        finally:
            proxy.kill()


def call_until(over, address):
    x, large = sample(2, 3), sample(1 << 18, 3)
    with fl.Client(address, timeout=PATIENCE_SECONDS) as client:
        plus_two = client.register(fl.Input("x", "f4", [None, 3]) + [2, 2, 2])  # noqa: RUF005
        while not over.is_set():
            assert_same(plus_two(x), x + 2)
            assert_same(client.infer("plus", large)["y"], large + 1)


def await_work(replica):
    before = replica.metric("batch_size_sum")
    wait_until(lambda: replica.metric("batch_size_sum") > before + 100)


def test_no_request_is_lost(bin_dir, tmp_path, replicas, address):
    tool, over = Tool(bin_dir, address, tmp_path), threading.Event()
    # A closed loop always has calls in flight, and a slow build can keep up with it.
    load = ["--concurrency=4", "--attempts=5", "--check", "--duration=1000", "--warm-up=0"]
    benches = [
        tool.start("bench", plus(3), "f32:2x3", *load, "--json=-"),
        tool.start("bench", "plus", "--unary", *load, "--json=-"),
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
                await_work(replica)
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
        assert run["failed"] == 0, run["errors"]


class Relay(socketserver.BaseRequestHandler):
    """Passes a connection on to `far`. Given the `cue`, it cuts it off midway through an answer."""

    def handle(self):
        near, cue, answered = self.request, self.server.cue, 0
        with socket.create_connection(self.server.far) as far, contextlib.suppress(OSError):
            while answered < 1 << 20 or not cue.acquire(blocking=False):
                for source in select.select([near, far], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    (near if source is far else far).sendall(data)
                    answered += len(data) * (source is far)


@pytest.fixture
def relay(server):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.far, relay.cue = server.address.split(":"), threading.Semaphore(0)
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever).start()
        yield relay
        relay.shutdown()


@pytest.mark.parametrize("caller", ["Client", "AsyncClient", "the tool", "one attempt"])
def test_an_answer_that_is_cut_off_is_asked_for_again(bin_dir, tmp_path, relay, caller):
    x, address = sample(2 << 20), "{}:{}".format(*relay.server_address)

    def blocking(**options):
        with fl.Client(address, timeout=PATIENCE_SECONDS, **options) as client:
            return client.relu(x)

    async def later():
        async with fl.AsyncClient(address, timeout=PATIENCE_SECONDS) as client:
            return await client.relu(x)

    relay.cue.release()
    match caller:
        case "Client":
            assert_same(blocking(), np.maximum(x, 0))
        case "AsyncClient":
            assert_same(asyncio.run(later()), np.maximum(x, 0))
        case "the tool":
            assert_same(Tool(bin_dir, address, tmp_path).run("relu", x), np.maximum(x, 0))
        case "one attempt":
            with pytest.raises(fl.Unavailable):
                blocking(attempts=1)
    assert not relay.cue.acquire(blocking=False)
