"""Runs a container's program without an engine.

It has the container's arguments, environment and mounts, is process 1, runs as user 10001, and can
write to nothing but its volumes. This host's programs and libraries stand in for the image.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from harness import PATIENCE_SECONDS, ROOT, wait_until
from programs import get, run

SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/sys", "/etc/ld.so.cache"]


class Container:
    """A context in which it runs. `mounts` has a (source, target, writable) for each."""

    def __init__(self, folder, program, arguments, environment, mounts):
        self.folder = folder
        self.program = Path(shutil.which(program)).resolve()
        self.arguments = arguments
        self.environment = environment
        self.mounts = mounts

    def __enter__(self):
        command = ["bwrap", "--unshare-user", "--uid", "10001", "--gid", "10001", "--unshare-pid"]
        command += ["--as-pid-1", "--die-with-parent", "--clearenv", "--chdir", "/"]
        command += ["--proc", "/proc", "--dev", "/dev"]
        for name, value in ({"PATH": "/usr/bin:/bin"} | self.environment).items():
            command += ["--setenv", name, value]
        for source, target, writable in self.mounts:
            command += ["--bind" if writable else "--ro-bind", source, target]
        libraries = re.findall(
            r"=> (\S+)/lib/libOpenCL", run("ldd", shutil.which("fuseline-server"))
        )
        for path in [*SYSTEM, self.program.parent, *libraries]:
            command += ["--ro-bind-try", path, path]
        command += ["--remount-ro", "/", self.program, *self.arguments]
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".log", delete=False) as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self.log = Path(log.name).read_text
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.signal(signal.SIGKILL)
        self.wait()

    def signal(self, number):
        pid = self.process.pid
        os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), number)

    def wait(self, seconds=PATIENCE_SECONDS):
        return self.process.wait(seconds)

    def await_page(self, port, path):
        def settled():
            time.sleep(0.1)
            return self.process.poll() is not None or get(port, path)[0] == 200

        wait_until(settled)
        assert self.process.poll() is None, self.log()

    def with_faults(self):
        """Before it starts: gives the folder of cues for tests/support/fault_layer.cc."""
        cues = empty(self.folder)
        self.mounts.append((cues, "/faults", True))
        layer = self.program.with_name("libfuseline-faults.so")
        self.environment |= {"OPENCL_LAYERS": str(layer), "FAULTS": "/faults"}
        return cues


def volume_for(target, folder):
    """A new folder; but all tests share their kernels, since compiling takes most of their time."""
    if target != "/var/cache/fuseline":
        return empty(folder)
    (folder.parent / "kernels").mkdir(exist_ok=True)
    return folder.parent / "kernels"


def empty(parent):
    return Path(tempfile.mkdtemp(dir=parent))


def project(folder, files):
    """Writes a secret's files as the kubelet does: behind a link that renewal swaps."""
    version = Path(tempfile.mkdtemp(dir=folder, prefix=".."))
    for name, text in files.items():
        (version / name).write_text(text)
        with contextlib.suppress(FileExistsError):
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")


class Pod(Container):
    """The server of a pod's spec. Every claim holds `models`."""

    def __init__(self, folder, spec, secrets=None, models=ROOT / "demo"):
        self.spec = spec
        (self.container,) = spec["containers"]
        self.volumes = {}
        targets = {mount["name"]: mount["mountPath"] for mount in self.container["volumeMounts"]}
        for volume in spec["volumes"]:
            name, claimed = volume["name"], "persistentVolumeClaim" in volume
            self.volumes[name] = models if claimed else volume_for(targets[name], folder)
        self.renew(secrets)
        mounts = [
            (self.volumes[m["name"]] / m.get("subPath", ""), m["mountPath"], not m.get("readOnly"))
            for m in self.container["volumeMounts"]
        ]
        environment = {entry["name"]: entry["value"] for entry in self.container.get("env", [])}
        super().__init__(folder, "fuseline-server", self.container["args"], environment, mounts)

    def renew(self, secrets):
        for volume in self.spec["volumes"]:
            if secret := volume.get("secret"):
                files = secrets[secret["secretName"]]
                if "items" in secret:
                    files = {item["path"]: files[item["key"]] for item in secret["items"]}
                project(self.volumes[volume["name"]], files)

    def page_of(self, probe):
        page = self.container[f"{probe}Probe"]["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        return ports.get(page["port"], page["port"]), page["path"]

    def passes(self, probe):
        return get(*self.page_of(probe))[0] == 200

    def await_ready(self):
        self.await_page(*self.page_of("readiness"))


def composed(folder, program, service):
    """A service of `docker-compose config`."""
    mounts = [(empty(folder), path.split(":")[0], True) for path in service.get("tmpfs", [])]
    for volume in service["volumes"]:
        target = volume["target"]
        source = volume["source"] if volume["type"] == "bind" else volume_for(target, folder)
        mounts.append((source, target, not volume.get("read_only")))
    hosts = folder / "hosts"
    hosts.write_text("127.0.0.1 localhost fuseline prometheus\n")
    names = folder / "nsswitch.conf"
    names.write_text("hosts: files\n")
    mounts += [(hosts, "/etc/hosts", False), (names, "/etc/nsswitch.conf", False)]
    arguments, environment = service.get("command") or [], service.get("environment", {})
    return Container(folder, program, arguments, dict(environment), mounts)
