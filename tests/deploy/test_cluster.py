"""Installs into a real control plane. The tests play the parts of the scheduler and the kubelet."""

import http.server
import json
import os
import shutil
import ssl
import threading
import time
import uuid

import pytest
from harness import ROOT, wait_until
from manual import blocks
from programs import (
    CHART,
    CPU,
    GUARDS,
    MODELS,
    OPEN,
    SCALED,
    ProgramError,
    background,
    get,
    helm,
    kserve_pod,
    run,
)

CONTROLLERS = (
    "deployment,replicaset,endpointslice,disruption,horizontalpodautoscaling,serviceaccount"
)
PROXY_PORT = 8080
APIS = {
    "pods": "api/v1",
    "serviceaccounts": "api/v1",
    "deployments": "apis/apps/v1",
    "replicasets": "apis/apps/v1",
    "endpointslices": "apis/discovery.k8s.io/v1",
    "horizontalpodautoscalers": "apis/autoscaling/v2",
    "poddisruptionbudgets": "apis/policy/v1",
}


def kubectl(*arguments, send=None):
    stdin = ["--filename=-"] if send else []
    return run("kubectl", *arguments, *stdin, stdin=json.dumps(send))


def succeeds(*arguments):
    try:
        kubectl(*arguments)
    except ProgramError:
        time.sleep(0.5)  # Each try takes a core from the server that it waits for.
        return False
    return True


def define(kind, group="monitoring.coreos.com", version="v1"):
    """One of the Prometheus Operator's kinds, or of KServe's, without its schema."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }
    kubectl("create", send=definition)
    wait_until(lambda: succeeds("get", plural, "--output=json"))


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory, pki):
    folder = tmp_path_factory.mktemp("cluster")
    token = uuid.uuid4().hex
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    authority = f"--certificate-authority={pki / 'old-ca.pem'}"
    kubectl("config", "set-cluster", "test", "--server=https://127.0.0.1:6443", authority)
    kubectl("config", "set-credentials", "test", f"--token={token}")
    kubectl("config", "set-context", "test", "--cluster=test", "--user=test")
    kubectl("config", "use-context", "test")
    etcd = [
        f"--data-dir={folder / 'etcd'}",
        "--listen-client-urls=http://127.0.0.1:2379",
        "--advertise-client-urls=http://127.0.0.1:2379",
        "--listen-peer-urls=http://127.0.0.1:2380",
    ]
    apiserver = [
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--watch-cache=false",  # It needs a newer etcd than some have.
        "--service-cluster-ip-range=192.0.2.0/24",
        f"--tls-cert-file={pki / 'old.pem'}",
        f"--tls-private-key-file={pki / 'old.key'}",
        f"--token-auth-file={folder / 'tokens'}",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        f"--service-account-key-file={pki / 'new.pem'}",
        f"--service-account-signing-key-file={pki / 'new.key'}",
    ]
    manager = [
        f"--kubeconfig={os.environ['KUBECONFIG']}",
        f"--controllers={CONTROLLERS}",
        "--horizontal-pod-autoscaler-sync-period=1s",
        "--leader-elect=false",
        "--secure-port=0",
        f"--flex-volume-plugin-dir={folder / 'plugins'}",
    ]
    with (
        background(folder / "etcd.log", "etcd", *etcd),
        background(folder / "apiserver.log", "kube-apiserver", *apiserver) as server,
    ):
        wait_until(lambda: server.poll() is not None or succeeds("get", "--raw=/readyz"))
        assert server.poll() is None, (folder / "apiserver.log").read_text()
        with (
            background(folder / "manager.log", "kube-controller-manager", *manager),
            background(folder / "proxy.log", "kubectl", "proxy", f"--port={PROXY_PORT}"),
        ):
            wait_until(lambda: get(PROXY_PORT, "/readyz")[0] == 200)
            define("ServiceMonitor")
            define("PrometheusRule")
            kubectl(
                "create", send={"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}}
            )
            yield


class Namespace:
    """One that admits only pods of the `restricted` security standard."""

    def __init__(self):
        self.name = f"test-{uuid.uuid4().hex[:8]}"
        self.flag = f"--namespace={self.name}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": self.name, "labels": labels}
        kubectl("create", send={"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        wait_until(lambda: self.all("serviceaccounts"))

    def all(self, kinds):
        """Through the proxy, since tests poll this and kubectl is slow to start."""
        time.sleep(0.05)
        status, text = get(PROXY_PORT, f"/{APIS[kinds]}/namespaces/{self.name}/{kinds}")
        assert status == 200, text
        return json.loads(text)["items"]

    def install(self, values, release="fuseline"):
        """Installs or upgrades. Unlike Helm, kubectl refuses any field that the server lacks."""
        manifest = helm("template", release, CHART, self.flag, values=values)
        strict = ["--dry-run=server", "--validate=strict", "--server-side", "--force-conflicts"]
        run("kubectl", "apply", *strict, "--filename=-", stdin=manifest)
        return helm("upgrade", "--install", release, CHART, self.flag, values=values)

    def await_pods(self, count):
        """The names of those that are not being deleted."""

        def made():
            for replicas in self.all("replicasets"):
                assert not replicas["status"].get("conditions"), replicas["status"]
            pods = [pod["metadata"] for pod in self.all("pods")]
            names[:] = [pod["name"] for pod in pods if "deletionTimestamp" not in pod]
            return len(names) == count

        names = []
        wait_until(made)
        return names

    def report(self, pod, address, ready):
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod}}
        kubectl("create", self.flag, send=binding | {"target": {"name": "node"}})
        conditions = [{"type": "Ready", "status": str(ready)}]
        status = {"phase": "Running", "podIPs": [{"ip": address}], "conditions": conditions}
        patch = json.dumps({"status": status | {"podIP": address}})
        kubectl("patch", "pod", pod, self.flag, "--subresource=status", f"--patch={patch}")

    def ready_endpoints(self):
        """For each service: its ports, and how many replicas it sends calls to."""
        return {
            piece["metadata"]["labels"]["kubernetes.io/service-name"]: (
                sorted(port["port"] for port in piece["ports"] or []),
                sum(endpoint["conditions"]["ready"] for endpoint in piece["endpoints"] or []),
            )
            for piece in self.all("endpointslices")
        }

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{self.name}/pods/{pod}/eviction"
        kubectl("create", f"--raw={path}", send=eviction)


@pytest.fixture
def namespace(_cluster):
    return Namespace()


def test_every_option_installs_and_its_pods_are_admitted(namespace):
    confined = kserve_pod()["containers"][0]["securityContext"]
    everything = {
        "image": {"repository": "example.test/fuseline", "tag": "1", "pullSecrets": ["registry"]},
        "models": {"volume": {"emptyDir": {}}, "subPath": "served"},
        "initContainers": [{"name": "fetch", "image": "fetch", "securityContext": confined}],
        "kernelCache": {"volume": {"persistentVolumeClaim": {"claimName": "kernels"}}},
        "rollingUpdate": {"maxSurge": 0, "maxUnavailable": "25%"},
        "disruptionBudget": {"maxUnavailable": "50%"},
        "service": {"type": "LoadBalancer", "port": 443, "annotations": {"a": "b"}},
        "podAnnotations": {"a": "b"},
        "podLabels": {"team": "a"},
        "serviceAccountName": "default",
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {"pool": "gpu"},
        "affinity": {"podAntiAffinity": {}},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
    }
    # The longest name that Helm takes, and one that no Service could start with.
    notes = namespace.install(GUARDS | SCALED | everything, release="1." + "x" * 51)
    assert "over TLS" in notes
    assert "WARNING" not in notes
    namespace.await_pods(1)
    (pod,) = namespace.all("pods")
    assert pod["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] == "1"
    (autoscaler,) = namespace.all("horizontalpodautoscalers")
    (deployment,) = namespace.all("deployments")
    assert autoscaler["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]


@pytest.mark.usefixtures("_cluster")
def test_the_manuals_commands_install_the_chart_and_the_kserve_runtime(tmp_path, pki):
    define("ServingRuntime", "serving.kserve.io", "v1alpha1")
    define("InferenceService", "serving.kserve.io", "v1beta1")
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    for suffix in ("pem", "key"):
        shutil.copy(pki / f"old.{suffix}", tmp_path / f"server.{suffix}")
    lines = "".join(blocks("docs/deployment.md", "sh")).splitlines()
    commands = [line for line in lines if line.startswith(("kubectl ", "helm ", " "))]
    run("bash", "-ec", "\n".join(commands), cwd=tmp_path)
    deployment = json.loads(kubectl("get", "deployment/fuseline", "--output=json"))
    volumes = deployment["spec"]["template"]["spec"]["volumes"]
    secrets = [volume["secret"] for volume in volumes if "secret" in volume]
    assert len(secrets) == 2
    for secret in secrets:
        made = json.loads(kubectl("get", "secret", secret["secretName"], "--output=json"))
        assert set(made["data"]) == {item["key"] for item in secret["items"]}
    kubectl("get", "servingruntime/fuseline", "inferenceservice/models")


def test_services_send_to_ready_replicas_and_the_budget_lets_one_go_at_a_time(namespace):
    assert "WARNING" in namespace.install(OPEN | CPU | {"replicas": 3, "service": {"port": 80}})
    pods = namespace.await_pods(3)
    for number, pod in enumerate(pods):
        namespace.report(pod, f"198.51.100.{number + 1}", ready=number > 0)
    expected = {"fuseline": ([8001], 2), "fuseline-headless": ([8001, 8002], 2)}
    wait_until(lambda: namespace.ready_endpoints() == expected)
    wait_until(lambda: namespace.all("poddisruptionbudgets")[0]["status"]["currentHealthy"] == 2)
    with pytest.raises(ProgramError, match="disruption budget"):
        namespace.evict(pods[1])
    namespace.evict(pods[0])
    (successor,) = set(namespace.await_pods(3)) - set(pods)
    namespace.report(successor, "198.51.100.4", ready=True)
    wait_until(
        lambda: namespace.all("poddisruptionbudgets")[0]["status"]["disruptionsAllowed"] == 1
    )
    namespace.evict(pods[1])


def test_an_upgrade_keeps_the_old_replica_until_the_new_one_is_ready(namespace):
    namespace.install(OPEN)
    (old,) = namespace.await_pods(1)
    namespace.report(old, "198.51.100.1", ready=True)
    namespace.install(GUARDS | MODELS)
    (new,) = set(namespace.await_pods(2)) - {old}
    namespace.report(new, "198.51.100.2", ready=True)
    assert namespace.await_pods(1) == [new]


class Adapter(http.server.BaseHTTPRequestHandler):
    """The Prometheus Adapter's API, with the queue times in `server.seconds`, by pod."""

    GROUP, VERSION, METRIC = "custom.metrics.k8s.io", "v1beta2", "fuseline_queue_seconds"

    def do_GET(self):
        path, version = self.path.partition("?")[0], f"{self.GROUP}/{self.VERSION}"
        if path == f"/apis/{version}":
            pods = {"name": f"pods/{self.METRIC}", "kind": "MetricValueList", "verbs": ["get"]}
            page = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version}
            page["resources"] = [pods | {"namespaced": True}]
        elif path.endswith(f"/{self.METRIC}"):
            page = {"kind": "MetricValueList", "apiVersion": version}
            page["items"] = [
                {"describedObject": {"kind": "Pod", "name": pod}, "value": str(seconds)}
                for pod, seconds in self.server.seconds.items()
            ]
        else:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(page).encode())

    def log_message(self, *_):
        """It is asked many times a second."""


@pytest.fixture
def queue_seconds(namespace, pki):
    """What the autoscaler is told of each pod."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Adapter) as server:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(pki / "old.pem", pki / "old.key")
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.seconds = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        service = ["service", "externalname", "adapter", "--external-name=localhost"]
        kubectl("create", *service, namespace.flag)
        api = {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": f"{Adapter.VERSION}.{Adapter.GROUP}"},
            "spec": {
                "group": Adapter.GROUP,
                "version": Adapter.VERSION,
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
                "insecureSkipTLSVerify": True,
                "service": {
                    "namespace": namespace.name,
                    "name": "adapter",
                    "port": server.server_port,
                },
            },
        }
        kubectl("create", send=api)
        wait_until(lambda: succeeds("get", f"--raw=/apis/{Adapter.GROUP}/{Adapter.VERSION}"))
        yield server.seconds
        kubectl("delete", send=api)
        server.shutdown()


def test_a_slow_queue_adds_a_replica_but_only_one_and_not_at_once(namespace, queue_seconds):
    def reasons():
        (autoscaler,) = namespace.all("horizontalpodautoscalers")
        return {condition["reason"] for condition in autoscaler["status"].get("conditions", [])}

    namespace.install(OPEN | SCALED)
    (pod,) = namespace.await_pods(1)
    namespace.report(pod, "198.51.100.1", ready=True)
    queue_seconds[pod] = 0.04
    wait_until(lambda: {"ValidMetricFound", "DesiredWithinRange"} <= reasons())
    queue_seconds[pod] = 2
    wait_until(lambda: "ScaleUpStabilized" in reasons())
    assert namespace.await_pods(1) == [pod]
    # As if its 90 s had passed.
    patch = {"spec": {"behavior": {"scaleUp": {"stabilizationWindowSeconds": 0}}}}
    kubectl("patch", "hpa", "fuseline", namespace.flag, f"--patch={json.dumps(patch)}")
    wait_until(lambda: "ScaleUpLimit" in reasons())
    assert pod in namespace.await_pods(2)


def test_the_pod_of_the_kserve_runtime_is_admitted(namespace):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "model"}, "spec": kserve_pod()}
    assert "created" in kubectl("create", namespace.flag, "--validate=strict", send=pod)
    del pod["spec"]["containers"][0]["securityContext"]["runAsNonRoot"]
    with pytest.raises(ProgramError, match="violates PodSecurity"):
        kubectl("create", namespace.flag, "--dry-run=server", send=pod)
