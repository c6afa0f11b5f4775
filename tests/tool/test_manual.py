"""The manual's examples and links. test_installing.py runs those of the Python SDK."""

import re
import subprocess
import sys

import pytest
from harness import PATIENCE_SECONDS, ROOT, Server

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A load test is cut short, and on a busy machine may miss its limit, which it then reports.
TOOL = """fuseline() {{
  if [ "$1" != bench ]; then {tool} "$@"; return; fi
  words="$*"
  {tool} ${{words/--duration 3/}} --duration 0.1 --warm-up 0 >report || [ -s report ]
}}
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


@pytest.fixture(scope="module")
def demo(bin_dir):
    with Server(bin_dir, "--models", ROOT / "demo") as server:
        yield server


@pytest.fixture
def shell(bin_dir, demo, tmp_path):
    """Runs a command as written, but against the test's server."""
    (tmp_path / "demo").symlink_to(ROOT / "demo")
    tool = TOOL.format(tool=f"{bin_dir}/fuseline --server {demo.address}")

    def shell(command):
        command = command.replace("build/bin/", "").replace("127.0.0.1:8001", demo.address)
        command = command.replace("127.0.0.1:8002", demo.metrics_address)
        return subprocess.run(
            ["bash", "-ec", tool + command],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )

    return shell


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/load-testing.md"])
def test_commands_succeed(shell, page):
    script = "".join(blocks(page, "sh")).replace("resnet50", "digits")
    done = shell(re.sub(r"^(make|build/bin/fuseline-server) .*", "", script, flags=re.M))
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("page", ["docs/cli.md", "docs/graph-files.md"])
def test_sessions_print_what_is_shown(shell, tmp_path, page):
    for text in blocks(page, "textproto"):
        if named := re.match(r"# (\S+):", text):
            (tmp_path / named[1]).write_text(text)
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console")), re.M)
    assert steps
    for command, shown in steps:
        done = shell(command)
        if shown and " explain " not in command:  # That depends on the device.
            assert done.stdout == shown
        else:
            assert done.returncode == 0, done.stdout


def test_tritons_client_classifies_digits(demo):
    program = blocks("docs/models.md", "python")[0].replace("127.0.0.1:8001", demo.address)
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT).startswith(b"[")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
