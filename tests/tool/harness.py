"""The real server and the real tool, as processes."""

import contextlib
import http.client
import itertools
import json
import re
import subprocess
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "demo" / "digits"
PATIENCE_SECONDS = 120


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


class Server:
    """A context in which a server runs on loopback."""

    def __init__(self, bin_dir, *flags, listen="127.0.0.1:0", log=None):
        addresses = ["--listen", listen, "--metrics", "127.0.0.1:0", "--shutdown-grace=0"]
        self.command = [bin_dir / "fuseline-server", *addresses, *flags]
        self.log = log
        self.exit_status = 0  # That it must end with.

    def __enter__(self):
        self.process = subprocess.Popen(
            self.command, stdout=subprocess.PIPE, stderr=self.log, text=True
        )
        with self.process.stdout as stdout:
            line = stdout.readline()
        ready = re.fullmatch(r"listening on (\S+), metrics on (\S+)\n", line)
        assert ready, f"the server did not start: {line!r}"
        self.address, self.metrics_address = ready.groups()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        assert self.process.wait(PATIENCE_SECONDS) == self.exit_status

    def probe(self, path):
        """The status and the text of a page on the HTTP port."""
        with contextlib.closing(http.client.HTTPConnection(self.metrics_address)) as connection:
            connection.request("GET", path)
            page = connection.getresponse()
            return page.status, page.read().decode()

    def metric(self, prefix):
        """The sum of the series that start with `prefix`."""
        _, text = self.probe("/metrics")
        return sum(map(float, re.findall(rf"^fuseline_{re.escape(prefix)}\S* (\S+)", text, re.M)))

    def answered(self):
        """The number of requests that the server has timed."""
        return self.metric("request_duration_seconds_count")


def issue_certificate(folder, name, *flags):
    """Writes NAME.pem and NAME.key. `flags` are those of `openssl req`."""
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
    command = ["openssl", "req", "-x509", *key, *files, *flags]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def refuses_to_start(bin_dir, folder, *flags):
    """What the server says."""
    command = Server(bin_dir, *flags).command
    ended = subprocess.run(command, cwd=folder, capture_output=True, timeout=PATIENCE_SECONDS)
    assert ended.returncode in (1, 2), ended.stderr
    return ended.stderr.decode()


class Tool:
    """Runs `fuseline` in a folder. An array argument is saved with NumPy, and a dict as JSON."""

    def __init__(self, bin_dir, address, folder):
        self.prefix = [bin_dir / "fuseline", "--server", address]
        self.folder = folder
        self.numbers = itertools.count()

    def spell(self, argument):
        if isinstance(argument, np.ndarray):
            name = f"input{next(self.numbers)}.npy"
            np.save(self.folder / name, argument)
            return name
        if isinstance(argument, dict):
            (self.folder / "graph.json").write_text(json.dumps(argument))
            return "graph.json"
        return str(argument)

    def start(self, *arguments):
        command = self.prefix + [self.spell(argument) for argument in arguments]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, cwd=self.folder, stdout=pipe, stderr=pipe, text=True)

    def call(self, *arguments, status):
        process = self.start(*arguments)
        stdout, stderr = process.communicate(timeout=PATIENCE_SECONDS)
        assert process.returncode == status, stdout + stderr
        return stdout, stderr

    def prints(self, *arguments):
        """The standard output of a call that must succeed."""
        return self.call(*arguments, status=0)[0]

    def refuses(self, *arguments, status=1):
        """The standard error of a call that must fail."""
        return self.call(*arguments, status=status)[1]

    def run(self, *arguments):
        """The one output of `fuseline run`, as NumPy reads it."""
        self.prints("run", *arguments, "-o", "out.npy")
        return np.load(self.folder / "out.npy")


def sample(*shape, dtype=np.float32):
    """Small integers, so that sums and products are exact in every type."""
    low = 0 if dtype == np.uint8 else -4
    return np.random.default_rng(shape).integers(low, 5, shape).astype(dtype)


def settings(**keys):
    return [word for key, value in keys.items() for word in ("--set", f"{key}={value}")]


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
