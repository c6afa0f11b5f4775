"""Times the server against a bare gRPC echo and against its own limits, on loopback."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import startup
from against_triton import triton, triton_resnet
from rig import (
    CONNECTIONS,
    OPEN_INFERENCE,
    RESNET,
    ROOT,
    SHARED,
    STREAM,
    Rig,
    cpu_seconds,
    resident_bytes,
)
from rows import Row, rates, times

sys.path.append(str(ROOT / "client" / "python"))
import fuseline
from fuseline._calls import operate

TINY = ("relu", "f32:1x16")
DIGITS = ("digits",)
UNARY = ("--unary", CONNECTIONS, "--concurrency=256")


def tiny(rig: Rig, _: Path | None) -> Iterator[Row]:
    echoes = [
        (rig.rate(at, TINY, *UNARY), rig.median(at, TINY, "--unary")) for at in rig.echoes(64)
    ]
    rate, median = max(each[0] for each in echoes), min(each[1] for each in echoes)
    with rig.server() as ours:
        at = ours.address
        yield rates("Tiny unary calls, over the echo's", rig.rate(at, TINY, *UNARY), rate, 0.85)
        yield times(
            "Their p50 alone, over the echo's", rig.median(at, TINY, "--unary"), median, 1.35
        )
        yield rates("Through the stream, over the echo's", rig.rate(at, TINY, *STREAM), rate, 5)
        yield times("Their p50 alone, over the echo's", rig.median(at, TINY), median)
        time.sleep(0.5)
        before = cpu_seconds(ours.process.pid)
        time.sleep(2 * rig.seconds)
        idle = (cpu_seconds(ours.process.pid) - before) / (2 * rig.seconds)
        yield Row("Idle, in percent of a core", 100 * idle, at_most=1)


def batching(rig: Rig, _: Path | None) -> Iterator[Row]:
    brief = replace(rig, seconds=rig.seconds / 4)
    with rig.server() as on, rig.server("--max-batch=1") as off:
        for name, target in (
            ("A small add", ("add", "f32:1x256", "f32:1x256")),
            ("Digits", DIGITS),
        ):
            busy = [rig.rate(each.address, target, *STREAM) for each in (on, off)]
            yield rates(f"{name}, batching on over off", busy[0], busy[1], 5)
            # In turns, since the host's drift is larger than the difference.
            turns = [[brief.median(each.address, target) for each in (on, off)] for _ in range(7)]
            alone = np.median(turns, axis=0)
            yield times("Its p50 alone, on over off", alone[0], alone[1])


def sizes(rig: Rig, _: Path | None) -> Iterator[Row]:
    """A ReLU of bytes with one request in flight, so the answer is as large as the request."""
    with rig.server("--shared-memory") as ours:
        for size in (64, 64 << 10, 1 << 20, 16 << 20, 256 << 20):
            operation, model = ("relu", f"u8:{size}"), ("bytes", f"u8:{size}")
            echo = min(rig.median(at, operation, "--unary") for at in rig.echoes(size))
            own = rig.median(ours.address, operation)
            wire = rig.median(ours.address, model, OPEN_INFERENCE)
            shared = rig.median(ours.address, model, *SHARED)
            others = f"; Open Inference {wire:.3g}, with shared memory {shared:.3g}"
            row = times(f"p50 of {size:,} bytes, over the echo's", own, echo)
            row.detail += others
            yield row


def python(rig: Rig, _: Path | None) -> Iterator[Row]:
    """A ReLU again. The bare call has its request serialized already, and parses no reply."""
    with (
        rig.server() as ours,
        fuseline.Client(ours.address) as client,
        grpc.insecure_channel(ours.address, [("grpc.max_receive_message_length", -1)]) as channel,
    ):
        bare = channel.unary_unary("/fuseline.v1.Fuseline/Execute")
        for size in (64, 64 << 10, 1 << 20, 16 << 20, 256 << 20):
            x = np.ones(size // 4, np.float32)
            request = b"".join(next(operate("relu", (), [x]))[1])
            calls = partial(client.relu, x), partial(bare, request)
            seconds: list[list[float]] = [[], []]
            done = startup.after(2 * rig.seconds)
            while not done() or len(seconds[0]) < 7:
                for call, taken in zip(calls, seconds, strict=True):
                    taken.append(timeit.timeit(call, number=1))
            sdk, plain = (1000 * statistics.median(taken[1:]) for taken in seconds)
            yield times(f"Python's p50 of {size:,} bytes, over bare grpcio's", sdk, plain, 1.2)


def overload(rig: Rig, at: str, pid: int, rows: int) -> Row:
    """With enough rows in a request that the device is the limit, and not gRPC."""
    target = (*RESNET, *SHARED, f"--batch={rows}", CONNECTIONS)
    peak = rig.rate(at, target, "--concurrency=32")
    before, timeout = resident_bytes(pid), max(0.1, 20 / peak)
    flags = (f"--rate={3 * peak}", f"--timeout={timeout}", f"--warm-up={1 + 2 * timeout}")
    goodput = rig.rate(at, target, "--arrivals=poisson", *flags)
    row = rates(f"Goodput at 3x capacity over the peak, batch {rows}", goodput, peak, 0.9)
    row.detail += f"; memory grew by {(resident_bytes(pid) - before) >> 20} MiB"
    return row


def in_process_rate(rig: Rig, model: Path) -> float:
    inputs = [{"dtype": "F16", "shape": [32, 3, 224, 224]}]
    line = json.dumps({"model": str(model), "inputs": inputs})
    command = [rig.bin_dir / "fuseline-bench"]
    done = subprocess.run(command, input=line, capture_output=True, text=True, check=True)
    return 32 / float(json.loads(done.stdout)["seconds"])


def resnet(rig: Rig, model: Path | None) -> Iterator[Row]:
    if model is None:
        return
    busy = (CONNECTIONS, "--concurrency=128,256")
    with rig.resnet_server(model) as ours:
        at, limit = ours.address, in_process_rate(rig, model)
        image = ("relu", "f16:1x3x224x224")
        echo = max(rig.rate(each, image, *busy) for each in rig.echoes(2000))
        shared = rig.rate(at, RESNET, *SHARED, *busy)
        yield rates("ResNet-50 by shared memory, over batch 32 in process", shared, limit, 0.85)
        peak = rig.rate(at, RESNET, *busy)
        yield rates("By TCP, over the lower of that and the echo", peak, min(limit, echo), 0.8)
        (run,) = rig.load(at, RESNET, f"--rate={0.7 * peak}", "--arrivals=poisson", busy[0])
        latency = run["latency_ms"]
        yield times("At 70% of that, p99 over p50", latency["p99"], latency["p50"], 3)
        yield overload(rig, at, ours.process.pid, rows=8 if limit > 1000 else 1)


def start(rig: Rig, model: Path | None) -> Iterator[Row]:
    if model is None:
        return
    began = startup.time_start(rig.bin_dir, model, warm_runs=3)
    yield Row("Start, warm, in seconds", statistics.median(began.warm_seconds), at_most=1)
    yield Row("Start, cold", began.cold_seconds, f"{began.programs} programs", at_most=15)
    calls = startup.time_disturbance(rig.bin_dir, model, margin_seconds=1).while_loading
    yield Row("A tiny model's worst ms during a load", 1000 * max(calls), startup.describe(calls))


def scaling(rig: Rig, _: Path | None) -> Iterator[Row]:
    """Each job at a usual size and at ten times that, on a server whose kernels are compiled."""

    def chain(nodes: int) -> dict[str, object]:
        steps = [{"name": f"v{i + 1}", "inputs": [f"v{i}"], "softmax": {}} for i in range(nodes)]
        inputs = [{"name": "v0", "dtype": "F32", "shape": [1, 16]}]
        return {"inputs": inputs, "nodes": steps, "outputs": [f"v{nodes}"]}

    def cost(models: int, nodes: int, elements: int) -> tuple[float, int]:
        with tempfile.TemporaryDirectory() as folder:
            for i in range(models):
                Path(folder, f"m{i}.json").write_text(json.dumps(chain(nodes)))
            once = replace(rig, models=Path(folder), seconds=0)
            with once.server() as ours:
                for target in (["m0"], ["relu", f"f32:{elements}"]):
                    (run,) = once.load(ours.address, target, "--concurrency=1")
                    if run["failed"]:
                        raise RuntimeError(run["errors"])
                return cpu_seconds(ours.process.pid), resident_bytes(ours.process.pid, "VmHWM")

    least = {"models": 1, "nodes": 10, "elements": 16}
    cost(**least)
    base = cost(**least)
    for name, usual in (("models", 200), ("nodes", 5000), ("elements", 8 << 20)):
        small, large = (cost(**least | {name: size}) for size in (usual, 10 * usual))
        for i, (what, unit, scale) in enumerate((("CPU time", "s", 1), ("Memory", "MB", 1e6))):
            before, after = ((each[i] - base[i]) / scale for each in (small, large))
            detail = f"{after:.3g} and {before:.3g} {unit}"
            yield Row(f"{what} for {10 * usual:,} {name}, over a tenth", after / before, detail)


GROUPS: dict[str, Callable[[Rig, Path | None], Iterator[Row]]] = {
    group.__name__: group
    for group in (tiny, batching, sizes, python, scaling, triton, triton_resnet, resnet, start)
}


def install_models(folder: Path) -> None:
    shutil.copytree(ROOT / "demo" / "digits", folder / "digits")
    inputs = [{"name": "x", "dtype": "U8", "shape": [-1]}]
    (folder / "bytes.json").write_text(json.dumps(startup.TINY | {"inputs": inputs}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; all by default")
    add("--resnet", type=Path, metavar="FILE", help="ResNet-50 in F16, for the last three groups")
    add("--seconds", type=float, default=2, help="of each measurement")
    add("--bin-dir", type=Path, default=ROOT / "build" / "bin", metavar="DIR")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(GROUPS):
        sys.exit(f"{', '.join(sorted(unknown))}: the groups are {', '.join(GROUPS)}")
    print("| What | Target | Measured | From | Met |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        install_models(Path(folder))
        rig = Rig(args.bin_dir.resolve(), Path(folder), args.seconds)
        for name in args.groups or GROUPS:
            for row in GROUPS[name](rig, args.resnet):
                print(row, flush=True)


if __name__ == "__main__":
    main()
