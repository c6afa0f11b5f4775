"""The examples in the README and docs/, for the tests that run them."""

import re
import subprocess
import sys

from harness import ROOT


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def program(address, *pages):
    """The pages' Python as one program, which calls the server at `address`."""
    text = "\n".join(block for page in pages for block in blocks(page, "python"))
    return text.replace("127.0.0.1:8001", address)


def run(*command, **options):
    """The standard output of a command that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_python(folder):
    """The interpreter of a new virtual environment."""
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin" / "python"
