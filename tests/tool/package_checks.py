"""The package, as a new user meets it. `make test-package` builds it and runs these."""

import platform
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from harness import DIGITS, ROOT, Server, Tool, assert_same, sample
from manual import blocks

ENVIRONMENT = (ROOT / ".env").resolve()


@pytest.fixture(scope="module")
def package(bin_dir, tmp_path_factory):
    version = subprocess.check_output([bin_dir / "fuseline-server", "--version"], text=True)
    name = f"fuseline-{version.strip()}-linux-{platform.machine()}"
    folder = tmp_path_factory.mktemp("with a space")
    with tarfile.open(bin_dir.parent / f"{name}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    assert [path.name for path in folder.iterdir()] == [name]
    yield folder / name
    shutil.rmtree(folder)


def bare_server(bin_dir, folder, *flags, **variables):
    """One with a cold cache and no other variables, so without a PATH to find a linker on."""
    server = Server(bin_dir, "--kernel-cache", folder / "cache", *flags)
    server.command[:0] = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]
    return server


def mapped_files(server):
    return set(re.findall(r" (/.*)", Path(f"/proc/{server.process.pid}/maps").read_text()))


def test_it_unpacks_where_the_manual_says(package):
    _, unpack, start = blocks("docs/packaging.md", "sh")[0].splitlines()
    assert Path("build", f"{package.name}.tar.gz").match(unpack.split()[-1])
    assert start == f"{package.name}/bin/fuseline-server --models {DIGITS.parent.name}"


def test_it_serves_a_model_on_its_own_cpu_device(package, tmp_path):
    with bare_server(
        package / "bin", tmp_path, "--devices=cpu", "--models", DIGITS.parent
    ) as server:
        tool = Tool(package / "bin", server.address, tmp_path)
        tool.prefix[:0] = ["env", "-i"]
        tool.prints("infer", "digits", DIGITS / "images.npy", "-o", "logits.npy")
        mapped = mapped_files(server)
    guesses = np.load(tmp_path / "logits.npy").argmax(axis=1)
    assert np.mean(guesses == np.load(DIGITS / "labels.npy")) > 0.9
    assert str(package / "lib" / "libpocl.so.2") in mapped
    assert [file for file in mapped if file.startswith(str(ENVIRONMENT))] == []


def test_it_serves_through_a_link_and_without_a_temporary_folder(package, tmp_path):
    (tmp_path / "fuseline-server").symlink_to(package / "bin" / "fuseline-server")
    a, b = sample(5, 7), sample(7, 3)
    with bare_server(tmp_path, tmp_path / "a space", TMPDIR=tmp_path / "absent") as server:
        assert_same(Tool(package / "bin", server.address, tmp_path).run("gemm", a, b), a @ b)


def test_no_file_names_the_build_environment(package):
    found = subprocess.run(["grep", "-rlF", ENVIRONMENT, package], capture_output=True, text=True)
    assert (found.returncode, found.stdout) == (1, "")


def test_it_needs_only_glibc_from_the_host(package):
    programs = [*package.glob("bin/*"), *package.glob("libexec/*/*"), package / "lib/libpocl.so.2"]
    listing = subprocess.check_output(["ldd", *programs], text=True)
    found = dict(re.findall(r"(\S+) => (.*)", listing))
    outside = {name for name, path in found.items() if not path.startswith(str(package))}
    assert outside <= {"libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"}


def test_each_package_in_it_has_its_licence(package):
    licences = package / "share" / "licenses"
    names = re.findall(r"^(\S+) \S+ \S+: ", (licences / "README").read_text(), re.MULTILINE)
    assert {"cli11", "libgrpc", "libllvm19", "libstdcxx", "openssl", "pocl-core"} <= set(names)
    assert [name for name in names if not any((licences / name).iterdir())] == []
    assert (package / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
