"""Writes the tables and the chart again from a results.json, beside it."""

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import geometric_mean

from cases import Json
from chart import chart
from scores import Limits, Score, describe_target, error_ratio, scores
from suites import COPY


def save(results: Json, folder: Path) -> None:
    """Replaces the file whole, so that a run may be killed at any moment."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.tmp").write_text(json.dumps(results))
    (folder / "results.tmp").replace(folder / "results.json")


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (header, *rows)]
    return "".join([lines[0], f"|{'---|' * len(header)}\n", *lines[1:]])


def case_row(limits: Limits, case: Json) -> list[str]:
    name = case["name"] + (" (fresh)" if case["fresh"] else "")
    if "error" in case:
        return [name, "", "", "", f"FAILED: {' '.join(case['error'].split())}"]
    seconds, share, ratios = case["seconds"], limits.share(case), limits.ratios(case)
    rate = f"{case['bytes'] / seconds / 1e9:,.0f} GB/s" if case["op"] != "model" else ""
    if case["flops"] > 8 * case["bytes"]:
        rate = f"{case['flops'] / seconds / 1e9:,.0f} Gop/s"
    remarks = [f"{ratio:.2f}x {peer}" for peer, ratio in ratios.items() if peer != COPY]
    if "errors" in case:
        remarks.append(f"error {error_ratio(case):.2f}x theirs")
    if "device_seconds" in case:
        remarks.append(f"{case['device_seconds'] * 1e6:,.0f} µs on the device")
    remarks += [
        f"no {peer} ({' '.join(why.split())})" for peer, why in case["peer_failures"].items()
    ]
    return [
        name,
        f"{seconds * 1e6:,.1f}",
        rate,
        f"{share:.0%}" if share else "",
        ", ".join(remarks),
    ]


def progress(results: Json, case: Json) -> str:
    """Its share is of the limits that the run has found so far."""
    name, microseconds, rate, share, remarks = case_row(Limits(results), case)
    lines = [f"{name:64} {microseconds:>10} µs {rate:>16} {share:>5}  {remarks}"]
    for launch in case.get("launches", []):
        what = "{kernel} ({detail}): {nodes:.80}".format(**launch)
        lines.append(f"{launch['seconds'] * 1e6:12,.1f} µs  {what}")
    return "\n".join(lines)


def score_row(score: Score) -> list[str]:
    row = [score.title, describe_target(score.target)]
    if not score.ratios:
        return [*row, "0", "", "", "", "not measured"]
    worst = score.ratios[score.worst]
    faults = {
        "mean": score.mean < score.goal,
        "a case below half": worst < score.goal / 2,
        "cases missing": not score.complete,
    }
    return [
        *row,
        str(len(score.ratios)),
        f"**{score.mean:.2f}**",
        f"{geometric_mean(score.fresh):.2f}" if score.fresh else "",
        f"{worst:.2f}, {score.worst}",
        "yes" if score.met else f"no: {', '.join(name for name in faults if faults[name])}",
    ]


def error_rows(results: Json) -> Iterator[list[str]]:
    for each in results["classes"]:
        cases = [case for case in each["cases"] if "errors" in case]
        if not cases:
            continue
        worst, limit = max(cases, key=error_ratio), each["error_limit"]
        fresh = [error_ratio(case) for case in cases if case["fresh"]]
        yield [
            each["title"],
            f"error at most {limit:g}x theirs",
            str(len(cases)),
            f"**{geometric_mean(map(error_ratio, cases)):.2f}**",
            f"{geometric_mean(fresh):.2f}" if fresh else "",
            f"{error_ratio(worst):.2f}, {worst['name']}",
            "yes" if error_ratio(worst) <= limit and len(cases) == each["size"] else "no",
        ]


def summary(results: Json) -> str:
    limits = Limits(results)
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    rates = "".join(f", {rate / 1e9:,.0f} Gop/s in {name}" for name, rate in limits.rates.items())
    header = ["Class", "Target", "Cases", "Geometric mean", "Of fresh shapes", "Worst case", "Met"]
    return (
        f"{results['device']}, {results['driver']}, {results['cores']} cores; {versions}; "
        f"seed {results['seed']}.\n"
        f"The best rates were {limits.bandwidth / 1e9:,.0f} GB/s for a copy{rates}.\n\n"
        + table(header, [*map(score_row, scores(results)), *error_rows(results)])
    )


def details(results: Json) -> str:
    limits, header = Limits(results), ["Case", "µs", "Rate", "Of the limit", "Speed against peers"]
    return "\n".join(
        f"## {each['title']}\n\n{table(header, (case_row(limits, c) for c in each['cases']))}"
        for each in results["classes"]
    )


def publish(results: Json, folder: Path) -> str:
    """Gives the summary too."""
    (folder / "summary.md").write_text(summary(results))
    (folder / "cases.md").write_text(details(results))
    (folder / "chart.svg").write_text(chart(results["device"], list(scores(results))))
    return summary(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    file = parser.parse_args().results
    print(publish(json.loads(file.read_text()), file.parent))
