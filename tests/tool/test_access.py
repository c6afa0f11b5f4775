"""TLS, client certificates and tokens, through the tool and through Triton's client."""

import json
import re
import shutil

import grpc
import pytest
import tritonclient.grpc as triton
from harness import ROOT, Server, Tool, refuses_to_start, sample, wait_until
from serving import adds_one, plus, refused, serve, write
from tritonclient.grpc import service_pb2, service_pb2_grpc

USER, ADMIN = "user-0123456789abcdef", "admin-0123456789abcdef"
PLUS = {"plus.json": plus(1)}
X = sample(1, 3)


def bearer(token):
    return {"headers": {"authorization": f"Bearer {token}"}}


def identity(folder, name):
    return ["--tls-cert", folder / f"{name}.pem", "--tls-key", folder / f"{name}.key"]


def test_tls_serves_only_clients_that_trust_it(bin_dir, tmp_path, pki):
    with serve(bin_dir, tmp_path, PLUS, *identity(pki, "ca-server")) as serving:
        tool, trust = Tool(bin_dir, serving.server.address, tmp_path), ["--tls-ca", pki / "ca.pem"]
        adds_one(tool, *trust)
        adds_one(tool, *trust, "--tls-server-name=fuseline.test")
        assert "without TLS?" in tool.refuses("models")
        for flags in (["--tls"], ["--tls-ca", pki / "other.pem"], [*trust, "--tls-server-name=x"]):
            assert "with TLS and these certificates?" in tool.refuses(*flags, "models")
        assert serving.server.probe("/readyz") == (200, "ok\n")


@pytest.mark.parametrize("protocol", ["fuseline", "open-inference"])
def test_mutual_tls_and_a_token_together_under_load(bin_dir, tmp_path, pki, protocol):
    write(tmp_path, {"tokens": USER})
    guards = ["--tls-client-ca", pki / "ca.pem", "--tokens", tmp_path / "tokens"]
    with serve(bin_dir, tmp_path, PLUS, *identity(pki, "ca-server"), *guards) as serving:
        tool = Tool(bin_dir, serving.server.address, tmp_path)
        flags = ["--tls-ca", pki / "ca.pem", "--token-file=tokens"]
        load = [f"--protocol={protocol}", "--check", "--duration=0.3", "--warm-up=0", "--json=-"]
        report = tool.prints(*flags, *identity(pki, "ca-client"), "bench", "plus", *load)
        (run,) = json.loads(report)["runs"]
        assert run["answered"] > 0 == run["failed"]
        assert USER not in report
        for stranger in ([], identity(pki, "other-client")):
            assert "UNAVAILABLE" in tool.refuses(*flags, *stranger, "models")


def test_certificates_are_renewed_without_a_restart(bin_dir, tmp_path, pki):
    def install(ca):
        for source, name in ((f"{ca}-server.pem", "s.pem"), (f"{ca}-server.key", "s.key")):
            shutil.copy(pki / source, tmp_path / name)
        shutil.copy(pki / f"{ca}.pem", tmp_path / "clients.pem")

    def admits(ca):
        process = tool.start(
            "--tls-ca", pki / f"{ca}.pem", *identity(pki, f"{ca}-client"), "models"
        )
        process.communicate()
        return process.returncode == 0

    install("ca")
    flags = [*identity(tmp_path, "s"), "--tls-client-ca", tmp_path / "clients.pem"]
    with Server(bin_dir, *flags) as server:
        tool = Tool(bin_dir, server.address, tmp_path)
        assert admits("ca")
        (tmp_path / "s.key").write_text("half written")
        wait_until(lambda: not admits("ca"))
        install("other")
        wait_until(lambda: admits("other"))
        assert not admits("ca")


@pytest.fixture
def guarded(bin_dir, tmp_path):
    write(tmp_path, {"tokens": f"\ufeff# Rotated monthly\r\n{USER}\r\n\r\n  {ADMIN}\tadmin \r\n"})
    flags = ["--tokens", tmp_path / "tokens", "--log-requests=all"]
    with serve(bin_dir, tmp_path, PLUS, *flags) as serving:
        yield serving
    assert "0123456789" not in serving.log()


def test_every_method_but_the_probes_needs_a_token(guarded):
    with grpc.insecure_channel(guarded.server.address) as channel:
        for service, file in (
            ("inference.GRPCInferenceService", "inference/inference.proto"),
            ("fuseline.v1.Fuseline", "fuseline/v1/service.proto"),
        ):
            names = re.findall(r"rpc (\w+)", (ROOT / "proto" / file).read_text())
            for name in set(names) - {"ServerLive", "ServerReady"}:
                for header in ([], [("authorization", f"Bearer {USER[:-1]}")]):
                    with pytest.raises(grpc.RpcError) as error:
                        channel.unary_unary(f"/{service}/{name}")(b"", metadata=header)
                    assert error.value.code() == grpc.StatusCode.UNAUTHENTICATED, name
    assert guarded.client.is_server_live()
    assert guarded.client.is_server_ready()
    assert guarded.grpc_health()


def test_only_an_admin_loads_and_unloads(guarded):
    assert guarded.added_by("plus", **bearer(USER)) == 1
    for change in (guarded.client.unload_model, guarded.client.load_model):
        with refused("PERMISSION_DENIED", "marked `admin`"):
            change("plus", **bearer(USER))
        change("plus", **bearer(ADMIN))
    assert guarded.added_by("plus", **bearer(ADMIN)) == 1


def test_the_tool_takes_a_token_from_a_file_or_the_environment(bin_dir, guarded, monkeypatch):
    tool = Tool(bin_dir, guarded.server.address, guarded.folder.parent)
    assert "UNAUTHENTICATED: the call needs" in tool.refuses("run", "relu", X, "-o", "y.npy")
    write(tool.folder, {"mine": f"\ufeff{USER}\r\n", "two": f"{USER}\n{ADMIN}\n"})
    adds_one(tool, "--token-file=mine")
    assert "does not know this token" in tool.refuses("--token-file=two", "models")
    monkeypatch.setenv("FUSELINE_TOKEN", USER)
    adds_one(tool)


def test_a_revoked_token_stops_working_even_on_an_open_stream(guarded):
    def requests():
        while True:
            yield service_pb2.ModelInferRequest(model_name="absent")

    with grpc.insecure_channel(guarded.server.address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        answers = stub.ModelStreamInfer(requests(), metadata=bearer(USER)["headers"].items())
        next(answers)
        write(guarded.folder.parent, {"tokens": f"{ADMIN}\n"})
        with pytest.raises(grpc.RpcError) as error:
            for _ in answers:
                pass
    assert error.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_a_file_that_is_spoiled_later_leaves_the_tokens_as_they_were(guarded):
    write(guarded.folder.parent, {"draft": f"{USER} root"})
    (guarded.folder.parent / "draft").rename(guarded.folder.parent / "tokens")
    wait_until(lambda: guarded.added_by("plus", **bearer(ADMIN)) and "line 1" in guarded.log())
    assert guarded.added_by("plus", **bearer(ADMIN)) == 1


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "127.0.0.1:0,0.0.0.0:0"])
def test_it_does_not_listen_beyond_loopback_unguarded(bin_dir, tmp_path, pki, address):
    for flags in ([], identity(pki, "ca-server")):
        said = refuses_to_start(bin_dir, tmp_path, "--listen", address, *flags)
        assert "or else --allow-unauthenticated" in said


def test_an_open_server_lets_nobody_unload(bin_dir, tmp_path):
    flags = ["--listen=0.0.0.0:0", "--allow-unauthenticated"]
    with serve(bin_dir, tmp_path, PLUS, *flags) as serving:
        address = serving.server.address.replace("0.0.0.0", "127.0.0.1")
        with triton.InferenceServerClient(address) as client:
            assert client.is_model_ready("plus")
            with refused("PERMISSION_DENIED", "--tokens"):
                client.unload_model("plus")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tls-cert ca-server.pem", "requires --tls-key"),
        ("--tls-client-ca ca.pem", "requires --tls-cert"),
        ("--tls-cert absent --tls-key ca.key", "absent: No such file"),
        ("--tls-cert ca.key --tls-key ca.key", "ca.key: it must hold the server's certificate"),
        ("--tls-cert ca.pem --tls-key other.key", "other.key: it must hold that certificate's key"),
        ("--tls-cert ca.pem --tls-key ca.key --tls-client-ca ca.key", "that sign the clients'"),
        ("--tokens absent", "absent: No such file"),
        ("--tokens ca.key", "ca.key: line 1 must be a token"),
    ],
)
def test_an_unfit_file_stops_the_start(bin_dir, pki, flags, message):
    said = refuses_to_start(bin_dir, pki, *flags.split())
    assert message in said
    assert "PRIVATE" not in said


def test_an_empty_variable_does_not_turn_a_guard_off(bin_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("FUSELINE_TOKENS", "")
    assert "--tokens: it is empty" in refuses_to_start(bin_dir, tmp_path)
