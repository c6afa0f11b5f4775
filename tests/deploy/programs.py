"""The programs that read deploy/, and what they make of it."""

import contextlib
import http.client
import json
import subprocess
import tempfile
import time

from harness import PATIENCE_SECONDS, ROOT

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm" / "fuseline"
IMAGE = {"image": {"repository": "example.test/fuseline"}}
GUARDS = {"tokens": {"secret": "tokens"}, "tls": {"secret": "tls", "clientCaSecret": "clients"}}
MODELS = {"models": {"volume": {"persistentVolumeClaim": {"claimName": "models"}}}}
CPU = {"gpu": {"count": 0}}
OPEN = {"allowUnauthenticated": True}
SCALED = {"monitoring": {"enabled": True, "dashboard": True}, "autoscaling": {"enabled": True}}


class ProgramError(Exception):
    """With all that the program said."""


def run(*command, stdin="", **options):
    ended = subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=PATIENCE_SECONDS, **options
    )
    if ended.returncode != 0:
        raise ProgramError(ended.stdout + ended.stderr)
    return ended.stdout


@contextlib.contextmanager
def background(log, *command):
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            yield process
        finally:
            process.kill()


def get(port, path):
    """The status and the text of a page, or None twice if nothing listens."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        try:
            connection.request("GET", path)
            page = connection.getresponse()
            return page.status, page.read().decode()
        except ConnectionError:
            time.sleep(0.05)  # Its callers poll.
            return None, None


def documents(yaml):
    lines = run("yq", "--output-format=json", "--indent=0", stdin=yaml).splitlines()
    return [document for document in map(json.loads, lines) if document]


def read(path):
    (document,) = documents(path.read_text())
    return document


def helm(*arguments, values):
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(IMAGE | values, file)
        file.flush()
        return run("helm", *arguments, "--values", file.name)


def render(values, release="fuseline", namespace="serving"):
    """The chart's objects by kind, where the headless Service's is `Headless`."""
    text = helm("template", release, CHART, "--namespace", namespace, values=values)
    return {
        "Headless" if "clusterIP" in document.get("spec", {}) else document["kind"]: document
        for document in documents(text)
    }


def chart_pod(values):
    return render(values)["Deployment"]["spec"]["template"]["spec"]


def kserve_pod(**overrides):
    """The runtime with the example's predictor on top, as KServe's controller merges them."""
    runtime = read(DEPLOY / "kserve" / "runtime.yaml")["spec"]
    predictor = read(DEPLOY / "kserve" / "inference-service.yaml")["spec"]["predictor"]
    model = predictor["model"] | overrides
    (container,) = runtime["containers"]
    container["env"] += model["env"]
    storage = {"name": "storage", "mountPath": "/mnt/models", "readOnly": True}
    container["volumeMounts"] += [*model["volumeMounts"], storage]
    claim = {"claimName": model["storageUri"].removeprefix("pvc://").rstrip("/")}
    volumes = [*predictor["volumes"], {"name": "storage", "persistentVolumeClaim": claim}]
    return {"containers": [container], "volumes": runtime["volumes"] + volumes}


def compose(*overrides):
    files = [f"--file={DEPLOY / 'compose' / name}" for name in ("compose.yaml", *overrides)]
    return json.loads(run("docker-compose", *files, "config", "--format=json"))["services"]
