"""Settings, the log, errors at the start, and the age of connections."""

import json
import re
import subprocess

import grpc
import pytest
from harness import ROOT, Server, Tool, refuses_to_start, sample
from serving import plus, serve, write
from tritonclient.grpc import service_pb2, service_pb2_grpc

HOSTILE = 'x"\n{"level":"ERROR"}\x1b[2J\\é'


def rank_limit(bin_dir, folder, *flags):
    with Server(bin_dir, *flags) as server:
        said = Tool(bin_dir, server.address, folder).refuses("validate", "relu", "f32:1x1x1x1x1")
    return int(re.search(r"the limit is (\d)", said)[1])


def test_a_flag_beats_the_environment_which_beats_the_file(bin_dir, tmp_path, monkeypatch):
    write(tmp_path, {"server.toml": "\ufeff# Small tensors only.\r\nmax-rank = 1\r\n"})
    assert rank_limit(bin_dir, tmp_path, "--config", tmp_path / "server.toml") == 1
    monkeypatch.setenv("FUSELINE_CONFIG", str(tmp_path / "server.toml"))
    assert rank_limit(bin_dir, tmp_path) == 1
    monkeypatch.setenv("FUSELINE_MAX_RANK", "2")
    assert rank_limit(bin_dir, tmp_path) == 2
    assert rank_limit(bin_dir, tmp_path, "--max-rank=3") == 3


@pytest.mark.parametrize(("value", "on"), [("true", True), ("1", True), ("0", False), ("", False)])
def test_a_switch_works_from_the_environment(bin_dir, tmp_path, monkeypatch, value, on):
    monkeypatch.setenv("FUSELINE_SHARED_MEMORY", value)
    with serve(bin_dir, tmp_path, {}) as serving:
        assert ("system_shared_memory" in serving.client.get_server_metadata().extensions) == on


def test_the_docs_name_every_flag(bin_dir):
    usage = subprocess.check_output([bin_dir / "fuseline-server", "--help"], text=True)
    docs = "".join((ROOT / "docs" / page).read_text() for page in ("server.md", "operations.md"))
    flags = set(re.findall(r"--[a-z-]+", usage)) - {"--help", "--version"}
    assert {flag for flag in flags if f"`{flag}`" not in docs} == set()


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        (
            "FUSELINE_MAX_BATCH",
            "many",
            "--max-batch: expected a whole number from 1 to 4096, but got",
        ),
        ("FUSELINE_MAX_QUEUED_BYTES", "4 parsecs", "--max-queued-bytes"),
        ("FUSELINE_DEVICE_TIMEOUT", "nan", "--device-timeout"),
        ("FUSELINE_CONFIG", "absent.toml", "absent.toml"),
        ("FUSELINE_CONFIG", "typo.toml", "max-bacth"),
        ("FUSELINE_MODELS", "typo.toml", "cannot read the model folder typo.toml"),
        ("OCL_ICD_VENDORS", ".", "no OpenCL device: install"),
    ],
)
def test_a_bad_setting_is_named(bin_dir, tmp_path, monkeypatch, variable, value, message):
    write(tmp_path, {"typo.toml": "max-bacth = 1"})
    monkeypatch.setenv(variable, value)
    assert message in refuses_to_start(bin_dir, tmp_path)


def test_a_bad_address_is_named_with_its_flag(bin_dir, tmp_path, server):
    for flag, taken in (("--listen", server.address), ("--metrics", server.metrics_address)):
        assert f"choose another with {flag}" in refuses_to_start(bin_dir, tmp_path, flag, taken)
        assert "must be HOST:PORT" in refuses_to_start(bin_dir, tmp_path, flag, "8001")


def fail(serving, metadata=()):
    """The id that a call with a hostile name comes back with."""
    with grpc.insecure_channel(serving.server.address) as channel:
        infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
        with pytest.raises(grpc.RpcError) as error:
            infer(service_pb2.ModelInferRequest(model_name=HOSTILE), metadata=metadata)
    return dict(error.value.trailing_metadata())["x-request-id"]


def test_json_lines_carry_the_id_that_the_caller_sees(bin_dir, tmp_path):
    files = {"plus.json": plus(1), "broken.onnx": b"\xff\n\xff"}
    with serve(bin_dir, tmp_path, files, "--log-format=json", "--log-requests=all") as serving:
        assert fail(serving, [("x-request-id", "trace-7")]) == "trace-7"
        made = fail(serving, [("x-request-id", 'a" b')])
        serving.added_by("plus")
        Tool(bin_dir, serving.server.address, tmp_path).run("relu", sample(3))
    lines = [json.loads(line) for line in serving.log().splitlines()]
    calls = {line["request_id"]: line for line in lines if "request_id" in line}
    assert re.fullmatch("[0-9a-f]{16}", made)
    assert calls["trace-7"]["code"] == calls[made]["code"] == "NOT_FOUND"
    answered = {call["method"] for call in calls.values() if call["code"] == "OK"}
    assert answered >= {"ModelInfer", "Execute"}
    assert [line["message"][:14] for line in lines if line["level"] == "ERROR"] == [
        'model "broken"'
    ]


def test_by_default_failures_are_logged_as_text_but_not_a_flood_of_them(bin_dir, tmp_path):
    with serve(bin_dir, tmp_path, {"plus.json": plus(1)}) as serving:
        made = fail(serving)
        serving.added_by("plus")
        page = serving.server.probe("/metrics")[1]
        with grpc.insecure_channel(serving.server.address) as channel:
            call = channel.unary_unary("/fuseline.v1.Fuseline/Execute")
            for future in [call.future(b"") for _ in range(1000)]:
                future.exception()
    log = serving.log()
    assert f'failed request_id="{made}" method="ModelInfer"' in log
    assert all(re.match(r"\d{4}-\S+Z [A-Z]+ [^\x00-\x1f]*$", line) for line in log.splitlines())
    assert " answered " not in log
    assert log.count(" failed ") < 500
    assert "level" not in page


def test_a_lasting_client_moves_to_new_connections_and_loses_no_call(bin_dir, tmp_path):
    flags = ["--max-connection-age=0.5", "--log-format=json", "--log-requests=all"]
    with serve(bin_dir, tmp_path, {"plus.json": plus(1)}, *flags) as serving:
        tool = Tool(bin_dir, serving.server.address, tmp_path)
        load = ["--connections=1", "--rate=200", "--duration=5", "--warm-up=0", "--json=-"]
        (run,) = json.loads(tool.prints("bench", "plus", *load))["runs"]
    assert run["failed"] == 0
    lines = map(json.loads, serving.log().splitlines())
    assert len({line["peer"] for line in lines if line.get("method") == "Execute"}) > 1
