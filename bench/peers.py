"""Runs the peers in processes of their own, which compile side by side and are timed in turn."""

import functools
import importlib
import importlib.metadata
import multiprocessing
import os
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from cases import Json
from job import Job

TORCH = ("cuBLAS", "cuBLAS/cuDNN", "cuDNN fused", "PyTorch", "torch.compile")
COMPILERS_OF_LAYERS = 3


def versions() -> dict[str, str]:
    found = {}
    for package in ("numpy", "onnxruntime", "torch", "timm", "transformers"):
        for distribution in importlib.metadata.distributions(name=package):
            found[package] = distribution.version
    return found


def module_of(job: Job) -> str:
    if job.peer in TORCH:
        return "peer_torch"
    return "peer_clblast" if job.peer == "CLBlast" else "peer_host"


def warm(job: Job) -> None:
    if job.gpu:
        importlib.import_module(module_of(job)).warm(job)


@functools.cache
def timing_thread() -> ThreadPoolExecutor:
    """PyTorch remembers cuDNN's fastest kernels for each thread. Those that it found while warming
    up were measured on a crowded GPU, so timing has a thread of its own."""
    return ThreadPoolExecutor(1)


def measure(job: Job, with_errors: bool) -> Json:
    def work() -> Json:
        module = importlib.import_module(module_of(job))
        if (timed := module.measure(job)) is None:
            return {}
        if job.case.draws and (disagreement := job.files.disagreement(timed.result)):
            return {"disagreement": disagreement}
        return {"seconds": timed.seconds} | ({"errors": module.errors(job)} if with_errors else {})

    return timing_thread().submit(work).result()


class Peers:
    def __init__(self) -> None:
        # Freezing makes a model's weights constants, as they are for us.
        os.environ["TORCHINDUCTOR_FREEZING"] = "1"
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # The processes already fill the cores.
        self.processes: dict[str, ProcessPoolExecutor] = {}

    def close(self) -> None:
        with ThreadPoolExecutor() as threads:
            threads.map(lambda each: each.shutdown(cancel_futures=True), self.processes.values())

    def warm(self, job: Job) -> Future[None]:
        return self.submit(warm, job)

    def measure(self, job: Job, with_errors: bool) -> Json:
        """Has "seconds", a "disagreement" or a "failure", unless the peer does not apply."""
        try:
            result: Json = self.submit(measure, job, with_errors).result()
        except Exception as error:  # A missing or broken peer must not cost the other results.
            if isinstance(error, BrokenProcessPool):
                del self.processes[self.home_of(job)]
            return {"failure": f"{type(error).__name__}: {error}"[:500]}
        return result

    @staticmethod
    def home_of(job: Job) -> str:
        if job.peer != "torch.compile":
            return module_of(job)
        if job.case.model:
            return job.case.name
        return f"layers {zlib.crc32(job.case.name.encode()) % COMPILERS_OF_LAYERS}"

    def submit(self, function: Callable[..., Any], job: Job, *more: object) -> Future[Any]:
        if (home := self.home_of(job)) not in self.processes:
            self.processes[home] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        return self.processes[home].submit(function, job, *more)
