"""Both SDKs, installed as a user would and used outside the checkout. Git's HEAD is what is tested
by URL."""

import re
import shutil

import pytest
from harness import ROOT
from manual import new_python, program, run

pytestmark = pytest.mark.installs
ENVIRONMENT = ROOT / ".env"
PAGES = "README.md", "docs/python.md"


def test_the_python_sdk_from_git_with_the_newest_dependencies(tmp_path, demo):
    python = new_python(tmp_path / "venv")
    run(python, "-m", "pip", "install", f"git+file://{ROOT}#subdirectory=client/python")
    run(python, "-c", program(demo.address, *PAGES), cwd=tmp_path)


def test_the_python_sdk_from_a_wheel_with_the_oldest_dependencies(tmp_path, demo):
    python = new_python(tmp_path / "venv")
    project = shutil.copytree(ROOT / "client" / "python", tmp_path / "project")  # pip litters it.
    run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, project)
    bounds = re.findall(
        r'"(grpcio|numpy|protobuf)>=(.+?)"', (project / "pyproject.toml").read_text()
    )
    oldest = [f"{name}=={version}.*" for name, version in bounds]
    run(python, "-m", "pip", "install", *oldest, *tmp_path.glob("*.whl"))
    # An old protobuf may crash on what has been collected, so that is made to happen early.
    eager = "import fuseline, gc; gc.set_threshold(1, 1, 1); gc.freeze()\n"
    run(python, "-X", "dev", "-c", eager + program(demo.address, *PAGES), cwd=tmp_path)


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
