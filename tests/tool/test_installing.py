"""Both SDKs, installed as a user would and used outside the checkout. Git's HEAD is what is tested
by URL."""

import re
import shutil
import subprocess
import sys

import pytest
from harness import ROOT, Server

pytestmark = pytest.mark.installs
ENVIRONMENT = ROOT / ".env"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def python_of(folder):
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin" / "python"


def manual_examples(address):
    """The Python of the README and the SDK's page, as one program."""
    pages = "".join((ROOT / page).read_text() for page in ("README.md", "docs/python.md"))
    blocks = re.findall(r"```python\n(.*?)```", pages, re.S)
    return "\n".join(blocks).replace("127.0.0.1:8001", address)


@pytest.fixture(scope="module")
def demo(bin_dir):
    with Server(bin_dir, "--models", ROOT / "demo") as server:
        yield server


def test_the_python_sdk_from_git_with_the_newest_dependencies(tmp_path, demo):
    python = python_of(tmp_path / "venv")
    run(python, "-m", "pip", "install", f"git+file://{ROOT}#subdirectory=client/python")
    run(python, "-c", manual_examples(demo.address), cwd=tmp_path)


def test_the_python_sdk_from_a_wheel_with_the_oldest_dependencies(tmp_path, demo):
    python = python_of(tmp_path / "venv")
    project = shutil.copytree(ROOT / "client" / "python", tmp_path / "project")  # pip litters it.
    run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, project)
    bounds = re.findall(
        r'"(grpcio|numpy|protobuf)>=(.+?)"', (project / "pyproject.toml").read_text()
    )
    oldest = [f"{name}=={version}.*" for name, version in bounds]
    run(python, "-m", "pip", "install", *oldest, *tmp_path.glob("*.whl"))
    run(python, "-c", manual_examples(demo.address), cwd=tmp_path)


@pytest.mark.parametrize("way", ["find_package", "FetchContent"])
def test_the_cpp_example(bin_dir, tmp_path, server, way):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    flags = [f"-DCMAKE_PREFIX_PATH={prefix};{ENVIRONMENT}", "-GNinja"]
    flags += [
        f"-DCMAKE_C_COMPILER={ENVIRONMENT}/bin/gcc",
        f"-DCMAKE_CXX_COMPILER={ENVIRONMENT}/bin/g++",
    ]
    if way == "find_package":
        run("cmake", "--install", bin_dir.parent, "--component=sdk", "--prefix", prefix)
        assert [path.name for path in (prefix / "include").iterdir()] == ["fuseline"]
    else:
        flags.append(f"-DFUSELINE_GIT=file://{ROOT}")
    run("cmake", "-S", ROOT / "client" / "example", "-B", build, *flags)
    run("cmake", "--build", build)
    assert run(build / "example", server.address) == "y = 14 0\n" * 2
    assert "OpenCL" not in (build / "CMakeCache.txt").read_text() + run("ldd", build / "example")
