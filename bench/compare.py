"""Times Fuseline and its peers on the default device in one run, class by class."""

import argparse
import contextlib
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import peers
import report
from cases import Case, Json, gemm
from job import CORES, Job
from ours import Fuseline
from shapes import ROOT
from suites import LIMITS, TWIN, Suite, cpu_suites, gpu_suites


def in_groups(cases: list[Case], size: int) -> Iterator[list[Case]]:
    return (cases[i : i + size] for i in range(0, len(cases), size))


def with_twins(cases: list[Case]) -> list[Case]:
    return list({each.name: each for case in cases for each in (case, case.twin or case)}.values())


class Run:
    """Checks and compiles in parallel, and only then times, with nothing else on the device."""

    def __init__(self, fuseline: Fuseline, device: Json, pool: peers.Peers, profile: bool):
        self.fuseline, self.device, self.peers, self.profile = fuseline, device, pool, profile
        self.errors: dict[tuple[str, str], str] = {}  # By main loop and case.

    def jobs(self, suite: Suite, case: Case) -> list[Job]:
        folders = self.fuseline.bin_dir, self.fuseline.scratch, self.fuseline.models
        device = self.device["device"], self.device["gpu"]
        return [Job(peer, case, *device, *folders) for peer in suite.peers]

    def warm_peers(self, suites: list[Suite]) -> list[Future[None]]:
        jobs = [job for suite in suites for case in suite.cases for job in self.jobs(suite, case)]
        return [self.peers.warm(job) for job in jobs]

    def check_all(self, suites: list[Suite]) -> None:
        # A model is exported once, and first, since that takes longest. Neighbours in a class
        # often have the same kernels, so they share a process.
        models: dict[tuple[str, str], list[Case]] = {}
        for case in (case for suite in suites for case in suite.cases if case.model):
            models.setdefault((case.model, case.dtype), []).append(case)
        tasks = [(cases, "") for cases in models.values()]
        for suite in suites:
            chains = with_twins([case for case in suite.cases if not case.model])
            tasks += [(group, suite.main_loop) for group in in_groups(chains, 5)]
        with ThreadPoolExecutor(CORES) as threads:
            list(threads.map(lambda task: self.check(*task), tasks))

    def check(self, cases: list[Case], main_loop: str) -> None:
        try:
            errors = self.fuseline.check(cases, main_loop)
        except RuntimeError as error:
            errors = [str(error)] * len(cases)
        for case, message in zip(cases, errors, strict=True):
            if message:
                self.errors[main_loop, case.name] = message

    def time(self, suite: Suite) -> Iterator[Json]:
        """Peers follow each group of ours at once, under the same conditions."""
        for group in in_groups(suite.cases, 2 * CORES):
            cases = with_twins(group)
            errors = {case.name: self.errors.get((suite.main_loop, case.name)) for case in cases}
            passed = [case for case in cases if not errors[case.name]]
            timed = self.fuseline.time(passed, suite.main_loop, self.profile)
            results: dict[str, Json] = {name: {"error": error} for name, error in errors.items()}
            results |= {case.name: result for case, result in zip(passed, timed, strict=True)}
            yield from (self.compare(suite, case, results) for case in group)

    def compare(self, suite: Suite, case: Case, results: dict[str, Json]) -> Json:
        ours = results[case.name]
        record: Json = {"name": case.name, "op": case.op, "dtype": case.dtype, "fresh": case.fresh}
        record |= {"flops": case.flops, "bytes": case.moved, "peers": {}, "peer_failures": {}}
        if "error" in ours:
            return record | {"error": ours["error"]}
        record |= {key: ours[key] for key in ("seconds", "kernels", "launches") if key in ours}
        if suite.served:
            record |= {
                "device_seconds": ours["seconds"],
                "seconds": self.fuseline.time_served(case),
            }
        if case.twin and "error" in results[case.twin.name]:
            record["peer_failures"][TWIN] = results[case.twin.name]["error"]
        elif case.twin:
            record["peers"][TWIN] = results[case.twin.name]["seconds"]
        for job in self.jobs(suite, case):
            with_errors = suite.error_limit > 0 and job.peer in suite.targets[0]
            theirs = self.peers.measure(replace(job, copies=int(ours["copies"])), with_errors)
            if "disagreement" in theirs:
                record["error"] = f"{job.peer}: {theirs['disagreement']}"
            if "failure" in theirs:
                record["peer_failures"][job.peer] = theirs["failure"]
            if "seconds" in theirs:
                record["peers"][job.peer] = theirs["seconds"]
            if "errors" in theirs:
                record["errors"] = theirs["errors"]
        if case.op in ("model", "layer_norm") and not record["peers"]:
            record.setdefault("error", "no peer could check the result")
        return record


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("classes", nargs="*", metavar="CLASS", help="all by default")
    add("--only", default="", metavar="REGEX", help="the cases to run, by name")
    add("--seed", type=int, default=0, help="of the fresh shapes")
    add("--list", action="store_true", help="name the classes and their cases, and stop")
    add("--skip", action="append", default=[], metavar="PEER", help="repeatable")
    add("--profile", action="store_true", help="also show each launch's time on the device")
    add("--main-loop", metavar="NAME", help="instead of each class's own")
    add("--bin-dir", type=Path, default=ROOT / "build" / "bin", metavar="DIR")
    add("--models", type=Path, metavar="DIR", help="keeps exported models, and may have some")
    add("--out", type=Path, default=ROOT / "build" / "results", metavar="DIR")
    return parser.parse_args()


def select(suites: list[Suite], args: argparse.Namespace) -> list[Suite]:
    names = [suite.name for suite in suites]
    if unknown := set(args.classes) - set(names):
        sys.exit(f"{', '.join(sorted(unknown))}: this device's classes are {', '.join(names)}")
    chosen = []
    for suite in (replace(each, skipped=tuple(args.skip)) for each in suites):
        if suite.name == LIMITS:  # Shares of the hardware's limit always need it.
            chosen.append(suite)
        elif suite.name in (args.classes or names):
            cases = [case for case in suite.cases if re.search(args.only, case.name)]
            if args.main_loop:
                title = f"{suite.title}, but on the {args.main_loop} loop"
                suite = replace(suite, title=title, main_loop=args.main_loop)
            chosen.append(replace(suite, cases=cases))
    return [suite for suite in chosen if suite.cases]


def main() -> int:
    args, start = parse_arguments(), time.monotonic()
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(peers.Peers()) as pool:
        models = (args.models or Path(scratch)).resolve()
        models.mkdir(parents=True, exist_ok=True)
        fuseline = Fuseline(args.bin_dir.resolve(), Path(scratch), models)
        (device,) = fuseline.run([gemm("F32", 8, 8, 8).request()], "", "--no-time")
        if "error" in device:
            sys.exit(device["error"])
        everything = (gpu_suites if device["gpu"] else cpu_suites)(args.seed)
        sizes = {suite.name: len(suite.cases) for suite in everything}
        suites = select(everything, args)
        if args.list:
            print("\n".join(f"{suite.name}: {c.name}" for suite in suites for c in suite.cases))
            return 0

        def announce(heading: str) -> None:
            print(f"\n{heading} (at {time.monotonic() - start:.0f} s)", flush=True)

        results: Json = {key: device[key] for key in ("device", "driver")}
        results |= {"cores": CORES, "versions": peers.versions(), "seed": args.seed, "classes": []}
        results["command"] = shlex.join(sys.argv)
        announce(f"Compiling and checking on {device['device']}")
        run = Run(fuseline, device, pool, args.profile)
        warming = run.warm_peers(suites)
        run.check_all(suites)
        announce("Waiting for the peers to compile")
        wait(warming)  # One that failed will fail again, and say why.
        for suite in suites:
            announce(f"{suite.name}: {suite.title}")
            entry: Json = {"name": suite.name, "title": suite.title, "size": sizes[suite.name]}
            entry |= {"targets": suite.targets, "error_limit": suite.error_limit, "cases": []}
            results["classes"].append(entry)
            for record in run.time(suite):
                entry["cases"].append(record)
                report.save(results, args.out)
                print(report.progress(results, record), flush=True)
        announce(f"Results are in {args.out}")
        print(f"\n{report.publish(results, args.out)}", flush=True)
    return int(any("error" in case for each in results["classes"] for case in each["cases"]))


if __name__ == "__main__":
    sys.exit(main())
