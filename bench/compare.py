"""Times Fuseline's plans and its peers on the same device, in one run, as a Markdown table."""

import argparse
import importlib.util
import json
import os
import re
import subprocess
import sys

import peers
from cases import Case, Json, everything, gemm


def time_fuseline(command: list[str], cases: list[Case]) -> list[Json]:
    lines = "".join(json.dumps(case.request()) + "\n" for case in cases)
    done = subprocess.run(command, input=lines, stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def time_peers(case: Case, result: Json) -> dict[str, float]:
    module, timer = ("torch", peers.time_torch) if result["gpu"] else ("numpy", peers.time_numpy)
    return timer(case, int(result["copies"])) if importlib.util.find_spec(module) else {}


def describe(case: Case, seconds: float, others: dict[str, float]) -> list[str]:
    rate = f"{case.moved / seconds / 1e9:,.0f} GB/s"
    if case.flops:
        rate = f"{case.flops / seconds / 1e9:,.0f} Gop/s"
    ratios = (f"{other / seconds:.2f}x {name}" for name, other in others.items())
    return [case.name, f"{seconds * 1e6:,.1f}", rate, ", ".join(ratios)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bench", default="build/bin/fuseline-bench", help="the timing program")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run, by name")
    parser.add_argument("--main-loop", metavar="NAME", help="instead of the device's best")
    parser.add_argument("--kernels", action="store_true", help="also name each case's kernels")
    args = parser.parse_args()
    command = [args.bench, *(["--main-loop", args.main_loop] if args.main_loop else [])]

    (device,) = time_fuseline(command, [gemm("F32", 8, 8, 8)])
    cases = [case for case in everything(device["gpu"]) if re.search(args.only, case.name)]
    header = ["Case", "µs", "Rate", "Speed against peers", *(["Kernels"] if args.kernels else [])]
    print(f"{device['device']}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    failed = False
    # Checks run a core each; peers follow each group at once, under the same conditions.
    step = os.cpu_count() or 1
    for group in (cases[i : i + step] for i in range(0, len(cases), step)):
        for case, result in zip(group, time_fuseline(command, group), strict=True):
            if "error" in result:
                failed = True
                print(f"{case.name}: {result['error']}", file=sys.stderr)
                continue
            row = describe(case, result["seconds"], time_peers(case, result))
            print(f"| {' | '.join([*row, result['kernels']][: len(header)])} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
