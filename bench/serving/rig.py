"""The servers under test, and `fuseline bench` as their one client."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import startup

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests" / "tool"))
from harness import Server  # noqa: E402

CORES = len(os.sched_getaffinity(0))
Run = dict[str, Any]  # One of the "runs" of bench's JSON.

# For `fuseline bench`.
RESNET = ("resnet50",)
CONNECTIONS = f"--connections={max(2, CORES // 2)}"  # For unary calls and large requests.
STREAM = (f"--connections={max(2, CORES // 4)}", "--concurrency=2048")
OPEN_INFERENCE = "--protocol=open-inference"
SHARED = (OPEN_INFERENCE, "--shared-memory")


@dataclass
class Rig:
    bin_dir: Path
    models: Path
    seconds: float  # Of each measurement.

    @contextmanager
    def server(self, *flags: str) -> Iterator[Any]:
        with Server(self.bin_dir, "--models", self.models, *flags, log=subprocess.DEVNULL) as ours:
            yield ours

    @contextmanager
    def resnet_server(self, model: Path) -> Iterator[Any]:
        """With that ONNX file as `RESNET`, and shared memory."""
        startup.install(model, self.models)
        installed = (self.models / model.name).rename(self.models / "resnet50.onnx")
        with self.server("--shared-memory") as ours:
            yield ours
        installed.unlink()

    def tool(self, address: str, *arguments: str | Path) -> str:
        """What it prints. A load in which requests fail still prints its report."""
        command = [self.bin_dir / "fuseline", "--server", address, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0 and not done.stdout:
            raise RuntimeError(done.stderr)
        return done.stdout

    def echoes(self, reply_bytes: int) -> Iterator[str]:
        """The address of an echo on each of gRPC's two asynchronous interfaces, in turn."""
        for queues in (0, max(1, CORES // 2)):
            flags = [f"--reply-bytes={reply_bytes}", f"--queues={queues}"]
            command = [str(self.bin_dir / "fuseline-echo"), *flags]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as echo:
                try:
                    yield next(iter(echo.stdout or ())).split()[-1]
                finally:
                    echo.kill()

    def load(self, address: str, target: Sequence[str], *flags: str) -> list[Run]:
        """Failed requests are part of the result."""
        times = [f"--duration={self.seconds}"]
        if not any(flag.startswith("--warm-up") for flag in flags):
            times.append(f"--warm-up={self.seconds / 3}")
        report = self.tool(address, "bench", *target, *times, *flags, "--json=-")
        runs: list[Run] = json.loads(report)["runs"]
        return runs

    def rate(self, address: str, target: Sequence[str], *flags: str) -> float:
        """The best goodput of a sweep, in requests a second."""
        return max(float(run["goodput"]) for run in self.load(address, target, *flags))

    def median(self, address: str, target: Sequence[str], *flags: str) -> float:
        """With one request in flight, in milliseconds."""
        (run,) = self.load(address, target, "--concurrency=1", "--connections=1", *flags)
        return float(run["latency_ms"]["p50"])


def resident_bytes(pid: int, field: str = "VmRSS") -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.split(f"{field}:")[1].split()[0])


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
