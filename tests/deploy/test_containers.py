"""The real server, with what the chart, the KServe runtime and Compose give it."""

import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton
from harness import DIGITS, ROOT, wait_until
from programs import CPU, DEPLOY, GUARDS, MODELS, OPEN, chart_pod, compose, get, kserve_pod, read
from sandbox import Pod, composed
from serving import adds_one, plus, refused, tensors, write

IMAGES, LABELS = np.load(DIGITS / "images.npy"), np.load(DIGITS / "labels.npy")
X = np.zeros((1, 3), np.float32)


@pytest.fixture
def models(tmp_path):
    """A folder with the model `plus`, which takes less compiling than the demo's."""
    write(tmp_path, {"claim/served/plus.json": plus(1)})
    return tmp_path / "claim" / "served"


def test_the_chart_serves_under_all_guards_and_follows_renewed_secrets(tmp_path, models, pki, tool):
    def secrets(name):
        files = {"tls.crt": f"{name}.pem", "tls.key": f"{name}.key", "ca.crt": f"{name}-ca.pem"}
        texts = {key: (pki / file).read_text() for key, file in files.items()}
        return {"tls": texts, "clients": texts, "tokens": {"tokens": name * 8}}

    def identity(name):
        own = ["--tls-cert", pki / f"{name}.pem", "--tls-key", pki / f"{name}.key"]
        return ["--tls-ca", pki / f"{name}-ca.pem", *own]

    def accepted(*flags):
        call = tool.start(*flags, "models")
        call.communicate()
        return call.returncode == 0

    write(tmp_path, {"old": "old" * 8, "new": "new" * 8})
    folder = {"models": MODELS["models"] | {"subPath": "served"}}
    flags = {"flags": {"max-graphs": 1_000_000, "max-batch-time": 0.01, "shared-memory": False}}
    spec = chart_pod(CPU | GUARDS | folder | flags)
    with Pod(tmp_path, spec, secrets("old"), models.parent) as pod:
        pod.await_ready()
        assert pod.passes("startup")
        assert pod.passes("liveness")
        adds_one(tool, *identity("old"), "--token-file=old")
        assert "UNAUTHENTICATED" in tool.refuses(*identity("old"), "models")
        assert not accepted("--tls-ca", pki / "old-ca.pem", "--token-file=old")
        pod.renew(secrets("new"))
        wait_until(lambda: accepted(*identity("new"), "--token-file=new"))
        assert "UNAUTHENTICATED" in tool.refuses(*identity("new"), "--token-file=old", "models")
    assert any(path.is_file() for path in pod.volumes["cache"].rglob("*"))


def test_the_chart_never_falls_back_to_the_cpu(tmp_path):
    with Pod(tmp_path, chart_pod(OPEN)) as pod:
        assert pod.wait() == 1
    assert "no OpenCL gpu device" in pod.log()


def test_the_grace_period_outlasts_the_longest_drain(tmp_path, models, tool):
    spec = chart_pod(CPU | OPEN | MODELS | {"shutdown": {"graceSeconds": 4, "timeoutSeconds": 2}})
    pod = Pod(tmp_path, spec, models=models)
    cues = pod.with_faults()
    with pod, triton.InferenceServerClient("127.0.0.1:8001") as client:
        pod.await_ready()
        assert client.is_server_ready()
        killed_at = time.monotonic() + spec["terminationGracePeriodSeconds"]
        pod.signal(signal.SIGTERM)
        wait_until(lambda: not pod.passes("readiness"))
        assert pod.passes("liveness")
        assert (client.infer("plus", tensors(x=X)).as_numpy("y") == 1).all()
        (cues / "hang").touch()
        with refused("UNAVAILABLE", "shutting down"):
            client.infer("plus", tensors(x=X))
        assert pod.wait(killed_at - time.monotonic()) == 1


def test_the_kserve_runtime_serves_the_protocol_to_callers_with_a_token(tmp_path, models):
    secrets = {"fuseline-tokens": {"tokens": "token" * 4}}
    with Pod(tmp_path, kserve_pod(), secrets, models) as pod:
        pod.await_ready()
        assert pod.passes("liveness")
        (port,) = pod.container["ports"]
        with triton.InferenceServerClient(f"127.0.0.1:{port['containerPort']}") as client:
            bearer = {"authorization": "Bearer " + "token" * 4}
            assert (client.infer("plus", tensors(x=X), headers=bearer).as_numpy("y") == 1).all()
            with refused("UNAUTHENTICATED", "Bearer"):
                client.infer("plus", tensors(x=X))
        notes = read(DEPLOY / "kserve" / "runtime.yaml")["spec"]["annotations"]
        page = int(notes["prometheus.kserve.io/port"]), notes["prometheus.kserve.io/path"]
        assert "fuseline_requests_total" in get(*page)[1]


def test_the_kserve_runtime_does_not_start_unguarded(tmp_path):
    with Pod(tmp_path, kserve_pod(env=[]), {"fuseline-tokens": {}}) as pod:
        assert pod.wait() == 1
    assert "could use the server" in pod.log()


def image_settings(target):
    """The server's variables in a stage of the Dockerfile, and in those that it is built on."""
    text = (ROOT / "Dockerfile").read_text()
    stage = re.search(rf"^FROM (\S+) AS {target}$(.*?)(?=^FROM|\Z)", text, re.M | re.S)
    inherited = image_settings(stage[1]) if stage[1].isalpha() else {}
    return inherited | dict(re.findall(r"\b(FUSELINE_\w+)=(\S+)", stage[2]))


def test_compose_serves_the_demo_and_stops_cleanly(tmp_path, tool):
    service = compose()["fuseline"]
    server = composed(tmp_path, "fuseline-server", service)
    server.environment = image_settings(service["build"]["target"]) | server.environment
    with server:
        server.await_page(8002, "/readyz")
        tool.prints("infer", "digits", IMAGES, "-o", "logits.npy")
        assert (np.load(tmp_path / "logits.npy").argmax(axis=1) == LABELS).mean() > 0.9
        server.signal(signal.SIGTERM)
        assert server.wait() == 0
    assert "listening on 0.0.0.0:8001, metrics on 0.0.0.0:8002" in server.log()


@pytest.mark.parametrize(("overrides", "target"), [([], "cpu"), (["compose.gpu.yaml"], "gpu")])
def test_compose_mounts_what_exists_and_publishes_on_loopback_alone(overrides, target):
    services = compose(*overrides)
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert all(Path(v["source"]).exists() for v in service["volumes"] if v["type"] == "bind")
    server = services["fuseline"]
    assert server["build"] == {"context": str(ROOT), "dockerfile": "Dockerfile", "target": target}
    assert ("deploy" in server) == (target == "gpu")
