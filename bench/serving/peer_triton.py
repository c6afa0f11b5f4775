"""NVIDIA's Triton, from the wheel `nvidia-pytriton`.

The wheel has the real server, but only its Python back end, which is a weak peer: every batch goes
to another process, where Python joins it, runs it and splits the result. Small models run in ONNX
Runtime on the CPU, and ResNet-50 in PyTorch on the GPU.
"""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rig import CORES, ROOT

BACK_END = "Python back end (a weak peer)"
MAX_BATCH = 512

ON_THE_CPU = """
import numpy as np
import onnxruntime
import triton_python_backend_utils as pb


class TritonPythonModel:
    def initialize(self, args):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The instances are the parallelism.
        self.session = onnxruntime.InferenceSession(args["model_repository"] + "/net.onnx", options)
        self.input = self.session.get_inputs()[0].name
        self.output = self.session.get_outputs()[0].name

    def execute(self, requests):
        inputs = [request.inputs()[0].as_numpy() for request in requests]
        (rows,) = self.session.run(None, {self.input: np.concatenate(inputs)})
        responses, end = [], 0
        for each in inputs:
            start, end = end, end + len(each)
            responses.append(pb.InferenceResponse([pb.Tensor(self.output, rows[start:end])]))
        return responses
"""


# A CUDA graph for each of a few batch sizes, fed from pinned memory.
RESNET = """
import export
import torch
import triton_python_backend_utils as pb


class TritonPythonModel:
    @torch.no_grad()
    def initialize(self, args):
        torch.set_num_threads(1)
        torch.backends.cudnn.benchmark = True
        self.net, _ = export.load("timm/resnet50", pretrained=False, half=True)
        self.net.to("cuda", memory_format=torch.channels_last)
        self.pinned = torch.zeros(64, 3, 224, 224, dtype=torch.half).pin_memory()
        self.images = self.pinned.cuda()
        self.graphs = {}
        for size in (8, 24, 64):
            self.net(self.images[:size])
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self.graphs[size] = graph, self.net(self.images[:size])

    def execute(self, requests):
        count, pinned = len(requests), self.pinned.numpy()
        for i, request in enumerate(requests):
            pinned[i] = request.inputs()[0].as_numpy()[0]
        self.images[:count].copy_(self.pinned[:count], non_blocking=True)
        graph, logits = self.graphs[min(size for size in self.graphs if size >= count)]
        graph.replay()
        rows = logits[:count].cpu().numpy()
        return [pb.InferenceResponse([pb.Tensor("logits", row[None])]) for row in rows]
"""
RESNET_PORTS = """
    max_batch_size: 64
    input { name: "images" data_type: TYPE_FP16 dims: [3, 224, 224] }
    output { name: "logits" data_type: TYPE_FP16 dims: [1000] }
"""


@dataclass(frozen=True)
class Settings:
    instances: int = 1
    delay_us: int = 0  # For which the dynamic batcher waits for more requests.
    cached: bool = False  # A repeated request is answered without any back end.

    def __str__(self) -> str:
        return f"instances {self.instances}, queue delay {self.delay_us} µs"


CANDIDATES = [
    Settings(instances, delay_us)
    for instances in sorted({1, 2, max(1, CORES // 2)})
    for delay_us in (0, 200, 2000)
]
RESNET_CANDIDATES = [Settings(2), Settings(4, 2000), Settings(8)]


def home() -> Path | None:
    """Of the server in the wheel, if that is installed."""
    spec = importlib.util.find_spec("pytriton")
    return Path(spec.origin).parent / "tritonserver" if spec and spec.origin else None


def write_onnx(name: str, folder: Path) -> str:
    """Returns its part of the configuration."""
    from onnx import numpy_helper, parser

    constants = {}
    if name == "tiny":
        text = "tiny (float[N, 16] x) => (float[N, 16] y) { y = Relu(x) }"
    else:
        text = """digits (float[N, 8, 8, 1] images) => (float[N, 10] logits) {
            planes = Transpose <perm = [0, 3, 1, 2]> (images)
            conv1 = Conv <pads = [1, 1, 1, 1]> (planes, conv1_weights, conv1_bias)
            relu1 = Relu(conv1)
            conv2 = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (relu1, conv2_weights, conv2_bias)
            relu2 = Relu(conv2)
            features = Flatten(relu2)
            logits = Gemm <transB = 1> (features, logits_weights, logits_bias)
        }"""
        constants = {file.stem: np.load(file) for file in ROOT.glob("demo/digits/*_*.npy")}
        # ONNX puts channels first. Reordering the weights spares Triton a transpose of features.
        for key in ("conv1_weights", "conv2_weights"):
            constants[key] = constants[key].transpose(0, 3, 1, 2)
        dense = constants["logits_weights"].reshape(10, 4, 4, -1)
        constants["logits_weights"] = dense.transpose(0, 3, 1, 2).reshape(10, -1)
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, key) for key, x in constants.items())

    config = f"max_batch_size: {MAX_BATCH}\n"
    for role, (tensor,) in (("input", model.graph.input), ("output", model.graph.output)):
        dims = [dim.dim_value for dim in tensor.type.tensor_type.shape.dim[1:]]
        config += f'{role} {{ name: "{tensor.name}" data_type: TYPE_FP32 dims: {dims} }}\n'
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    return config


def write_model(name: str, settings: Settings, folder: Path) -> None:
    (folder / "1").mkdir(parents=True)
    (folder / "1" / "model.py").write_text(RESNET if name == "resnet50" else ON_THE_CPU)
    shutil.copy(ROOT / "tests" / "models" / "export.py", folder / "1")
    config = f"""
        backend: "python"
        dynamic_batching {{ max_queue_delay_microseconds: {settings.delay_us} }}
        instance_group {{ kind: KIND_CPU count: {settings.instances} }}
        response_cache {{ enable: {settings.cached} }}
        {RESNET_PORTS if name == "resnet50" else write_onnx(name, folder)}
    """
    (folder / "config.pbtxt").write_text(config)


@contextmanager
def serve(triton: Path, model: str, settings: Settings) -> Iterator[str]:
    """The loopback address of the Triton in `triton`, with the model tiny, digits or resnet50."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        host, port = spare.getsockname()
    # The back end's processes embed Python, and must find this one and its packages.
    driver = os.environ.get("LD_LIBRARY_PATH", "/usr/lib")
    libraries = f"{triton.parents[1] / 'nvidia_pytriton.libs'}:{sys.base_prefix}/lib:{driver}"
    programs = f"{Path(sys.executable).parent}:{os.defpath}"
    environment = os.environ | {"LD_LIBRARY_PATH": libraries, "PATH": programs}
    stub = triton / "python_backend_stubs" / "{}.{}".format(*sys.version_info)
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as log:
        write_model(model, settings, Path(folder, "models", model))
        backends = shutil.copytree(triton / "backends", Path(folder, "backends"))
        shutil.copy(stub / "triton_python_backend_stub", backends / "python")
        command = [
            str(triton / "bin" / "tritonserver"),
            f"--model-repository={folder}/models",
            f"--backend-directory={backends}",
            f"--grpc-address={host}",
            f"--grpc-port={port}",
            f"--grpc-infer-allocation-pool-size={MAX_BATCH}",
            "--allow-http=false",
            "--allow-metrics=false",
        ]
        if settings.cached:
            command += [f"--cache-directory={triton}/caches", "--cache-config=local,size=1048576"]
        with subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server:
            try:
                while "Started GRPCInferenceService" not in (said := Path(log.name).read_text()):
                    if server.poll() is not None:
                        raise RuntimeError(f"Triton did not start:\n{said}")
                    time.sleep(0.1)
                yield f"{host}:{port}"
            finally:
                server.terminate()
