"""CLBlast as shipped, without tuning it for the device, through its C interface."""

import ctypes
import functools
import itertools
import os
from ctypes import byref, c_float, c_size_t, c_uint, c_uint64, c_void_p
from math import prod
from pathlib import Path

import numpy as np
from cases import RESULT, Case, conv, gemm
from job import Job, Timed
from onnx_files import channels_first
from operands import Array
from shapes import ROOT

# From cl.h and clblast_c.h.
ALL_DEVICES, DEVICE_NAME, COPY_HOST_PTR = 0xFFFFFFFF, 0x102B, 1 << 5
ROW_MAJOR, NO_TRANSPOSE, CROSS_CORRELATION = 101, 111, 151


def sizes(*values: int) -> list[c_size_t]:
    return [c_size_t(value) for value in values]


class Library:
    """CLBlast, and a queue on a device. OpenCL's functions come from the loader that it links."""

    def __init__(self, bin_dir: Path, device_name: str):
        packed = bin_dir / "libclblast.so"
        installed = ROOT / ".env" / "lib" / packed.name
        if device_name.startswith("NVIDIA"):  # The host may have no file that names its driver.
            os.environ.setdefault("OCL_ICD_VENDORS", "libnvidia-opencl.so.1")
        self.dll = ctypes.CDLL(str(packed if packed.exists() else installed))
        device = self.find(device_name)
        self.context = self.create("clCreateContext", None, 1, byref(device), None, None)
        self.queue = self.create("clCreateCommandQueue", self.context, device, c_uint64(0))

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self.dll, function)(*arguments):
            raise RuntimeError(f"{function} failed with {status}")

    def create(self, function: str, *arguments: object) -> c_void_p:
        getattr(self.dll, function).restype = c_void_p
        if not (handle := getattr(self.dll, function)(*arguments, None)):
            raise RuntimeError(f"{function} failed")
        return c_void_p(handle)

    def find(self, wanted: str) -> c_void_p:
        platforms, devices, count = (c_void_p * 16)(), (c_void_p * 16)(), c_uint()
        name = ctypes.create_string_buffer(256)
        self.call("clGetPlatformIDs", 16, platforms, byref(count))
        for platform in map(c_void_p, platforms[: count.value]):
            if self.dll.clGetDeviceIDs(platform, c_uint64(ALL_DEVICES), 16, devices, byref(count)):
                continue
            for device in map(c_void_p, devices[: count.value]):
                self.call("clGetDeviceInfo", device, DEVICE_NAME, c_size_t(256), name, None)
                if name.value.decode().strip() == wanted:
                    return device
        raise RuntimeError(f"no OpenCL device is named {wanted}")

    def upload(self, array: Array) -> c_void_p:
        contents = c_size_t(array.nbytes), c_void_p(array.ctypes.data)
        return self.create("clCreateBuffer", self.context, c_uint64(COPY_HOST_PTR), *contents)

    def download(self, buffer: c_void_p, array: Array) -> None:
        region = *sizes(0, array.nbytes), c_void_p(array.ctypes.data)
        self.call("clEnqueueReadBuffer", self.queue, buffer, 1, *region, 0, None, None)

    def enqueue(self, case: Case, *buffers: c_void_p) -> None:
        first, second, result = buffers
        zero, last = c_size_t(0), (byref(self.queue), None)
        if case.op == "gemm":
            (m, k), (_, n) = case.operands.values()
            a, b, c = (first, *sizes(0, k)), (second, *sizes(0, n)), (result, *sizes(0, n))
            form = ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, *sizes(m, n, k)
            self.call("CLBlastSgemm", *form, c_float(1), *a, *b, c_float(0), *c, *last)
            return
        (batch, h, w, channels), (filters, *window, _) = case.operands.values()
        pad, stride = (case.nodes[0].attributes[key][:2] for key in ("pad", "stride"))
        geometry = sizes(channels, h, w, *window, *pad, *stride, 1, 1, filters, batch)
        tensors = first, zero, second, zero, result, zero
        self.call("CLBlastSconvgemm", CROSS_CORRELATION, *geometry, *tensors, *last)


open_library = functools.cache(Library)


def warm(job: Job) -> None:
    """Compiles its programs, of which it has one for each routine, whatever the sizes."""
    library = open_library(job.bin_dir, job.device)
    for case in (gemm("F32", 8, 8, 8), conv("F32", (1, 8, 8, 8), 8, 3, then="")):
        buffer = library.upload(np.zeros(1024, np.float32))
        library.enqueue(case, buffer, buffer, buffer)
        library.call("clFinish", library.queue)
        library.call("clReleaseMemObject", buffer)


def measure(job: Job) -> Timed:
    """Only for a plain GEMM or convolution. Its convolution takes channels first."""
    library, case = open_library(job.bin_dir, job.device), job.case
    arrays = job.operands() if case.op == "gemm" else channels_first(job.operands())
    shape = job.files.read(RESULT).shape
    result = np.zeros(prod(shape), np.float32)
    constants = {name: library.upload(arrays[name]) for name in case.constants}
    own = [
        [*(library.upload(arrays[name]) for name in case.inputs), library.upload(result)]
        for _ in range(job.copies)
    ]
    seconds = job.median_seconds(
        lambda i: library.enqueue(case, *own[i][:-1], *constants.values(), own[i][-1]),
        lambda: library.call("clFinish", library.queue),
    )
    library.download(own[0][-1], result)
    for buffer in itertools.chain(constants.values(), *own):
        library.call("clReleaseMemObject", buffer)
    if case.op == "gemm":
        return Timed(seconds, result.reshape(shape))
    return Timed(seconds, np.moveaxis(result.reshape(shape[0], shape[3], *shape[1:3]), 1, 3))
