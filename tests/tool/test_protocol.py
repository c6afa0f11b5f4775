"""The Open Inference Protocol, as Triton's unmodified client speaks it."""

import queue

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from harness import PATIENCE_SECONDS, assert_same, sample
from serving import plus, refused, serve, tensors
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype

X = sample(2, 3)
TYPES = {
    "F32": (np.float32, "fp32_contents"),
    "F16": (np.float16, None),
    "S64": (np.int64, "int64_contents"),
    "S32": (np.int32, "int_contents"),
    "S16": (np.int16, "int_contents"),
    "S8": (np.int8, "int_contents"),
    "U8": (np.uint8, "uint_contents"),
    "BOOL": (np.bool_, "bool_contents"),
}
MODELS = {
    "plus.json": plus(1),
    "counted.json": plus(1),
    "two.json": {
        "inputs": [{"name": name, "dtype": "F32", "shape": [-1, -1]} for name in "ab"],
        "nodes": [{"name": op, "inputs": ["a", "b"], op: {}} for op in ("sub", "mul")],
        "outputs": ["sub", "mul"],
    },
    "codes.txtpb": """
        inputs { name: "x" dtype: QASYMM8 scale: 0.5 zero_point: 10 shape: [2] }
        nodes { name: "y" inputs: "x" cast { to: F32 } }
        outputs: "y"
    """,
} | {
    f"{name}.json": {"inputs": [{"name": "x", "dtype": name, "shape": [-1]}], "outputs": ["x"]}
    for name in TYPES
}


@pytest.fixture(scope="module")
def serving(bin_dir, tmp_path_factory):
    with serve(bin_dir, tmp_path_factory.mktemp("protocol"), MODELS) as running:
        yield running


@pytest.fixture
def client(serving):
    return serving.client


@pytest.fixture
def stub(serving):
    with grpc.insecure_channel(serving.server.address) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def request(model, datatype, shape, raw=(), **contents):
    x = {"name": "x", "datatype": datatype, "shape": shape, "contents": contents}
    return service_pb2.ModelInferRequest(model_name=model, inputs=[x], raw_input_contents=raw)


def test_health_and_server_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("plus", "1")
    assert "statistics" in client.get_server_metadata().extensions
    with refused("NOT_FOUND", '"absent"'):
        client.is_model_ready("absent")


def test_metadata_and_config_give_the_models_own_shapes(client):
    metadata = client.get_model_metadata("plus")
    config = client.get_model_config("plus").config
    assert metadata.versions == ["1"]
    assert config.max_batch_size == 0
    described = [(t.name, t.datatype, t.shape) for t in (*metadata.inputs, *metadata.outputs)]
    assert described == [("x", "FP32", [-1, 3]), ("y", "FP32", [-1, 3])]
    configured = [(t.name, t.data_type, t.dims) for t in (*config.input, *config.output)]
    assert configured == [(name, triton.model_config_pb2.TYPE_FP32, [-1, 3]) for name in "xy"]


@pytest.mark.parametrize("name", TYPES)
def test_every_type_travels_raw_and_typed(client, stub, name):
    dtype, field = TYPES[name]
    is_integer = np.issubdtype(dtype, np.integer)
    x = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max] if is_integer else [0, 1.5], dtype)
    assert_same(client.infer(name, tensors(x=x)).as_numpy("x"), x)
    if field:
        typed = request(name, np_to_triton_dtype(x.dtype), x.shape, **{field: x.tolist()})
        assert stub.ModelInfer(typed).raw_output_contents == [x.tobytes()]


def test_quantized_inputs_travel_as_their_codes(client):
    result = client.infer("codes", tensors(x=np.uint8([10, 13])))
    assert_same(result.as_numpy("y"), np.float32([0, 1.5]))


def test_an_empty_output_still_has_its_raw_entry(client):
    response = client.infer("plus", tensors(x=X[:0])).get_response()
    assert response.outputs[0].shape == [0, 3]
    assert response.raw_output_contents == [b""]


@pytest.mark.parametrize("names", [[], ["mul"], ["mul", "sub"]])
def test_inputs_bind_by_name_and_outputs_come_as_asked(client, names):
    outputs = [triton.InferRequestedOutput(name) for name in names]
    result = client.infer("two", tensors(b=X + 1, a=X), outputs=outputs, request_id="mine")
    response = result.get_response()
    assert (response.id, response.model_name, response.model_version) == ("mine", "two", "1")
    assert [output.name for output in response.outputs] == (names or ["sub", "mul"])
    assert_same(result.as_numpy("mul"), X * (X + 1))


BAD_REQUESTS = {
    "must be FP32": request("plus", "FP64", [1, 3], [bytes(24)]),
    "must be F32[-1,3], but is F32[3]": request("plus", "FP32", [3], [bytes(12)]),
    "needs 12 bytes, but has 8": request("plus", "FP32", [1, 3], [bytes(8)]),
    "negative size": request("plus", "FP32", [-1, 3], fp32_contents=[1]),
    "past the limit": request("plus", "FP32", [2**62, 3], [b""]),
    "but 2 raw_input_contents": request("plus", "FP32", [1, 3], [bytes(12)] * 2),
    "has contents, but": request("F32", "FP32", [1], [bytes(4)], fp32_contents=[1]),
    "in fp32_contents, but has 0": request("F32", "FP32", [1], fp64_contents=[1]),
    "cannot hold the value 128": request("S8", "INT8", [1], int_contents=[128]),
    "FP16 has no typed contents": request("F16", "FP16", [1], fp32_contents=[1]),
    "must be 0 or 1": request("BOOL", "BOOL", [1], [b"\2"]),
    "no such input": request("two", "FP32", [1, 1], [bytes(4)]),
    '"x" is missing': service_pb2.ModelInferRequest(model_name="plus"),
}


@pytest.mark.parametrize("message", BAD_REQUESTS)
def test_a_bad_request_is_told_its_fault(stub, message):
    with pytest.raises(grpc.RpcError) as caught:
        stub.ModelInfer(BAD_REQUESTS[message])
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert message in caught.value.details()


def test_an_unknown_output_or_version_is_refused(serving):
    with refused("INVALID_ARGUMENT", 'no output is named "z"'):
        serving.added_by("plus", outputs=[triton.InferRequestedOutput("z")])
    with refused("NOT_FOUND", "is served in version 1"):
        serving.added_by("plus", model_version="2")


def test_parameters_that_would_change_the_answer_are_refused(serving, client):
    with refused("UNIMPLEMENTED", "classification"):
        serving.added_by("plus", outputs=[triton.InferRequestedOutput("y", class_count=2)])
    with refused("UNIMPLEMENTED", "sequence_"):
        serving.added_by("plus", sequence_id=7)
    shared = triton.InferInput("x", [1, 3], "FP32").set_shared_memory("region", 12)
    with refused("UNIMPLEMENTED", "--shared-memory"):
        client.infer("plus", [shared])
    with refused("UNIMPLEMENTED", '"config"'):
        client.load_model("plus", config="{}")


def test_other_parameters_are_accepted(serving):
    assert serving.added_by("plus", priority=1, timeout=10**9, parameters={"tenant": "a"}) == 1


def test_a_request_that_outwaits_its_timeout_is_unavailable(serving):
    with refused("UNAVAILABLE", "in the queue"):
        serving.added_by("plus", timeout=1)


def test_statistics_and_metrics_count_requests(serving, client):
    series = 'requests_total{code="OK",method="ModelInfer"}'
    before = serving.server.metric(series)
    for _ in range(3):
        serving.added_by("counted")
    with refused("INVALID_ARGUMENT", "must be"):
        client.infer("counted", tensors(x=X[0]))
    (model,) = client.get_inference_statistics("counted").model_stats
    stages = model.inference_stats
    assert (model.version, model.inference_count, model.execution_count) == ("1", 3, 3)
    assert (stages.success.count, stages.queue.count, stages.fail.count) == (3, 3, 1)
    assert stages.success.ns > stages.compute_infer.ns > 0
    assert serving.server.metric(series) == before + 3
    assert len(client.get_inference_statistics().model_stats) == len(MODELS)


def open_stream(client, **options):
    """Returns a function that waits for the next result and error."""
    answers = queue.Queue()
    client.start_stream(lambda result, error: answers.put((result, error)), **options)
    return lambda: answers.get(timeout=PATIENCE_SECONDS)


def test_a_stream_answers_in_order_and_outlives_a_failure(serving):
    with triton.InferenceServerClient(serving.server.address) as client:
        next_answer = open_stream(client)
        for i in range(600):
            model = "absent" if i == 5 else "plus"
            client.async_stream_infer(
                model, tensors(x=X + i), request_id=str(i), enable_empty_final_response=True
            )
        for i in range(600):
            result, error = next_answer()
            if i == 5:
                assert error.message().startswith('request "5": no model named "absent"')
            else:
                assert result.get_response().id == str(i)
                assert_same(result.as_numpy("y"), X + i + 1)


def test_a_header_makes_a_failure_end_the_stream(serving):
    with triton.InferenceServerClient(serving.server.address) as client:
        next_answer = open_stream(client, headers={"triton_grpc_error": "true"})
        client.async_stream_infer("absent", tensors(x=X))
        assert next_answer()[1].status() == "StatusCode.NOT_FOUND"


def test_streams_that_are_cancelled_midway_leave_nothing_behind(serving, stub):
    for _ in range(20):
        stream = stub.ModelStreamInfer(iter([request("plus", "FP32", [1, 3], [bytes(12)])] * 100))
        next(stream)
        stream.cancel()
    serving.client.unload_model("plus")  # Waits for every call to it.
    assert serving.server.metric("queue_depth") == 0
    serving.client.load_model("plus")


def test_an_idle_stream_does_not_hold_up_shutdown(bin_dir, tmp_path):
    with serve(bin_dir, tmp_path, {"plus.json": plus(1)}) as serving:
        next_answer = open_stream(serving.client)
        serving.client.async_stream_infer("plus", tensors(x=X))
        assert next_answer()[1] is None
        serving.server.process.terminate()
        assert "shutting down" in next_answer()[1].message()
