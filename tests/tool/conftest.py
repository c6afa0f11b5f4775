from pathlib import Path

import pytest
from harness import ROOT, Server, Tool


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
