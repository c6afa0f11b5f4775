"""The rules, the dashboard and the autoscaler's query, in a real Prometheus."""

import contextlib
import json
import re
import time
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import numpy as np
import tritonclient.grpc as triton
from harness import PATIENCE_SECONDS, wait_until
from programs import CHART, CPU, DEPLOY, MODELS, OPEN, SCALED, compose, get, read, render, run
from sandbox import Pod, composed
from serving import onnx_model, plus, refused, tensors, write
from tritonclient.utils import InferenceServerException

RULES = CHART / "monitoring" / "rules.yaml"
RULE_TESTS = Path(__file__).with_name("rules_test.yaml")
DASHBOARD = json.loads((CHART / "monitoring" / "dashboard.json").read_text())
TOKEN = "token" * 4
JOBS = ["fuseline", "serving/fuseline"]  # Compose's and the chart's.


def names(kind):
    return {rule[kind] for rule in read(RULES)["groups"][0]["rules"] if kind in rule}


def test_promtool_passes_the_rules_and_every_alert_is_seen_to_fire():
    assert "SUCCESS" in run("promtool", "check", "rules", "--lint-fatal", RULES)
    assert "SUCCESS" in run("promtool", "test", "rules", RULE_TESTS)
    checks = [check for test in read(RULE_TESTS)["tests"] for check in test["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == names("alert")


def test_grafana_is_pointed_at_prometheus_and_at_the_dashboard():
    services = compose()
    grafana = services["grafana"]
    files = {volume["target"]: Path(volume["source"]) for volume in grafana["volumes"]}
    (source,) = read(files["/etc/grafana/provisioning/datasources/fuseline.yaml"])["datasources"]
    address = urlsplit(source["url"])
    assert address.port == services[address.hostname]["ports"][0]["target"]
    interval = read(DEPLOY / "compose" / "prometheus.yaml")["global"]["scrape_interval"]
    assert source["jsonData"]["timeInterval"] == interval
    (provider,) = read(files["/etc/grafana/provisioning/dashboards/fuseline.yaml"])["providers"]
    home = grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert Path(home).parent == Path(provider["options"]["path"])
    assert json.loads(files[home].read_text()) == DASHBOARD


def api(path, **parameters):
    status, text = get(9090, f"/api/v1/{path}?{urlencode(parameters)}")
    assert status == 200, text
    return json.loads(text)["data"]


def query(expression):
    return api("query", query=expression)["result"]


def alerts(job):
    """Those that are pending or firing."""
    return {series["metric"]["alertname"] for series in query(f'ALERTS{{job="{job}"}}')}


def test_the_prometheus_of_compose_starts_with_the_rules_and_its_target(tmp_path):
    with composed(tmp_path, "prometheus", compose()["prometheus"]) as prometheus:
        prometheus.await_page(9090, "/-/ready")
        (group,) = api("rules")["groups"]
        assert {rule["name"] for rule in group["rules"]} == names("alert") | names("record")
        assert "fuseline:8002" in api("status/config")["yaml"]


def both_prometheuses(folder, release):
    """Compose's, five times as fast. It also scrapes as the operator would for `release`, and has
    the rules of another release, which must see none of that."""
    config = read(DEPLOY / "compose" / "prometheus.yaml")
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (endpoint,) = release["ServiceMonitor"]["spec"]["endpoints"]
    target = {"targets": ["127.0.0.1:8002"], "labels": {"namespace": "serving", "pod": "replica"}}
    relabelings = json.loads(json.dumps(endpoint["relabelings"]).replace("tLabel", "t_label"))
    scrape = {"job_name": "monitor", "static_configs": [target], "relabel_configs": relabelings}
    config["scrape_configs"].append(scrape)
    config["rule_files"].append("/operator/*-rules")
    files = {
        "config": config,
        "own-rules": release["PrometheusRule"]["spec"],
        "other-rules": render(OPEN | SCALED, release="other")["PrometheusRule"]["spec"],
    }
    write(folder / "operator", files)
    service = compose()["prometheus"]
    service["volumes"][0]["source"] = folder / "operator" / "config"
    prometheus = composed(folder, "prometheus", service)
    prometheus.mounts.append((folder / "operator", "/operator", False))
    return prometheus


def bearer(token):
    return {"authorization": f"Bearer {token}"}


class Traffic:
    """Calls that succeed, and calls that meet each kind of trouble."""

    def __init__(self, client, cues):
        self.client = client
        self.cues = cues

    def call(self, model, width=3, token=TOKEN, **options):
        """Its status code."""
        request = tensors(x=np.zeros((1, width), np.float32))
        try:
            self.client.infer(model, request, headers=bearer(token), **options)
        except InferenceServerException as error:
            return error.status().removeprefix("StatusCode.")
        return "OK"

    @contextlib.contextmanager
    def fault(self, name):
        (self.cues / name).touch()
        yield
        (self.cues / name).unlink(missing_ok=True)

    def trouble(self):
        assert self.call("plus", token="expired") == "UNAUTHENTICATED"
        assert self.call("plus", width=4) == "INVALID_ARGUMENT"
        assert self.call("plus", width=1 << 23) == "RESOURCE_EXHAUSTED"
        with self.fault("kernel"):
            assert self.call("plus") == "INTERNAL"
        # The device holds only one of these.
        assert self.call("large", width=1) == self.call("also_large", width=1) == "OK"
        # Calls wait in the queue while the device is rebuilt.
        with self.fault("context"), self.fault("lose.once"):
            self.call("plus", client_timeout=0.2)
            request = tensors(x=np.zeros((1, 3), np.float32))
            for _ in range(8):
                self.client.async_infer("plus", request, lambda **_: None, headers=bearer(TOKEN))
            time.sleep(1)
        assert self.call("plus") == "OK"


def await_alerts(expected, meanwhile=lambda: time.sleep(0.2)):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while missing := [(job, name) for job in JOBS for name in expected - alerts(job)]:
        assert time.monotonic() < deadline, missing
        meanwhile()


def assert_the_dashboard_has_data(job):
    targets = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    assert len(targets) > 20
    for target in targets:
        expression = target["expr"].replace("$job", job).replace("$__rate_interval", "1m")
        found = query(expression)
        assert found, expression
        for series in found:
            assert np.isfinite(float(series["value"][1])), expression
            legend = re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
            assert set(legend) <= set(series["metric"]), expression


def adapters_answer(autoscaler):
    """What the Prometheus Adapter would read for the autoscaler's metric and the pod."""
    (rule,) = read(DEPLOY / "helm" / "prometheus-adapter.yaml")["rules"]["custom"]
    assert rule["name"]["as"] == autoscaler["spec"]["metrics"][0]["pods"]["metric"]["name"]
    (series,) = api("series", **{"match[]": rule["seriesQuery"]})
    parts = {
        "Series": series["__name__"],
        "LabelMatchers": 'namespace="serving",pod=~"replica"',
        "GroupBy": "pod",
    }
    (answer,) = query(re.sub(r"<<\.(\w+)>>", lambda part: parts[part[1]], rule["metricsQuery"]))
    assert answer["metric"] == {"pod": "replica"}
    return float(answer["value"][1])


def test_trouble_raises_every_alert_and_load_fills_every_panel(tmp_path, tool):
    write(tmp_path / "models", {"plus.json": plus(1)})
    write(tmp_path, {"token": TOKEN})
    flags = {"flags": {"max-device-memory": "7MiB", "max-message-bytes": "1MiB"}}
    release = render(CPU | MODELS | SCALED | flags | {"tokens": {"secret": "tokens"}})
    spec = release["Deployment"]["spec"]["template"]["spec"]
    pod = Pod(tmp_path, spec, {"tokens": {"tokens": f"{TOKEN} admin"}}, tmp_path / "models")
    cues = pod.with_faults()
    down, hung = {"FuselineDown", "FuselineReplicaDown"}, {"FuselineDeviceUnhealthy"}

    with both_prometheuses(tmp_path, release) as prometheus:
        with pod, triton.InferenceServerClient("127.0.0.1:8001") as client:
            prometheus.await_page(9090, "/-/ready")
            pod.await_ready()
            idle = "instance:fuseline_queue_seconds:mean1m"
            wait_until(lambda: len(query(idle)) == len(JOBS) and not any(map(alerts, JOBS)))
            assert adapters_answer(release["HorizontalPodAutoscaler"]) == 0

            graph = "g (float[1,1] x) => (float[1,1] y) { z = Mul(x, w) y = ReduceMax(z) }"
            for name in ("large", "also_large"):
                weights = np.full((1024, 1024), len(name), np.float32)
                write(tmp_path / "models", {f"{name}.onnx": onnx_model(graph, w=weights)})
                client.load_model(name, headers=bearer(TOKEN))
            write(tmp_path / "models", {"plus.json": "{"})
            with refused("INVALID_ARGUMENT", '"plus"'):
                client.load_model("plus", headers=bearer(TOKEN))
            traffic = Traffic(client, cues)
            await_alerts(names("alert") - down - hung, meanwhile=traffic.trouble)
            assert adapters_answer(release["HorizontalPodAutoscaler"]) > 0.05
            for job in JOBS:
                assert not down & alerts(job)

            tool.prints("--token-file=token", "bench", "plus", "--rate=200", "--duration=2")
            for job in JOBS:
                assert_the_dashboard_has_data(job)
            variable = DASHBOARD["templating"]["list"][1]["query"]
            metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
            assert api(f"label/{label}/values", **{"match[]": metric}) == JOBS

            with traffic.fault("context"), traffic.fault("lose.once"):
                assert traffic.call("plus") == "UNAVAILABLE"
                await_alerts(hung)
                assert not pod.passes("liveness")
        await_alerts(down)

        for group in api("rules")["groups"]:
            assert {rule["health"] for rule in group["rules"]} == {"ok"}, group
            if group["file"].endswith("other-rules"):
                raised = [rule["name"] for rule in group["rules"] if rule.get("alerts")]
                assert raised == ["FuselineDown"]
