"""Clients that open too much, read too little, or never finish."""

import contextlib
import socket
import subprocess
import threading
import time
from pathlib import Path

import fuseline as fl
import grpc
import pytest
from fuseline._wire import message
from harness import Server, assert_same, sample, wait_until

STREAM = "/fuseline.v1.Fuseline/ExecuteStream"
REFLECTION = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
X = sample(4)


@pytest.fixture
def connect():
    """Opens a connection of its own, which lasts until the test ends."""
    with contextlib.ExitStack() as stack:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]
        yield lambda server: stack.enter_context(grpc.insecure_channel(server.address, options))


@pytest.fixture
def hold():
    """Opens a stream that sends these messages, and then stays open."""
    over = threading.Event()

    def hold(channel, *messages, path=STREAM):
        def requests():
            yield from messages
            over.wait()

        return channel.stream_stream(path)(requests())

    yield hold
    over.set()


def calls(count, rows=1):
    """A stream's message, each of whose calls asks for 4 KiB a row."""
    inputs = [
        {"dtype": "F32", "shape": shape, "data": bytes(4 * shape[0] * shape[1])}
        for shape in ([rows, 1], [1, 1024])
    ]
    call = {"request": {"operation": {"add": {}}, "inputs": inputs}}
    return message("ExecuteStreamRequest")(calls=[call] * count).SerializeToString()


def ending(call):
    with contextlib.suppress(grpc.RpcError):
        next(call)
        return grpc.StatusCode.OK
    return call.code()


@pytest.mark.parametrize(
    ("flag", "code"),
    [
        ("--max-streams=2", grpc.StatusCode.RESOURCE_EXHAUSTED),
        ("--max-connections=2", grpc.StatusCode.UNAVAILABLE),
    ],
)
def test_past_a_limit_a_client_is_refused_until_another_goes(bin_dir, connect, hold, flag, code):
    with Server(bin_dir, flag) as server:
        channels, streams = [connect(server) for _ in range(3)], []
        for channel, expected in zip(channels, [grpc.StatusCode.OK] * 2 + [code], strict=True):
            streams.append(hold(channel, calls(1)))
            assert ending(streams[-1]) == expected
        channels[0].close()
        wait_until(lambda: ending(hold(channels[2], calls(1))) == grpc.StatusCode.OK)


def test_calls_past_a_connections_limit_wait(bin_dir, connect, hold):
    with Server(bin_dir, "--max-calls-per-connection=1") as server:
        channel = connect(server)
        stream = hold(channel, calls(1))
        next(stream)
        devices = channel.unary_unary("/fuseline.v1.Fuseline/ListDevices")
        assert devices.future(b"", timeout=0.2).code() == grpc.StatusCode.DEADLINE_EXCEEDED
        stream.cancel()
        assert devices(b"")


def test_a_message_of_too_many_calls_ends_its_stream(server, connect, hold):
    assert ending(hold(connect(server), calls(256))) == grpc.StatusCode.OK
    assert ending(hold(connect(server), calls(257))) == grpc.StatusCode.INVALID_ARGUMENT


def test_unread_answers_count_as_queued_until_their_reader_goes(bin_dir, connect, hold):
    def is_served():
        with contextlib.suppress(fl.ResourceExhausted):
            assert_same(client.add(X, X), X + X)
            return True
        return False

    with Server(bin_dir, "--max-queued-bytes=8MiB") as server, fl.Client(server.address) as client:
        channel = connect(server)
        streams = [hold(channel, calls(1, rows=8192))]
        wait_until(lambda: server.answered() and not is_served())
        assert server.metric("queue_depth") == 0
        streams[0].cancel()
        wait_until(is_served)


def test_reflection_cannot_take_a_thread_for_each_stream(bin_dir, connect, hold):
    with Server(bin_dir) as server:
        threads = Path(f"/proc/{server.process.pid}/task")
        channel, before = connect(server), len(list(threads.iterdir()))
        streams = [hold(channel, b"\x3a\x00", path=REFLECTION) for _ in range(100)]
        assert grpc.StatusCode.RESOURCE_EXHAUSTED in {ending(stream) for stream in streams}
        assert len(list(threads.iterdir())) < before + 64


def test_slow_connections_do_not_block_the_probes(server):
    host, port = server.metrics_address.split(":")
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(socket.create_connection((host, port))) for _ in range(40)]
        for byte in b"GET /livez HTTP/1.1\r\n":
            for connection in slow:
                with contextlib.suppress(ConnectionError):
                    connection.send(bytes([byte]))
            time.sleep(0.05)
        assert server.probe("/livez")[0] == 200
        slow[-1].send(b"\r\n")
        assert slow[-1].recv(12) == b"HTTP/1.1 200"  # So it still had its thread.


def test_a_log_that_nobody_reads_stalls_nothing(bin_dir):
    server = Server(bin_dir, "--log-requests=all", log=subprocess.PIPE)
    with server, fl.Client(server.address, timeout=60) as client:
        for _ in range(1000):
            client.devices()
    with server.process.stderr as log:
        assert 0 < log.read().count("ListDevices") < 1000
