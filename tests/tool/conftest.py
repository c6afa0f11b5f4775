from pathlib import Path

import pytest
from harness import ROOT, Server, Tool, issue_certificate


def pytest_addoption(parser):
    parser.addoption("--bin-dir", default=ROOT / "build" / "bin", help="the programs to test")
    parser.addoption("--all-node-tests", action="store_true", help="not just a sample of ONNX's")


@pytest.fixture(scope="session")
def bin_dir(pytestconfig):
    return Path(pytestconfig.getoption("bin_dir")).resolve()


@pytest.fixture(scope="session")
def server(bin_dir):
    with Server(bin_dir) as running:
        yield running


@pytest.fixture(scope="module")
def demo(bin_dir):
    with Server(bin_dir, "--models", ROOT / "demo") as running:
        yield running


@pytest.fixture
def tool(bin_dir, server, tmp_path):
    return Tool(bin_dir, server.address, tmp_path)


@pytest.fixture(scope="session")
def cpu_only(bin_dir, server, tmp_path_factory):
    if "gpu" in Tool(bin_dir, server.address, tmp_path_factory.mktemp("devices")).prints("devices"):
        pytest.skip("the server runs on a GPU")


class Faults:
    """Cues for tests/support/fault_layer.cc."""

    def __init__(self, folder):
        self.folder = folder

    def arm(self, fault, argument=""):
        (self.folder / fault).write_text(str(argument))

    def armed(self, fault):
        return (self.folder / fault).exists()

    def disarm(self, fault):
        (self.folder / fault).unlink()


@pytest.fixture
def faults(bin_dir, tmp_path_factory, monkeypatch):
    """For the servers that the test starts."""
    folder = tmp_path_factory.mktemp("faults")
    monkeypatch.setenv("OPENCL_LAYERS", str(bin_dir / "libfuseline-faults.so"))
    monkeypatch.setenv("FAULTS", str(folder))
    return Faults(folder)


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    """Two authorities, `ca` and `other`, each with a server and a client."""
    folder = tmp_path_factory.mktemp("pki")
    for ca in ("ca", "other"):
        issue_certificate(folder, ca)
        signed = ["-CA", f"{ca}.pem", "-CAkey", f"{ca}.key"]
        issue_certificate(
            folder,
            f"{ca}-server",
            *signed,
            "-addext",
            "subjectAltName=IP:127.0.0.1,DNS:fuseline.test",
        )
        issue_certificate(folder, f"{ca}-client", *signed)
    return folder
