"""Which OpenCL drivers the server offers its loader."""

from pathlib import Path

import pytest
from harness import Server

NVIDIA = "libnvidia-opencl.so.1"


@pytest.fixture
def offered(bin_dir, tmp_path, monkeypatch):
    """The drivers that a server lists on a host with the given files in its vendors folder."""

    def start(files):
        for folder in ("host", "scratch"):
            (tmp_path / folder).mkdir()
        for name, text in files.items():
            (tmp_path / "host" / name).write_text(text)
        monkeypatch.delenv("OCL_ICD_VENDORS", raising=False)
        monkeypatch.setenv("OPENCL_VENDOR_PATH", str(tmp_path / "host"))
        monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
        with Server(bin_dir):
            listed = {path.read_text().strip() for path in tmp_path.glob("scratch/*/vendors/*")}
        assert list(tmp_path.glob("scratch/*")) == []
        (pocl,) = (driver for driver in listed if Path(driver).name.startswith("libpocl.so"))
        assert Path(pocl).exists()
        return listed - {pocl}

    return start


def test_nvidia_needs_no_file(offered):
    assert offered({}) == {NVIDIA}


def test_the_hosts_drivers_are_added(offered):
    files = {"amd.icd": "libamdocl64.so\r\n", "empty.icd": "", "off.icd.bak": "liboff.so"}
    assert offered(files) == {"libamdocl64.so", NVIDIA}


def test_no_driver_is_listed_twice(offered, tmp_path):
    own = tmp_path / "libnvidia-opencl.so.580"
    own.touch()
    files = {"a.icd": str(own), "b.icd": NVIDIA, "pocl.icd": "libpocl.so.0"}
    assert offered(files) == {str(own)}


def test_a_stale_file_does_not_hide_nvidia(offered, tmp_path):
    assert offered({"nvidia.icd": str(tmp_path / NVIDIA)}) == {NVIDIA}
