"""Times a server's start with a model, and a tiny model's calls while that model loads."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import grpc

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests" / "tool"))
from harness import Server  # noqa: E402

SERVICE = "/inference.GRPCInferenceService/"
TINY = {
    "inputs": [{"name": "x", "dtype": "F32", "shape": [-1, 16]}],
    "nodes": [{"name": "y", "inputs": ["x"], "relu": {}}],
    "outputs": ["y"],
}


@dataclass(frozen=True)
class Start:
    """From starting the process until it says that it is ready."""

    cold_seconds: float
    warm_seconds: list[float]
    programs: int


@dataclass(frozen=True)
class Disturbance:
    """The latencies of a tiny model's calls, made one after another, in seconds."""

    load_seconds: float
    while_loading: list[float]
    while_idle: list[float]  # Before the load, to show the host's own noise.
    afterwards: list[float]  # Until the compilers' processes have ended.


@contextmanager
def scratch() -> Iterator[tuple[Path, list[str]]]:
    """An empty model folder, and the flags that serve it from an empty kernel cache."""
    with tempfile.TemporaryDirectory() as name:
        models = Path(name, "models")
        models.mkdir()
        yield models, ["--models", str(models), "--kernel-cache", str(Path(name, "cache"))]


def install(model: Path, folder: Path) -> None:
    """With its external data, which ONNX does not accept through a link."""
    for file in model.parent.glob(f"{model.name}*"):
        (folder / file.name).write_bytes(file.read_bytes())


def field(number: int, content: bytes) -> bytes:
    """A protobuf field of under 128 bytes. A GPU host need not have the protocol's stubs."""
    return bytes([number << 3 | 2, len(content)]) + content


def latencies(call: Callable[[], object], done: Callable[[], bool]) -> list[float]:
    seconds = []
    while not done():
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def after(seconds: float) -> Callable[[], bool]:
    end = time.perf_counter() + seconds
    return lambda: time.perf_counter() >= end


def time_start(bin_dir: Path, model: Path, flags: Sequence[str] = (), warm_runs: int = 5) -> Start:
    """`model` is an ONNX file, and `flags` are the server's."""
    with scratch() as (folder, own_flags):
        install(model, folder)

        def once() -> tuple[float, int]:
            start = time.perf_counter()
            with Server(bin_dir, *own_flags, *flags) as server:
                seconds = time.perf_counter() - start
                with grpc.insecure_channel(server.address) as channel:
                    ready = channel.unary_unary(SERVICE + "ModelReady")
                    if not ready(field(1, model.stem.encode())):  # False is an empty message.
                        raise RuntimeError(f"{model} did not load")
                return seconds, int(server.metric("kernel_compiles_total"))

        cold_seconds, programs = once()
        return Start(cold_seconds, [once()[0] for _ in range(warm_runs)], programs)


def time_disturbance(
    bin_dir: Path, model: Path, flags: Sequence[str] = (), margin_seconds: float = 7
) -> Disturbance:
    """Loads `model` with RepositoryModelLoad, from a cold kernel cache.

    The calls begin `margin_seconds` before the load, and go on for as long after it.
    """
    tensor = field(1, b"x") + field(2, b"FP32") + field(3, bytes([1, 16]))
    request = field(1, b"tiny") + field(5, tensor) + field(7, bytes(64))
    with scratch() as (folder, own_flags):
        (folder / "tiny.json").write_text(json.dumps(TINY))
        with (
            Server(bin_dir, *own_flags, *flags) as server,
            grpc.insecure_channel(server.address) as channel,
        ):
            install(model, folder)
            infer = partial(channel.unary_unary(SERVICE + "ModelInfer"), request)
            infer()  # Connects.
            idle = latencies(infer, after(margin_seconds))
            start = time.perf_counter()
            load = channel.unary_unary(SERVICE + "RepositoryModelLoad")
            loaded = load.future(field(2, model.stem.encode()))
            loading = latencies(infer, loaded.done)
            loaded.result()
            seconds = time.perf_counter() - start
            return Disturbance(seconds, loading, idle, latencies(infer, after(margin_seconds)))


def describe(seconds: list[float]) -> str:
    ms = sorted(1000 * each for each in seconds)
    p50, p99 = ms[len(ms) // 2], ms[len(ms) * 99 // 100]
    return f"p50 {p50:.2f} ms, p99 {p99:.2f} ms, worst {ms[-1]:.1f} ms of {len(ms)} calls"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the server.")
    parser.add_argument("model", type=Path, help="an ONNX file")
    parser.add_argument("--bin-dir", type=Path, default=ROOT / "build" / "bin")
    args, flags = parser.parse_known_args()

    start = time_start(args.bin_dir, args.model, flags)
    print(f"cold start: {start.cold_seconds:.2f} s, for {start.programs} programs")
    print(f"warm start: {', '.join(f'{each:.2f}' for each in start.warm_seconds)} s")
    tiny = time_disturbance(args.bin_dir, args.model, flags)
    print(f"tiny model, idle: {describe(tiny.while_idle)}")
    print(f"tiny model, in a load of {tiny.load_seconds:.1f} s: {describe(tiny.while_loading)}")
    print(f"tiny model, afterwards: {describe(tiny.afterwards)}")


if __name__ == "__main__":
    main()
