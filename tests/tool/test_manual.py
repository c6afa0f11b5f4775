"""The manual's examples and links.

The Python SDK's run in test_installing.py, the proxy's in test_replicas.py, the package's in
package_checks.py, and those for Kubernetes in tests/deploy/test_cluster.py.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from harness import ROOT, Server
from manual import blocks, new_python, program, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A load test is cut short, and on a busy machine may miss its limit, which it then reports.
TOOL = """fuseline() {{
  [ "$1" = --server ] || set -- --server {address} "$@"
  if [ "$3" != bench ]; then {tool} "$@"; return; fi
  words="$*"
  {tool} ${{words/--duration 3/}} --duration 0.1 --warm-up 0 >report || [ -s report ]
  cat report
}}
"""


class Reader:
    """Types a page's commands into the current folder, with free ports for 8001 and 8002."""

    def __init__(self, bin_dir, server, stack):
        self.bin_dir, self.stack = bin_dir, stack
        self.use(server)

    def use(self, server):
        self.address = server.address.replace("0.0.0.0", "127.0.0.1")
        self.metrics_address = server.metrics_address.replace("0.0.0.0", "127.0.0.1")

    def shell(self, commands):
        commands = re.sub(r"(127.0.0.1|gpu-host):8001", self.address, commands)
        commands = commands.replace("127.0.0.1:8002", self.metrics_address)
        tool = TOOL.format(tool=self.bin_dir / "fuseline", address=self.address)
        return subprocess.run(
            ["bash", "-ec", tool + commands],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,  # One downloads a model.
            check=False,
        )

    def follow(self, script):
        """Every command must succeed. After one that starts a server, the others call that."""
        parts = re.split(r"^fuseline-server (.*)", script.replace("build/bin/", ""), flags=re.M)
        for i, part in enumerate(parts):
            if i % 2 == 0:
                done = self.shell(part)
                assert done.returncode == 0, done.stdout
            else:
                flags = shlex.split(re.sub(":800[12]", ":0", part).replace("&", ""), comments=True)
                self.use(self.stack.enter_context(Server(self.bin_dir, *flags)))


@pytest.fixture
def reader(bin_dir, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").symlink_to(ROOT / "demo")
    with contextlib.ExitStack() as stack:
        yield Reader(bin_dir, demo, stack)


def script(page):
    return "".join(blocks(page, "sh"))


def session(page):
    """Each command, with what it is shown to print."""
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.M)
    assert steps
    return steps


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/load-testing.md"])
def test_commands_succeed(reader, page):
    reader.follow(re.sub(r"^make .*", "", script(page), flags=re.M).replace("resnet50", "digits"))


def test_the_server_takes_tritons_place(reader):
    reader.follow(script("docs/triton.md").replace(" /models", " demo"))
    assert "digits: READY" in reader.shell("fuseline models").stdout


def test_a_guarded_server_answers_its_token(reader, pki):
    for name in ("ca.pem", "ca-server.pem", "ca-server.key"):
        shutil.copy(pki / name, name.removeprefix("ca-"))
    reader.follow(script("docs/operations.md"))
    assert "UNAUTHENTICATED" in reader.shell("fuseline --tls-ca ca.pem models").stdout


@pytest.mark.parametrize("page", ["docs/cli.md", "docs/graph-files.md"])
def test_sessions_print_what_is_shown(reader, tmp_path, page):
    for text in blocks(page, "textproto"):
        (tmp_path / re.match(r"# (\S+):", text)[1]).write_text(text)
    for command, shown in session(page):
        done = reader.shell(command)
        if shown and " explain " not in command:  # That depends on the device.
            assert done.stdout == shown
        else:
            assert done.returncode == 0, done.stdout


def test_a_load_test_reports_the_rows_that_are_shown(reader):
    def labels(report):
        return re.findall(r"^ *([a-z][a-z ]*?)(?::| {2})", report, re.M)

    ((command, shown),) = session("docs/load-testing.md")
    assert set(labels(shown)) <= set(labels(reader.shell(command).stdout))


def test_tritons_client_classifies_digits_alike_through_shared_memory(reader):
    page = "docs/models.md"
    reader.follow(re.findall(r"^# (fuseline-server .*)", program("", page), re.M)[-1])
    printed = run(sys.executable, "-c", program(reader.address, page))
    plain, shared = re.findall(r"\[(.*?)\]", printed, re.S)
    assert len(plain.split()) == 360
    assert shared == plain


@pytest.mark.installs
def test_a_model_from_the_hub_embeds_sentences(reader, tmp_path, monkeypatch):
    python = new_python(tmp_path / "venv")
    monkeypatch.setenv("PATH", str(python.parent), prepend=os.pathsep)
    reader.follow(script("docs/onnx.md"))
    printed = run(python, "-c", program(reader.address, "docs/onnx.md"))
    itself, close, far = map(float, printed.strip("[]\n").split())
    assert itself == pytest.approx(1, abs=1e-4)
    assert close > 0.6
    assert far < 0.2


def test_every_make_target_exists():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    for page in PAGES:
        assert set(re.findall(r"(?:^|`)make ([\w-]+)", page.read_text(), re.M)) <= set(targets)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
