"""`fuseline bench`. Where a test needs a slow server it makes one sleep; none needs a fast one."""

import contextlib
import csv
import html.parser
import json
import os
import pty
import signal
import subprocess
import threading
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from harness import PATIENCE_SECONDS, Tool, sample
from other_server import other_server
from serving import plus, serve

OPEN_INFERENCE = ("--protocol", "open-inference")


def bench(tool, *arguments, seconds=0.1, status=0):
    """The JSON report."""
    brief = ("--duration", seconds, "--warm-up", 0, "--json", "-")
    report = json.loads(tool.call("bench", *arguments, *brief, status=status)[0])
    assert report["passed"] == (status == 0)
    for run in report["runs"]:
        errors = sum(some["count"] for some in run["errors"].values())
        assert run["requests"] == run["answered"] + errors + run["unsent"]
        assert run["failed"] == errors + run["late"] + run["unsent"]
    return report


def one_run(*arguments, **options):
    [run] = bench(*arguments, **options)["runs"]
    return run


@pytest.fixture(scope="module")
def serving(bin_dir, tmp_path_factory):
    with serve(bin_dir, tmp_path_factory.mktemp("load"), {"plus.json": plus(1)}) as running:
        yield running


@pytest.fixture
def tool(bin_dir, serving, tmp_path):
    return Tool(bin_dir, serving.server.address, tmp_path)


@pytest.fixture
def other(bin_dir, tmp_path):
    """Starts another server, and gives it with a tool that calls it."""
    with contextlib.ExitStack() as stack:

        def start(*arguments, **options):
            echo = stack.enter_context(other_server(*arguments, **options))
            return echo, Tool(bin_dir, echo.address, tmp_path)

        yield start


@pytest.mark.parametrize("flags", [(), ("--unary", "--priority", "high"), OPEN_INFERENCE])
def test_checks_answers_and_reports_the_servers_times(tool, flags):
    x = sample(2, 3)
    run = one_run(tool, "plus", x, "--expect", x + 1, "--concurrency", 4, *flags)
    assert run["answered"] == run["requests"] >= 4
    assert 1 <= run["mean_batch_size"] <= 4
    assert 0 < run["device_ms"]["mean"] < run["latency_ms"]["max"]
    assert 0 < run["latency_ms"]["p50"] <= run["latency_ms"]["p99"] <= run["latency_ms"]["max"]


def test_a_wrong_first_answer_is_described(tool):
    x = np.float32([[0, 1, 99]])
    off = x + np.float32([1, 1.5, 1])
    assert "has 2 at element 1" in tool.refuses("bench", "plus", x, "--expect", off)
    assert "within 0.4 of 2.5" in tool.refuses(
        "bench", "plus", x, "--expect", off, "--tolerance=.004"
    )
    bench(tool, "plus", x, "--expect", off, "--tolerance=.006")
    assert "shape [1,3] instead of [3]" in tool.refuses("bench", "plus", x, "--expect", off[0])
    assert "1 outputs instead of 2" in tool.refuses("bench", "plus", x, *["--expect", off] * 2)


def test_nan_matches_only_nan(tool):
    x = np.float32([[np.nan, np.inf, 1]])
    bench(tool, "plus", x, "--expect", (x + 1).astype(np.float16))
    assert "element 0" in tool.refuses("bench", "plus", x, "--expect", np.float32([[0, np.inf, 2]]))


@pytest.mark.parametrize("senders", [1, 3])
def test_a_fixed_rate_sends_exactly_its_schedule(other, senders):
    echo, tool = other()
    flags = ("--rate", 200, "--arrivals", "fixed", "--senders", senders)
    run = one_run(tool, "m", *OPEN_INFERENCE, *flags, seconds=0.2475)
    assert run["answered"] == 50
    assert len(echo.requests) == 1 + 50
    assert run["seconds"] >= 0.2475


def test_poisson_arrivals_have_the_rate_on_average(tool):
    run = one_run(tool, "plus", "--rate", 2000, "--senders", 2, "--max-errors", 100, seconds=0.2)
    assert run["loop"] == "poisson"
    assert abs(run["requests"] - 400) < 4 * 400**0.5


def test_a_stall_is_charged_to_every_request_that_fell_due_in_it(other):
    _, tool = other(lambda number, _: time.sleep(0.4 * (number == 2)), threads=1)
    run = one_run(tool, "m", *OPEN_INFERENCE, "--rate", 100, "--arrivals", "fixed", seconds=0.195)
    assert run["answered"] == 20
    assert run["latency_ms"]["p50"] > 200


def test_a_stall_of_the_tool_itself_counts_as_latency(other):
    started = threading.Event()
    _, tool = other(lambda number, _: started.set() if number == 2 else None)
    flags = ("--rate=100", "--arrivals=fixed", "--warm-up=0", "--duration=.595", "--json=-")
    process = tool.start("bench", "m", *OPEN_INFERENCE, *flags, "--timeout=.15")
    assert started.wait(PATIENCE_SECONDS)
    process.send_signal(signal.SIGSTOP)
    time.sleep(0.3)
    process.send_signal(signal.SIGCONT)
    [run] = json.loads(process.communicate(timeout=PATIENCE_SECONDS)[0])["runs"]
    assert run["requests"] == 60
    assert run["latency_ms"]["max"] >= run["send_delay_ms"]["max"] > 250
    assert run["late"] > 0
    assert run["goodput"] == pytest.approx((run["answered"] - run["late"]) / run["seconds"])


def test_what_cannot_be_sent_is_counted_and_fails_the_test(other):
    echo, tool = other(lambda number, _: time.sleep(0.4 * (number > 1)))
    flags = ("--rate", 100, "--arrivals", "fixed", "--max-in-flight", 2)
    run = one_run(tool, "m", *OPEN_INFERENCE, *flags, seconds=0.095, status=1)
    assert run["requests"] == 10
    assert run["answered"] == len(echo.requests) - 1
    assert run["unsent"] > 0


def test_the_deadline_spares_the_first_call_and_bounds_goodput(other):
    _, tool = other(lambda *_: time.sleep(0.2))
    run = one_run(tool, "m", *OPEN_INFERENCE, "--timeout", 0.02, "--concurrency", 1, status=1)
    assert list(run["errors"]) == ["DEADLINE_EXCEEDED"]
    assert run["goodput"] == 0
    assert run["latency_ms"]["p99"] is None


def test_a_sweep_runs_each_level(tool):
    report = bench(tool, "plus", "--concurrency", "1:6,8:12:2", seconds=0.02)
    assert [run["concurrency"] for run in report["runs"]] == [1, 2, 4, 6, 8, 10, 12]
    assert report["runs"][report["best"]]["goodput"] == max(r["goodput"] for r in report["runs"])


def test_a_search_brackets_the_highest_rate(other):
    calls = []

    def refuse_the_31st_of_a_run(number, context):
        calls.append(number)
        if len(calls) > 30:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "full")

    echo, tool = other(refuse_the_31st_of_a_run)
    echo.between_runs = calls.clear
    flags = ("--search", "--rate", 200, "--arrivals", "fixed", "--max-p99", 1e5)
    report = bench(tool, "m", *OPEN_INFERENCE, *flags)
    best = report["runs"][report["best"]]
    assert not best["missed"]
    assert best["rate"] <= 300
    assert (
        best["rate"] < min(r["rate"] for r in report["runs"] if r["missed"]) <= best["rate"] * 1.03
    )


def test_a_search_refuses_a_rate_whose_answers_fall_behind(other):
    _, tool = other(lambda number, _: time.sleep(0.3 * (number == 10)))
    flags = ("--search", "--rate", 100, "--arrivals", "fixed", "--max-p99", 1e5)
    run = one_run(tool, "m", *OPEN_INFERENCE, *flags, status=1)
    assert run["missed"] == ["the answers fell behind the rate"]


def test_a_search_that_finds_nothing_fails(tool):
    report = bench(tool, "plus", "--search", "--max-p99", 0.001, seconds=0.02, status=1)
    assert report["best"] is None
    assert report["missed"] == ["no rate was within the limits"]


def test_each_limit_decides_the_exit_status(tool):
    bench(tool, "plus", "--max-p99", 1e6, "--min-throughput", 0.001)
    assert "p99 is" in bench(tool, "plus", "--max-p99", 0.001, status=1)["missed"][0]
    assert "goodput is" in bench(tool, "plus", "--min-throughput", 1e9, status=1)["missed"][0]


@pytest.mark.parametrize(("percent", "status"), [(9.9, 1), (10, 0)])
def test_wrong_answers_count_against_the_limit_on_errors(other, percent, status):
    _, tool = other(lambda number, _: bytes(16) if number == 5 else None)
    flags = ("--check", "--rate", 100, "--arrivals", "fixed", "--max-errors", percent)
    run = one_run(tool, "m", *OPEN_INFERENCE, *flags, seconds=0.095, status=status)
    assert run["errors"]["WRONG_ANSWER"]["count"] == 1


def test_drives_a_server_with_types_that_fuseline_lacks(other):
    inputs = {
        "a": ("FP64", [-1, 2]),
        "b": ("UINT16", [-1]),
        "c": ("BYTES", [1]),
        "d": ("BF16", [2]),
    }
    echo, tool = other(inputs=inputs)
    flags = ("--check", "--batch", 3, "--connections", 3, "--priority", "high")
    run = one_run(tool, "m", *OPEN_INFERENCE, *flags)
    assert run["mean_batch_size"] is None
    assert len(echo.peers) == 3
    request = echo.requests[-1]
    assert request.parameters["priority"].uint64_param == 1
    assert [list(x.shape) for x in request.inputs] == [[3, 2], [3], [1], [2]]
    a, b, c, d = request.raw_input_contents
    assert 0 < np.abs(np.frombuffer(a, np.float64)).max() <= 1
    assert (len(a), len(b), len(d)) == (48, 6, 4)
    assert int.from_bytes(c[:4], "little") == len(c) - 4


@pytest.mark.parametrize("load", [("--concurrency", 3), ("--rate", 300)])
def test_shared_memory_carries_the_tensors_and_is_released(other, tmp_path_factory, load):
    inputs = {"x": ("FP32", [-1, 4]), "y": ("INT8", [-1])}
    echo, tool = other(inputs=inputs, listen=f"unix:{tmp_path_factory.mktemp('s')}/socket")
    x, y = sample(5, 4), sample(7, dtype=np.int8)
    bench(tool, "m", x, y, "--shared-memory", "--expect", x, "--expect", y, *load)
    request = echo.requests[-1]
    assert not request.raw_input_contents
    assert not echo.regions
    assert not Path(
        "/dev/shm", request.inputs[0].parameters["shared_memory_region"].string_param
    ).exists()


def test_an_output_that_was_never_written_to_shared_memory_is_wrong(other):
    _, tool = other(lambda number, _: b"" if number == 4 else None)
    flags = ("--shared-memory", "--check", "--rate", 100, "--arrivals", "fixed")
    assert one_run(tool, "m", *flags, status=1)["errors"]["WRONG_ANSWER"]["count"] == 1


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_names_and_messages_stay_text_in_every_report(other):
    name = '=1+"<script>é</script>,\\'
    message = "<img src=x> & 'so',\n\x1b[2Jon"
    _, tool = other(
        lambda n, context: context.abort(grpc.StatusCode.INTERNAL, message) if n == 3 else None
    )
    flags = ("--concurrency=2,3", "--csv=r.csv", "--html=r.html", "--json=r.json")
    stdout, _ = tool.call(
        "bench", name, *OPEN_INFERENCE, *flags, "--duration=.05", "--warm-up=0", status=1
    )
    printable = message.replace("\n\x1b", "  ")
    assert printable in stdout

    report = json.loads((tool.folder / "r.json").read_text())
    assert report["target"] == name
    assert report["runs"][0]["errors"] == {"INTERNAL": {"count": 1, "first": message}}

    rows = list(csv.DictReader((tool.folder / "r.csv").read_text().splitlines()))
    assert [row["target"] for row in rows] == ["'" + name] * 2
    assert rows[0]["errors"] == f"1 INTERNAL: {printable}"
    assert float(rows[1]["latency_ms_p99"]) == report["runs"][1]["latency_ms"]["p99"]

    page = Page((tool.folder / "r.html").read_text())
    assert name in page.text
    assert printable in page.text
    assert not {"script", "img", "link"} & set(page.tags)
    assert page.tags.count("circle") == 2 * 3


def test_progress_shows_only_on_a_terminal_and_an_interrupt_still_reports(tool):
    assert tool.call("bench", "plus", "--duration=.3", "--warm-up=0", status=0)[1] == ""
    screen, terminal = pty.openpty()
    command = [*tool.prefix, "bench", "plus", "--duration=100", "--warm-up=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, text=True) as process:
        os.close(terminal)
        shown = os.read(screen, 200)
        process.send_signal(signal.SIGINT)
        report = process.communicate(timeout=PATIENCE_SECONDS)[0]
    os.close(screen)
    assert shown.startswith(b"\rconcurrency 16: ")
    assert process.returncode == 1
    assert "throughput:" in report


def test_mistakes_are_found_before_the_test_starts(tool):
    def error(*arguments):
        return tool.refuses("bench", *arguments, "--duration", 1000)

    assert "absent/r.json: cannot write" in error("plus", "--json", "absent/r.json")
    assert "is a folder" in error("plus", "--html", ".")
    assert "two reports" in error("plus", "--json=-", "--csv=-")
    assert "NOT_FOUND" in error("absent", *OPEN_INFERENCE)
    assert 'no input named "y"' in error("plus", "y=f32:1x3", *OPEN_INFERENCE)


@pytest.mark.parametrize(
    "flags",
    [
        "--rate 0",
        "--rate nan",
        "--rate 10 --concurrency 2",
        "--rate 10 --duration 0",
        "--rate 1:1000:1",
        "--concurrency 1.5",
        "--concurrency 8:4",
        "--search",
        "--search --max-p99 5 --rate 1,2",
        "--shared-memory --protocol fuseline",
    ],
)
def test_bad_usage_exits_with_2(tool, flags):
    assert "--help" in tool.refuses("bench", "plus", *flags.split(), status=2)
