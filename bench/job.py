"""What a peer is asked to time, and the clock that times it as fuseline-bench times a plan."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cases import Case
from operands import Array, Arrays, Files, draw

CORES = len(os.sched_getaffinity(0))
ROUNDS = 9


@dataclass
class Timed:
    seconds: float
    result: Array | None  # In the case's layout. Only a case with shared operands needs it.


@dataclass
class Job:
    peer: str
    case: Case
    device: str
    gpu: bool
    bin_dir: Path
    scratch: Path
    models: Path
    copies: int = 1  # Of the inputs and the result, for runs to take in turn.

    @property
    def files(self) -> Files:
        return Files(self.scratch, self.case, self.case.draws[0])

    def operands(self) -> Arrays:
        return self.files.operands() if self.case.draws else draw(self.case)

    def median_seconds(
        self, run: Callable[[int], object], wait: Callable[[], object] = lambda: None
    ) -> float:
        """`run` starts the work on one of the copies, and `wait` waits for all that has started."""
        turn = 0

        def chain(count: int) -> float:
            nonlocal turn
            start = time.perf_counter()
            for _ in range(count):
                run(turn := (turn + 1) % self.copies)
            wait()
            return (time.perf_counter() - start) / count

        chain(self.copies)
        count = int((0.01 if self.gpu else 0.05) / chain(3)) + 1
        return statistics.median(chain(count) for _ in range(ROUNDS))
