"""An Open Inference server that is not Fuseline, and misbehaves on request."""

import contextlib
import mmap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc import service_pb2_grpc as rpc


class Echo(rpc.GRPCInferenceServiceServicer):
    """Every model answers with its inputs, after `before(number, context)` has run.

    That may sleep, abort, or return other bytes for the first output. The first call is number 1.
    """

    def __init__(self, inputs, before):
        self.inputs = inputs
        self.before = before
        self.lock = threading.Lock()
        self.requests = []
        self.peers = set()
        self.regions = {}
        self.between_runs = lambda: None

    def ModelMetadata(self, request, context):
        inputs = [{"name": n, "datatype": t, "shape": s} for n, (t, s) in self.inputs.items()]
        return pb.ModelMetadataResponse(name=request.name, inputs=inputs)

    def ModelStatistics(self, request, context):
        self.between_runs()
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "")

    def SystemSharedMemoryRegister(self, request, context):
        with Path("/dev/shm", request.key.lstrip("/")).open("r+b") as file:
            self.regions[request.name] = mmap.mmap(file.fileno(), request.byte_size)
        return pb.SystemSharedMemoryRegisterResponse()

    def SystemSharedMemoryUnregister(self, request, context):
        del self.regions[request.name]
        return pb.SystemSharedMemoryUnregisterResponse()

    def shared(self, tensor):
        region = self.regions[tensor.parameters["shared_memory_region"].string_param]
        offset = tensor.parameters["shared_memory_offset"].int64_param
        return memoryview(region)[offset:][
            : tensor.parameters["shared_memory_byte_size"].int64_param
        ]

    def ModelInfer(self, request, context):
        with self.lock:
            self.requests.append(request)
            self.peers.add(context.peer())
            number = len(self.requests)
        contents = list(request.raw_input_contents) or [self.shared(x) for x in request.inputs]
        if (other := self.before(number, context)) is not None:
            contents[0] = other
        for i, output in enumerate(request.outputs):
            self.shared(output)[: len(contents[i])] = contents[i]
            contents[i] = b""
        outputs = [
            {"name": x.name, "datatype": x.datatype, "shape": x.shape} for x in request.inputs
        ]
        return pb.ModelInferResponse(outputs=outputs, raw_output_contents=contents)


@contextlib.contextmanager
def other_server(before=lambda *_: None, inputs=None, threads=4, listen="127.0.0.1:0"):
    echo = Echo(inputs or {"x": ("FP32", [-1, 4])}, before)
    server = grpc.server(ThreadPoolExecutor(threads))
    rpc.add_GRPCInferenceServiceServicer_to_server(echo, server)
    port = server.add_insecure_port(listen)
    echo.address = listen if listen.startswith("unix:") else f"127.0.0.1:{port}"
    server.start()
    try:
        yield echo
    finally:
        server.stop(None).wait()
