"""System shared memory, through Triton's own client."""

import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton
from harness import assert_same, sample, wait_until
from serving import plus, refused, serve, tensors

PAIR = [{"name": name, "dtype": "F32", "shape": [-1, 3]} for name in "ab"]
MODELS = {
    "plus.json": plus(1),
    "accumulate.json": {
        "inputs": PAIR,
        "nodes": [{"name": "y", "inputs": ["a", "b"], "add": {"in_place": "RHS"}}],
        "outputs": ["y"],
    },
}
SIZE = 1 << 20


@pytest.fixture(scope="module")
def client(bin_dir, tmp_path_factory):
    with serve(bin_dir, tmp_path_factory.mktemp("shared"), MODELS, "--shared-memory") as running:
        yield running.client


@pytest.fixture
def memory(client):
    """A file, all of which past its first 100 bytes is the region "r"."""
    path = Path("/dev/shm") / f"fuseline-test-{uuid.uuid4()}"
    path.write_bytes(bytes(100 + SIZE))
    client.register_system_shared_memory("r", f"/{path.name}", SIZE, offset=100)
    yield path
    client.unregister_system_shared_memory()
    path.unlink()


def put(memory, name, array, offset=0):
    with memory.open("r+b") as file:
        file.seek(100 + offset)
        file.write(array.tobytes())
    return triton.InferInput(name, array.shape, "FP32").set_shared_memory("r", array.nbytes, offset)


def get(memory, like, offset=0):
    return np.fromfile(memory, np.float32, like.size, offset=100 + offset).reshape(like.shape)


def output(size, offset=0):
    wanted = triton.InferRequestedOutput("y")
    wanted.set_shared_memory("r", size, offset)
    return [wanted]


@pytest.mark.parametrize("rows", [2, 20_000])
def test_inputs_and_outputs_pass_through_a_region(client, memory, rows):
    x = sample(rows, 3)
    assert_same(client.infer("plus", [put(memory, "x", x, 7)]).as_numpy("y"), x + 1)
    result = client.infer("plus", [put(memory, "x", x)], outputs=output(SIZE // 2, SIZE // 2))
    assert result.get_response().raw_output_contents == [b""]
    assert_same(get(memory, x, SIZE // 2), x + 1)
    assert_same(get(memory, x), x)


def test_an_in_place_add_lands_in_its_operands_region(client, memory):
    a, b = sample(5, 3), sample(5, 3) * 2
    inputs = [put(memory, "b", b, 64), *tensors(a=a)]
    client.infer("accumulate", inputs)
    assert_same(get(memory, b, 64), a + b)
    assert_same(client.infer("accumulate", tensors(a=a, b=b)).as_numpy("y"), a + b)


def test_regions_are_listed_and_named_once(client, memory):
    assert "system_shared_memory" in client.get_server_metadata().extensions
    region = client.get_system_shared_memory_status().regions["r"]
    assert (region.key, region.offset, region.byte_size) == (f"/{memory.name}", 100, SIZE)
    with refused("ALREADY_EXISTS", '"r"'):
        client.register_system_shared_memory("r", region.key, 1)
    client.unregister_cuda_shared_memory()
    client.unregister_system_shared_memory("r")
    with refused("NOT_FOUND", '"r"'):
        client.infer("plus", [put(memory, "x", sample(1, 3))])


def test_a_region_must_lie_inside_shared_memory(client, memory):
    for size, offset in ((SIZE + 101, 0), (2, 2**64 - 1), (2**64 - 1, 2)):
        with refused("INVALID_ARGUMENT", "reaches past"):
            client.register_system_shared_memory("other", memory.name, size, offset)
    with refused("INVALID_ARGUMENT", "no key"):
        client.register_system_shared_memory("other", f"/../shm/{memory.name}", 1)
    with refused("NOT_FOUND", "cannot open"):
        client.register_system_shared_memory("other", f"/{memory.name}-absent", 1)


def test_a_tensor_must_lie_inside_its_region(client, memory):
    x = sample(2, 3)
    for size, offset, message in (
        (24, SIZE - 23, "do not fit"),
        (24, 2**63 - 1, "do not fit"),
        (24, -1, "from 0 up"),
        (20, 0, "needs 24 bytes"),
    ):
        placed = triton.InferInput("x", x.shape, "FP32").set_shared_memory("r", size, offset)
        with refused("INVALID_ARGUMENT", message):
            client.infer("plus", [placed])
    with refused("INVALID_ARGUMENT", "needs 24 bytes"):
        client.infer("plus", tensors(x=x), outputs=output(23))
    with refused("INVALID_ARGUMENT", "given twice"):
        client.infer("plus", [put(memory, "x", x)] * 2)


def test_memory_that_shrinks_fails_only_its_own_calls(client, memory):
    x = sample(2, 3)
    placed = put(memory, "x", x)
    os.truncate(memory, 10)
    with refused("INVALID_ARGUMENT", "reaches past the 10 bytes"):
        client.infer("plus", [placed])
    with refused("INVALID_ARGUMENT", "reaches past the 10 bytes"):
        client.infer("plus", tensors(x=x), outputs=output(24))
    assert memory.stat().st_size == 10
    assert_same(client.infer("plus", tensors(x=x)).as_numpy("y"), x + 1)


@pytest.mark.parametrize("fault", ["unregistered", "shrunk"])
def test_a_region_that_goes_during_a_call_fails_that_call_alone(bin_dir, tmp_path, faults, fault):
    path, x = Path("/dev/shm") / f"fuseline-test-{uuid.uuid4()}", sample(2, 3)
    with (
        serve(bin_dir, tmp_path, MODELS, "--shared-memory") as serving,
        ThreadPoolExecutor(2) as pool,
        path.open("w+b") as file,
    ):
        file.truncate(SIZE)
        serving.client.register_system_shared_memory("r", f"/{path.name}", SIZE)
        path.unlink()
        faults.arm("hang")
        placed = pool.submit(serving.client.infer, "plus", tensors(x=x), outputs=output(24))
        plain = pool.submit(serving.client.infer, "plus", tensors(x=x))
        wait_until(lambda: serving.server.metric("queue_depth") == 2)
        file.truncate(0) if fault == "shrunk" else serving.client.unregister_system_shared_memory()
        faults.disarm("hang")
        assert '"r"' in placed.exception().message()
        assert_same(plain.result().as_numpy("y"), x + 1)
        assert not any(file.read())


def test_it_is_off_by_default(server):
    with triton.InferenceServerClient(server.address) as client:
        assert "system_shared_memory" not in client.get_server_metadata().extensions
        with refused("UNIMPLEMENTED", "--shared-memory"):
            client.register_system_shared_memory("r", "/absent", 1)
