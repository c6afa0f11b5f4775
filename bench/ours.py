"""Checks and times Fuseline: on the device with fuseline-bench, or through a server."""

import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cases import RESULT, Case, Json
from onnx_files import export_model, model_file, one_node_model
from operands import Files
from shapes import ROOT

sys.path.append(str(ROOT / "tests" / "tool"))
from harness import Server, Tool


@dataclass
class Fuseline:
    bin_dir: Path
    scratch: Path
    models: Path

    def run(self, lines: list[Json], main_loop: str, *flags: str) -> list[Json]:
        """A result for each line, with an "error" where it failed."""
        command = [str(self.bin_dir / "fuseline-bench"), *flags]
        command += ["--main-loop", main_loop] if main_loop else []
        text = "".join(json.dumps(line) + "\n" for line in lines)
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        results = [json.loads(line) for line in done.stdout.splitlines()]
        death = {"error": done.stderr.strip() or f"fuseline-bench ended with {done.returncode}"}
        return results + [death] * (len(lines) - len(results))

    def check(self, cases: list[Case], main_loop: str) -> list[str]:
        """Makes the cases' files, compiles their kernels, and gives each one's error, if any."""
        lines: list[tuple[Case, Json]] = []
        for case in cases:
            if case.model:
                export_model(case, self.models)
            for files in (Files(self.scratch, case, each) for each in case.draws):
                files.write_operands()
                if case.op == "layer_norm":
                    self.onnx_file(case).write_bytes(one_node_model(case, files.operands()))
                write = {"write": [str(files.path(RESULT))]}
                lines.append((case, self.line(case, files.distribution) | write))
            if not case.draws:
                lines.append((case, self.line(case)))
        results = self.run([line for _, line in lines], main_loop, "--no-time")
        errors = {
            case.name: result["error"]
            for (case, _), result in zip(lines, results, strict=True)
            if "error" in result
        }
        return [errors.get(case.name, "") for case in cases]

    def time(self, cases: list[Case], main_loop: str, profile: bool) -> list[Json]:
        """Only for cases that have been checked."""
        flags = ["--no-check", *(["--profile"] if profile else [])]
        return self.run([self.line(case, *case.draws[:1]) for case in cases], main_loop, *flags)

    def time_served(self, case: Case) -> float:
        """The median latency that one caller sees."""
        file, files = self.onnx_file(case), Files(self.scratch, case, case.draws[0])
        with tempfile.TemporaryDirectory() as folder:
            for part in self.models.glob(f"{file.name}*"):  # With its external data.
                shutil.copy(part, folder)
            with Server(self.bin_dir, "--models", folder, log=subprocess.DEVNULL) as server:
                tool = Tool(self.bin_dir, server.address, Path(folder))
                inputs = [f"{name}={files.path(name)}" for name in case.inputs]
                flags = "--concurrency=1", "--duration=3", "--json=-"
                (run,) = json.loads(tool.prints("bench", file.stem, *inputs, *flags))["runs"]
        return float(run["latency_ms"]["p50"]) * 1e-3

    def onnx_file(self, case: Case) -> Path:
        if case.model:
            return model_file(case, self.models)
        return Files(self.scratch, case, case.draws[0]).path("model").with_suffix(".onnx")

    def line(self, case: Case, distribution: str = "") -> Json:
        if case.op in ("model", "layer_norm"):
            line: Json = {"model": str(self.onnx_file(case)), "inputs": case.declare(case.inputs)}
        else:
            line = case.request()
        if distribution:
            files = Files(self.scratch, case, distribution)
            line["read"] = {name: str(files.path(name)) for name in case.operands}
        return line
