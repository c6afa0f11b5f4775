"""Fuseline and Triton under the same client, at equal p99."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import peer_triton
import startup
from numpy.typing import NDArray
from rig import CONNECTIONS, OPEN_INFERENCE, RESNET, ROOT, SHARED, STREAM, Rig, Run
from rows import Row, rates


def at_equal_p99(name: str, ours: list[Run], theirs: list[Run], at_least: float | None) -> Row:
    """Their best level, against our best whose p99 is no higher."""
    best = max(theirs, key=itemgetter("goodput"))
    p99 = best["latency_ms"]["p99"]
    within = [run["goodput"] for run in ours if run["latency_ms"]["p99"] <= p99]
    row = rates(name, max(within, default=0), best["goodput"], at_least)
    row.detail += f" within a p99 of {p99:.3g} ms"
    return row


def in_turns(*sweeps: Callable[[], list[Run]]) -> list[list[Run]]:
    """Each sweep's median of three at each level. Hosts drift by more than servers differ."""
    turns = [[sweep() for sweep in sweeps] for _ in range(3)]
    return [
        [sorted(runs, key=itemgetter("goodput"))[1] for runs in zip(*repeats, strict=True)]
        for repeats in zip(*turns, strict=True)
    ]


def our_answer(rig: Rig, at: str, model: str, x: NDArray[Any]) -> tuple[str, ...]:
    """A target that sends `x`, and expects what our server at `at` makes of it."""
    given, answer = rig.models / "given.npy", rig.models / "answer.npy"
    np.save(given, x)
    rig.tool(at, "run", model, given, "-o", answer)
    return model, str(given), f"--expect={answer}"


def require_agreement(rig: Rig, at: str, answer: tuple[str, ...]) -> None:
    (run,) = rig.load(at, answer, OPEN_INFERENCE)
    if run["failed"] or not run["answered"]:
        raise RuntimeError(f"Triton did not give our answer: {run['errors']}")


def triton(rig: Rig, _: Path | None) -> Iterator[Row]:
    if (home := peer_triton.home()) is None:
        print("triton: skipped, since nvidia-pytriton is not installed", file=sys.stderr)
        return
    (rig.models / "tiny.json").write_text(json.dumps(startup.TINY))
    sweep = (OPEN_INFERENCE, CONNECTIONS, "--concurrency=8,32,128,512")
    inputs = {
        "tiny": np.linspace(-1, 1, 16, dtype=np.float32)[None],
        "digits": np.load(ROOT / "demo" / "digits" / "images.npy"),
    }
    # With no model to run, the cache shows about the most that a better back end could do.
    settings = [peer_triton.Settings(cached=True), *peer_triton.CANDIDATES]
    for model, x in inputs.items():
        with rig.server() as ours, ExitStack() as stack:
            peers = [stack.enter_context(peer_triton.serve(home, model, each)) for each in settings]
            answer = our_answer(rig, ours.address, model, x)
            for at in peers:
                require_agreement(replace(rig, seconds=rig.seconds / 4), at, answer)
            stream, unary, cached, *others = in_turns(
                partial(rig.load, ours.address, (model,), STREAM[0], "--concurrency=16:4096"),
                *(partial(rig.load, at, (model,), *sweep) for at in (ours.address, *peers)),
            )
        tried = dict(zip(peer_triton.CANDIDATES, others, strict=True))
        best = max(tried, key=lambda each: max(run["goodput"] for run in tried[each]))
        name = f"{model.capitalize()} by Open Inference, over Triton's {peer_triton.BACK_END}"
        row = at_equal_p99(name, unary, tried[best], 2)
        row.detail += f"; {best}"
        yield row
        yield at_equal_p99("By our own stream, over the same", stream, tried[best], None)
        yield at_equal_p99("By Open Inference, over Triton's response cache", unary, cached, None)


def triton_resnet(rig: Rig, model: Path | None) -> Iterator[Row]:
    if model is None or (home := peer_triton.home()) is None or not shutil.which("nvidia-smi"):
        print("triton_resnet: skipped; it needs --resnet, Triton and a GPU", file=sys.stderr)
        return
    sweep = (CONNECTIONS, "--concurrency=32,128,256")
    ways = {"TCP": (OPEN_INFERENCE,), "shared memory": SHARED}

    def measure(at: str) -> dict[str, list[Run]]:
        return {way: rig.load(at, RESNET, *flags, *sweep) for way, flags in ways.items()}

    image = np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float16)
    with rig.resnet_server(model) as server:
        answer = our_answer(rig, server.address, "resnet50", image)
        ours = measure(server.address)
    theirs = []
    for settings in peer_triton.RESNET_CANDIDATES:
        with peer_triton.serve(home, "resnet50", settings) as at:
            require_agreement(rig, at, answer)
            theirs.append(measure(at))
    for way in ways:
        name = f"ResNet-50 by {way}, over Triton's {peer_triton.BACK_END}"
        yield at_equal_p99(name, ours[way], [run for each in theirs for run in each[way]], 2)
