"""`make` on a machine without micromamba, which it downloads from a file server on loopback."""

import functools
import hashlib
import http.server
import os
import shutil
import subprocess
import threading

import pytest
from harness import ROOT

# Records its arguments, and creates the prefix among them.
RELEASE = b'#!/bin/sh\necho "$@" >>calls\nmkdir -p "$4"\n'
RELEASE_SHA256 = hashlib.sha256(RELEASE).hexdigest()

HOST_PROGRAMS = "chmod cmp cp curl cut dirname find make mkdir mv rm sha256sum"


class Machine:
    """A clone, on a machine with only the programs that set-up may assume."""

    def __init__(self, folder, mirror):
        self.clone, self.bin, self.mirror = folder / "clone", folder / "bin", mirror
        shutil.copytree(ROOT / "tools", self.clone / "tools")
        for file in ("Makefile", "environment.yml"):
            shutil.copy(ROOT / file, self.clone)
        self.bin.mkdir()
        for program in HOST_PROGRAMS.split():
            (self.bin / program).symlink_to(shutil.which(program))

    def make_env(self, file="micromamba", **variables):
        variables |= {"PATH": self.bin, "MICROMAMBA_URL": f"{self.mirror}/{file}"}
        command = [self.bin / "make", "env"]
        return subprocess.run(
            command, cwd=self.clone, env=variables, capture_output=True, text=True
        )

    def calls(self):
        file = self.clone / "calls"
        return file.read_text().splitlines() if file.exists() else []


@pytest.fixture
def machine(tmp_path):
    (tmp_path / "micromamba").write_bytes(RELEASE)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as mirror:
        threading.Thread(target=mirror.serve_forever, args=[0.01]).start()
        yield Machine(tmp_path, f"http://127.0.0.1:{mirror.server_port}")
        mirror.shutdown()


def test_a_verified_download_creates_the_environment(machine):
    assert machine.make_env(MICROMAMBA_SHA256=RELEASE_SHA256).returncode == 0
    assert machine.calls() == [f"create --yes --prefix {machine.clone}/.env --file environment.yml"]


def test_a_download_with_another_checksum_is_neither_run_nor_kept(machine):
    result = machine.make_env()
    assert result.returncode != 0
    assert f"SHA-256 is {RELEASE_SHA256}, not " in result.stderr
    assert machine.calls() == []
    assert list((machine.clone / ".tools").iterdir()) == []


def test_a_failed_download_is_tried_again_by_the_next_make(machine):
    assert "404" in machine.make_env("missing", MICROMAMBA_SHA256=RELEASE_SHA256).stderr
    assert machine.make_env(MICROMAMBA_SHA256=RELEASE_SHA256).returncode == 0
    assert len(machine.calls()) == 1


def test_micromamba_on_path_needs_no_download(machine):
    (machine.bin / "micromamba").write_bytes(RELEASE)
    (machine.bin / "micromamba").chmod(0o755)
    assert machine.make_env("missing").returncode == 0
    assert len(machine.calls()) == 1


@pytest.mark.parametrize(("addition", "calls"), [("", 1), ("  - jq\n", 2)])
def test_only_a_changed_list_of_packages_is_installed_again(machine, addition, calls):
    machine.make_env(MICROMAMBA_SHA256=RELEASE_SHA256)
    os.utime(machine.clone / ".env" / "environment.yml", (0, 0))
    with (machine.clone / "environment.yml").open("a") as packages:
        packages.write(addition)
    assert machine.make_env("missing", MICROMAMBA_SHA256=RELEASE_SHA256).returncode == 0
    assert len(machine.calls()) == calls
