"""A generic gRPC tool can use the server through reflection, with no proto file."""

import base64
import json
import subprocess

import numpy as np
from harness import assert_same


def grpcurl(*arguments):
    return subprocess.check_output(["grpcurl", "-plaintext", *arguments], text=True)


def test_the_services_are_listed(server):
    services = set(grpcurl(server.address, "list").split())
    assert services >= {"fuseline.v1.Fuseline", "grpc.health.v1.Health"}


def test_the_server_reports_its_health(server):
    reply = grpcurl(server.address, "grpc.health.v1.Health/Check")
    assert json.loads(reply) == {"status": "SERVING"}


def test_an_operation_runs_on_values_written_by_hand(server):
    inputs = [{"dtype": "F32", "shape": [2], "values": values} for values in ([1, 2], [0.5, 40])]
    request = json.dumps({"operation": {"add": {}}, "inputs": inputs})
    reply = grpcurl("-d", request, server.address, "fuseline.v1.Fuseline/Execute")
    (output,) = json.loads(reply)["outputs"]
    assert_same(np.frombuffer(base64.b64decode(output["data"]), "<f4"), np.float32([1.5, 42]))
