import shutil
from pathlib import Path

import pytest
from harness import Tool, issue_certificate


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """Servers here take fixed ports on every address, and tools look for the user's cluster."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if routes:
        pytest.exit("These tests need a network of their own: run `make test-deploy`.", 2)
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
            patch.setenv(name, str(home))
        patch.setenv("KUBECONFIG", str(home / "kubeconfig"))
        patch.setenv("DOCKER_HOST", f"unix://{home}/no-engine")
        for name in ("MODELS", "FUSELINE_TOKEN", "HELM_KUBEAPISERVER"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def tool(tmp_path):
    return Tool(Path(shutil.which("fuseline")).parent, "127.0.0.1:8001", tmp_path)


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    """Two authorities, `old` and `new`, each with a certificate for servers and clients alike."""
    folder = tmp_path_factory.mktemp("pki")
    for name in ("old", "new"):
        issue_certificate(folder, f"{name}-ca")
        signed = ["-CA", f"{name}-ca.pem", "-CAkey", f"{name}-ca.key"]
        issue_certificate(folder, name, *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    return folder
