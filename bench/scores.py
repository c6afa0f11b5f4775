"""From a run's times to ratios, shares of the hardware's limit, and verdicts on the targets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean

from cases import QUANTIZED, Json
from suites import COPY, TWIN, Target


def arithmetic(case: Json) -> str:
    return "8-bit" if case["dtype"] in QUANTIZED else str(case["dtype"])


def best_seconds(case: Json) -> float:
    return float(min([case["seconds"], *case["peers"].values()]))


class Limits:
    """The best rates that anyone reached in a run."""

    def __init__(self, results: Json):
        cases = [c for each in results["classes"] for c in each["cases"] if "error" not in c]
        copies = [case for case in cases if case["name"].startswith("copy ")]
        self.bandwidth = max((case["bytes"] / best_seconds(case) for case in copies), default=0)
        self.peers_copied = any(c["peers"] for c in copies)
        # Only GEMMs count, since a convolution can be done with fewer products than it is billed.
        self.rates: dict[str, float] = {}
        for case in (case for case in cases if case["op"] == "gemm"):
            peers = [seconds for name, seconds in case["peers"].items() if name != TWIN]
            rate = case["flops"] / min([case["seconds"], *peers])
            self.rates[arithmetic(case)] = max(rate, self.rates.get(arithmetic(case), 0))

    def ratios(self, case: Json) -> dict[str, float]:
        """Our speed over each yardstick's."""
        times = case["peers"] | ({COPY: case["bytes"] / self.bandwidth} if self.bandwidth else {})
        return {name: seconds / case["seconds"] for name, seconds in times.items()}

    def share(self, case: Json) -> float | None:
        """The time that arithmetic or memory alone would take, whichever is longer, over ours."""
        if not self.bandwidth or (case["op"] == "model" and not case["flops"]):
            return None
        rate = self.rates.get(arithmetic(case), math.inf)
        return float(max(case["flops"] / rate, case["bytes"] / self.bandwidth) / case["seconds"])


@dataclass
class Score:
    """A class against one of its targets. Ratios are on the scale of its first yardstick."""

    title: str
    target: Target
    ratios: dict[str, float]  # By case.
    fresh: list[float]
    complete: bool  # Every case ran, and neither it nor the yardstick failed.

    @property
    def goal(self) -> float:
        return next(iter(self.target.values()))

    @property
    def mean(self) -> float:
        return geometric_mean(self.ratios.values())

    @property
    def worst(self) -> str:
        return min(self.ratios, key=self.ratios.__getitem__)

    @property
    def met(self) -> bool:
        return self.complete and self.mean >= self.goal and self.ratios[self.worst] >= self.goal / 2


def scores(results: Json) -> Iterator[Score]:
    limits = Limits(results)
    for each in results["classes"]:
        for target in each["targets"]:
            complete = len(each["cases"]) == each["size"]
            complete &= limits.peers_copied or COPY not in target
            score = Score(each["title"], target, {}, [], complete)
            for case in each["cases"]:
                if "error" in case or target.keys() & case["peer_failures"].keys():
                    score.complete = False
                    continue
                ratios = limits.ratios(case)
                shares = [ratios[name] / goal for name, goal in target.items() if name in ratios]
                if shares:
                    score.ratios[case["name"]] = ratio = max(shares) * score.goal
                    score.fresh += [ratio] if case["fresh"] else []
            yield score


def error_ratio(case: Json) -> float:
    """Our error over the library's, on whichever draw makes that worse."""
    ratios = (ours / theirs for ours, theirs in case["errors"].values())
    return float(max(math.inf if math.isnan(ratio) else ratio for ratio in ratios))


def name_of(yardstick: str) -> str:
    return {"CLBlast": "CLBlast as shipped", COPY: "the fastest copy"}.get(yardstick, yardstick)


def describe_target(target: Target) -> str:
    return ", or ".join(f"{goal:g}x {name_of(name)}" for name, goal in target.items())
