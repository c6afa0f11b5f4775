"""Makes a home for programs that can be moved to any host. glibc and GPU drivers are the host's.

bin/, lib/        stripped copies of the programs, and of the libraries that they take from .env/
share/licenses/   the licence of each package that contributes to those

The CPU device is PoCL, whose parts lie where worker/drivers.cc and PoCL itself look for them.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = (ROOT / ".env").resolve()
GLIBC = re.compile(r"lib(c|dl|m|pthread|resolv|rt)\.so\.\d+")
# Packages whose code is compiled into the programs, and so is in no library of the bundle.
HEADER_ONLY = {"cli11", "clhpp", "cpp-httplib", "opencl-headers"}

Package = dict[str, Any]  # A record of conda-meta/.


def only(pattern: str, folder: Path = ENVIRONMENT) -> Path:
    (path,) = folder.glob(pattern)
    return path


def libraries_of(binary: Path) -> Iterable[Path]:
    listing = subprocess.check_output(["ldd", binary], text=True)
    for name, path in re.findall(r"^\t(\S+) => (.*?)(?: \(0x\w+\))?$", listing, re.MULTILINE):
        if Path(path).resolve().is_relative_to(ENVIRONMENT / "lib"):
            yield ENVIRONMENT / "lib" / name
        elif not GLIBC.fullmatch(Path(name).name) and not (binary.parent / name).exists():
            sys.exit(f"{binary} needs {name} ({path}), which is not in {ENVIRONMENT}")


def copy_binary(source: Path, folder: Path, place: Path) -> None:
    copy = folder / place
    copy.parent.mkdir(parents=True, exist_ok=True)
    subprocess.check_call([only("bin/*-conda-linux-gnu-strip"), "-o", copy, source])
    if place.parts[0] != "lib":
        # Unlike RUNPATH, RPATH serves the libraries too, and comes before LD_LIBRARY_PATH.
        rpath = "$ORIGIN/" + "../" * len(place.parent.parts) + "lib"
        patchelf = ENVIRONMENT / "bin/patchelf"
        subprocess.check_call([patchelf, "--force-rpath", "--set-rpath", rpath, copy])
    # OpenSSL and the OpenCL loader load code that files under their built-in prefix name. On
    # another host anyone may own that path, so it becomes the root, spelt at the same length.
    prefix, content = bytes(ENVIRONMENT), copy.read_bytes()
    if prefix in content:
        copy.write_bytes(content.replace(prefix, b"/" * len(prefix)))


def add_cpu_device(folder: Path) -> dict[Path, Path]:
    """Copies its data, and returns its binaries by their places."""
    shutil.copytree(ENVIRONMENT / "share/pocl", folder / "share/pocl")
    driver = only("lib/libpocl.so.?")
    vendors = folder / "etc/OpenCL/vendors"
    vendors.mkdir(parents=True)
    (vendors / "pocl.icd").write_text(driver.name + "\n")
    linker = only("bin/*-conda-linux-gnu-ld")  # PoCL links each kernel into a library.
    libraries = [driver, *ENVIRONMENT.glob("lib/pocl/*.so")]
    return {Path("libexec/pocl", linker.name): linker} | {
        library.relative_to(ENVIRONMENT): library for library in libraries
    }


def metadata_of(package: Package, scratch: Path) -> Path:
    """Its info/ folder, which conda keeps only in its cache. A cleaned cache is filled again."""
    info = Path(package["extracted_package_dir"], "info")
    if not info.is_dir():
        prefix = scratch / package["name"]
        create = [str(ROOT / "tools/micromamba"), "create", "--yes", "--quiet", "--no-deps"]
        subprocess.check_call([*create, "--prefix", prefix, package["url"]])
        record = json.loads(only("conda-meta/*.json", prefix).read_text())
        info = Path(record["extracted_package_dir"], "info")
    return info


def copy_licences(binaries: Iterable[Path], folder: Path, scratch: Path) -> None:
    records = sorted(ENVIRONMENT.glob("conda-meta/*.json"))
    packages = {(package := json.loads(path.read_text()))["name"]: package for path in records}
    owners = {ENVIRONMENT / file: name for name in packages for file in packages[name]["files"]}
    sources = {binary.resolve() for binary in binaries}
    names = {owners[source] for source in sources if source.is_relative_to(ENVIRONMENT)}
    index = ["These conda-forge packages are part of this build. A recipe/ names the source.\n"]
    for name in sorted(names | HEADER_ONLY):
        package, target = packages[name], folder / name
        info = metadata_of(package, scratch)
        if (info / "licenses").is_dir():
            shutil.copytree(info / "licenses", target)
        elif "GCC-exception" in package["license"]:  # They carry the exception, but not the GPL.
            target.mkdir(parents=True)
            shutil.copy(ENVIRONMENT / "share/licenses/gcc-libs/RUNTIME.LIBRARY.EXCEPTION", target)
            binutils = packages[owners[only("bin/*-conda-linux-gnu-ld").resolve()]]
            shutil.copy(metadata_of(binutils, scratch) / "licenses/COPYING3", target)
        else:
            sys.exit(f"the package {name} comes without a licence")
        if "GPL" in package["license"]:
            shutil.copytree(info / "recipe", target / "recipe")
        index.append(f"{name} {package['version']} {package['build']}: {package['license']}")
    (folder / "README").write_text("\n".join(index) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cpu", action="store_true", help="add the CPU device")
    parser.add_argument("folder", type=Path, help="a new one")
    parser.add_argument("programs", type=Path, nargs="+")
    arguments = parser.parse_args()
    folder: Path = arguments.folder
    folder.mkdir(parents=True)

    binaries = {Path("bin", program.name): program for program in arguments.programs}
    if arguments.cpu:
        binaries |= add_cpu_device(folder)
    for binary in list(binaries.values()):
        binaries |= {Path("lib", library.name): library for library in libraries_of(binary)}
    for place, binary in binaries.items():
        copy_binary(binary, folder, place)

    shutil.copy(ROOT / "LICENSE", folder)
    with tempfile.TemporaryDirectory() as scratch:
        copy_licences(binaries.values(), folder / "share/licenses", Path(scratch))
    subprocess.check_call(["chmod", "-R", "u=rwX,go=rX", folder])


if __name__ == "__main__":
    main()
