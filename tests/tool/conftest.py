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
