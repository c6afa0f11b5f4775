"""The model folder: its layouts, and loading, replacing and unloading."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import refuses_to_start, sample
from serving import plus, refused, serve, tensors, write

CONFIG = """
max_batch_size: 8  # sequence_batching
input [ { name: "batch_input" dims: [ 3 ] reshape: { shape: [ ] } allow_ragged_batch: false } ]
instance_group [ { count: 2 } ]
version_policy: { all { } }
"""
MISMATCHED = plus(1) | {"inputs": [{"name": "x", "dtype": "F32", "shape": [-1, 4]}]}
FILES = {
    "flat.v1.json": plus(1),
    "bare/graph.json": plus(2),
    "versioned/9/graph.json": plus(9),
    "versioned/10/graph.json": plus(10),
    "versioned/config.pbtxt": CONFIG,
    "python/1/model.py": "",
    "python/config.pbtxt": 'backend: "python"',
    "broken.onnx": b"\xff\n" * 9,
    "mismatched.json": MISMATCHED,
    "twice.json": plus(1),
    "twice/1/graph.json": plus(1),
    ".hidden.json": plus(1),
    "README.md": "",
    "../outside.json": plus(1),
}


@pytest.fixture(scope="module")
def serving(bin_dir, tmp_path_factory):
    with serve(bin_dir, tmp_path_factory.mktemp("folder"), FILES) as running:
        yield running


def test_each_layout_is_served_in_its_highest_version(serving):
    assert [serving.added_by(name) for name in ("flat.v1", "bare", "versioned")] == [1, 2, 10]
    assert serving.index()["versioned"].version == "10"
    assert not serving.index().keys() & {".hidden", "README", "outside"}


@pytest.mark.parametrize(
    ("name", "reason"),
    [("broken", ""), ("mismatched", 'add "y"'), ("twice", "remove one"), ("python", "has no")],
)
def test_a_broken_model_says_why_and_stops_no_other(serving, name, reason):
    entry = serving.index()[name]
    assert entry.state == "UNAVAILABLE"
    assert reason in entry.reason
    assert f'"{name}" failed to load: {entry.reason}\n' in serving.log()
    assert serving.client.is_server_ready()
    assert not serving.client.is_model_ready(name)
    with refused("UNAVAILABLE", entry.reason):
        serving.added_by(name)


def test_metrics_count_the_models_in_service_and_those_that_failed(bin_dir, tmp_path):
    with serve(bin_dir, tmp_path, {"a.json": plus(1), "b.json": MISMATCHED}) as serving:

        def counts():
            return [serving.server.metric(f"models_{state}") for state in ("ready", "failed")]

        assert counts() == [1, 1]
        write(serving.folder, {"a.json": MISMATCHED, "b.json": plus(1)})
        serving.client.load_model("b")
        assert counts() == [2, 0]
        with refused("INVALID_ARGUMENT", 'add "y"'):
            serving.client.load_model("a")
        (serving.folder / "a.json").unlink()
        assert counts() == [2, 1]
        serving.client.unload_model("a")
        assert counts() == [1, 0]


def test_a_failed_model_is_listed_for_as_long_as_it_is_counted(bin_dir, tmp_path):
    with serve(bin_dir, tmp_path, {"a.json": MISMATCHED}) as serving:
        (serving.folder / "a.json").unlink()
        (entry,) = serving.client.get_model_repository_index().models
        assert (entry.name, serving.server.metric("models_failed")) == ("a", 1)
        assert 'add "y"' in entry.reason
        serving.client.unload_model("a")
        assert not serving.client.get_model_repository_index().models
        assert serving.server.metric("models_failed") == 0


def test_the_log_names_the_settings_that_would_have_changed_answers(serving):
    assert '"versioned": config.pbtxt is not needed' in serving.log()
    (settings,) = re.findall(r'"versioned": .* changed answers: (.*)', serving.log())
    assert re.findall(r"(\w+) \(", settings) == ["version_policy", "reshape"]


@pytest.mark.parametrize("name", ["../outside", "{parent}/outside", "..", ".hidden", "a\nb", ""])
def test_a_name_cannot_leave_the_folder(serving, name):
    with refused("INVALID_ARGUMENT", "a model's name"):
        serving.client.load_model(name.format(parent=serving.folder.parent))


def test_a_file_added_later_is_loaded_warm_and_unloaded(serving):
    with refused("NOT_FOUND", '"later"'):
        serving.client.load_model("later")
    write(serving.folder, {"later.json": plus(5)})
    assert serving.index()["later"].reason == "not loaded"
    serving.client.load_model("later")
    plans = serving.server.metric("plans_total")
    assert serving.added_by("later") == 5
    assert serving.server.metric("plans_total") == plans
    serving.client.unload_model("later")
    with refused("UNAVAILABLE", "unloaded"):
        serving.added_by("later")


def test_a_broken_file_leaves_the_old_version_serving(serving):
    write(serving.folder, {"kept/1/graph.json": plus(1)})
    serving.client.load_model("kept")
    write(serving.folder, {"kept/2/graph.json": MISMATCHED})
    with refused("INVALID_ARGUMENT", 'add "y"'):
        serving.client.load_model("kept")
    assert serving.added_by("kept", model_version="1") == 1
    assert serving.index()["kept"].state == "READY"


def test_new_versions_replace_the_old_under_load_with_no_failed_request(serving):
    write(serving.folder, {"live/1/graph.json": plus(1)})
    serving.client.load_model("live")
    stop = threading.Event()

    def call_until_stopped():
        versions = []
        while not stop.is_set():
            result = serving.client.infer("live", tensors(x=np.zeros((1, 3), np.float32)))
            versions.append(int(result.get_response().model_version))
            assert result.as_numpy("y")[0, 0] == versions[-1]
        return versions

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(call_until_stopped) for _ in range(4)]
        try:
            for version in range(2, 12):
                write(serving.folder, {f"live/{version}/graph.json": plus(version)})
                serving.client.load_model("live")
                assert serving.added_by("live") == version
        finally:
            stop.set()
    seen = [caller.result() for caller in callers]
    assert all(versions == sorted(versions) for versions in seen)
    assert len(set().union(*seen)) > 1


@pytest.mark.resident_memory
def test_loading_and_unloading_in_a_loop_keeps_memory_flat(serving):
    weights = sample(2 << 20)
    graph = plus(0, 1) | {"constants": [{"name": "c", "file": "c.npy"}]}
    graph["inputs"][0]["shape"] = [1]
    write(serving.folder, {"heavy/graph.json": graph})
    np.save(serving.folder / "heavy" / "c.npy", weights)

    def resident_bytes_after(cycles):
        for _ in range(cycles):
            serving.client.load_model("heavy")
            loaded = serving.server.metric("device_memory_bytes")
            serving.client.unload_model("heavy")
            assert loaded - serving.server.metric("device_memory_bytes") >= weights.nbytes
        status = Path(f"/proc/{serving.server.process.pid}/status").read_text()
        return 1024 * int(re.search(r"VmRSS:\s*(\d+)", status)[1])

    settled = resident_bytes_after(10)
    assert resident_bytes_after(30) - settled < 15 * weights.nbytes


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--models absent", "cannot read the model folder absent"),
        ("--models . --precision f8", "the precisions are own, f16 and tf32"),
        ("--precision f16", "requires --models"),
    ],
)
def test_the_server_refuses_to_start_on_a_mistaken_flag(bin_dir, tmp_path, flags, message):
    assert message in refuses_to_start(bin_dir, tmp_path, *flags.split())
