"""The benchmark's checks and verdicts. Its peers and its real sizes are too slow for a test."""

import math
import sys
from dataclasses import replace

import pytest
from harness import ROOT

sys.path.append(str(ROOT / "bench"))
from cases import gemm
from operands import Files
from ours import Fuseline
from scores import Limits, error_ratio, scores
from suites import COPY, cpu_suites, gpu_suites


def timed(name, peers, seconds=1, **fields):
    case = {"name": name, "op": "add", "dtype": "F32", "fresh": False, "flops": 0, "bytes": 0}
    return case | {"seconds": seconds, "peers": peers, "peer_failures": {}} | fields


def run_of(cases, target, size=None):
    """Where the fastest copy is a peer's, at 100 bytes a second."""
    limits = {"targets": [], "cases": [timed("copy 1", {"peer": 1}, seconds=2, bytes=100)]}
    tested = {"title": "", "targets": [target], "cases": cases, "size": size or len(cases)}
    return {"classes": [limits, tested]}


@pytest.mark.parametrize(
    ("ratios", "met"), [((1, 4.1), True), ((1, 3.9), False), ((0.9, 100), False)]
)
def test_a_target_needs_its_mean_and_no_case_below_half(ratios, met):
    (score,) = scores(run_of([timed(str(each), {"peer": each}) for each in ratios], {"peer": 2}))
    assert (score.met, score.worst) == (met, str(ratios[0]))


@pytest.mark.parametrize(
    "rest", [[], [timed("b", {}, error="wrong")], [timed("b", {}, peer_failures={"peer": "gone"})]]
)
def test_a_target_is_not_met_while_a_case_is_missing(rest):
    (score,) = scores(run_of([timed("a", {"peer": 9}), *rest], {"peer": 2}, size=2))
    assert not score.met


def test_a_copy_is_no_yardstick_until_a_peer_has_tried_it():
    run = run_of([timed("a", {}, bytes=100)], {COPY: 0.9})
    assert next(scores(run)).met
    run["classes"][0]["cases"][0]["peers"] = {}
    assert not next(scores(run)).met


def test_an_error_that_is_nan_is_past_any_limit():
    assert error_ratio({"errors": {"normal": [1, 1], "uniform": [math.nan, 1]}}) == math.inf


def test_a_case_counts_by_the_better_of_two_yardsticks():
    cases = [timed("a", {"peer": 3}, bytes=10), timed("b", {"peer": 1}, bytes=100)]
    (score,) = scores(run_of(cases, {"peer": 2, COPY: 0.8}))
    assert score.ratios == pytest.approx({"a": 3, "b": 2.5})


def test_the_limit_is_the_slower_of_arithmetic_and_memory():
    peak = timed("a", {"peer": 0.5}, op="gemm", flops=1000, bytes=10)
    stream = timed("b", {}, flops=1000, bytes=80)
    limits = Limits(run_of([peak, stream], {"peer": 1}))
    assert [limits.share(peak), limits.share(stream)] == pytest.approx([0.5, 0.8])


@pytest.mark.parametrize("suites", [cpu_suites, gpu_suites])
def test_a_seed_changes_the_fresh_shapes_alone(suites):
    def names(seed, fresh):
        return [case.name for suite in suites(seed) for case in suite.cases if case.fresh == fresh]

    assert names(1, fresh=False) == names(2, fresh=False)
    assert names(1, fresh=True) == names(1, fresh=True) != names(2, fresh=True)


def test_results_are_held_to_the_reference_and_to_the_peers(bin_dir, tmp_path):
    case = replace(gemm("F32", 40, 40, 24), draws=("normal",))
    mismatched = replace(gemm("F32", 41, 40, 24), slices={"b": 1, "result": 0})
    fuseline = Fuseline(bin_dir, tmp_path, tmp_path)
    right, wrong = fuseline.check([case, mismatched], main_loop="")
    assert not right
    assert 'output "result"' in wrong

    files = Files(tmp_path, case, "normal")
    product = files.read("a") @ files.read("b")
    assert not files.disagreement(product)
    assert files.disagreement(product * 1.001)

    (result,) = fuseline.time([case], main_loop="", profile=True)
    assert result["seconds"] > 0
    assert result["launches"][-1]["nodes"] == "result"
