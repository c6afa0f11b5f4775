"""What the chart renders, and what it refuses to."""

import json
import re

import pytest
from programs import (
    CHART,
    CPU,
    GUARDS,
    MODELS,
    OPEN,
    SCALED,
    ProgramError,
    chart_pod,
    helm,
    kserve_pod,
    read,
    render,
    run,
)

TLS = {"tls": {"secret": "tls"}}
TOKENS = {"tokens": {"secret": "tokens"}}
PUBLIC = {"service": {"type": "LoadBalancer"}}


@pytest.mark.parametrize("values", [OPEN | CPU, GUARDS | MODELS | SCALED | PUBLIC])
def test_helm_lint_finds_nothing(values):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "Set tokens.secret or tls.clientCaSecret"),
        (TLS, "Set tokens.secret or tls.clientCaSecret"),
        ({"allowUnauthenticated": "false"}, "allowUnauthenticated.*want boolean"),
        (OPEN | TOKENS, "contradicts"),
        ({"tls": {"clientCaSecret": "clients"}}, "needs tls.secret"),
        (OPEN | TLS | PUBLIC, "from outside the cluster"),
        (TOKENS | {"service": {"type": "NodePort"}}, "from outside the cluster"),
        (OPEN | {"image": {}}, "Set image.repository"),
        (TOKENS | {"tls": {"secretName": "tls"}}, "'secretName' not allowed"),
        (TOKENS | {"flags": {"shutdown-timeout": 60}}, "Use shutdown.timeoutSeconds"),
        (TOKENS | {"flags": {"--max-batch": 4}}, "--max-batch"),
        (TOKENS | {"flags": {"precision": "f16"}}, "need models.volume"),
        (TOKENS | {"gpu": {"count": 0.5}}, "gpu/count.*want integer"),
        (TOKENS | {"models": {"volume": {"claimName": "models"}}}, "claimName.*want object"),
        (TOKENS | {"autoscaling": {"enabled": True}}, "needs monitoring.enabled"),
        (TOKENS | {"autoscaling": {"minReplicas": 5}}, "above autoscaling.maxReplicas"),
    ],
)
def test_unsafe_or_mistaken_values_are_refused_with_the_remedy(values, message):
    with pytest.raises(ProgramError, match=message):
        render(values)


def test_gpus_are_asked_for_and_their_taint_is_tolerated():
    pod = chart_pod(OPEN | {"gpu": {"count": 2, "resource": "amd.com/gpu"}})
    assert pod["containers"][0]["resources"]["limits"] == {"memory": "8Gi", "amd.com/gpu": 2}
    assert [toleration["key"] for toleration in pod["tolerations"]] == ["amd.com/gpu"]
    assert "gpu" not in json.dumps(chart_pod(OPEN | CPU))


def test_the_images_are_of_the_servers_version():
    version = run("fuseline-server", "--version").strip()
    assert chart_pod(OPEN)["containers"][0]["image"].endswith(f"fuseline:{version}-gpu")
    assert chart_pod(OPEN | CPU)["containers"][0]["image"].endswith(f"fuseline:{version}-cpu")
    assert kserve_pod()["containers"][0]["image"] == f"fuseline:{version}-gpu"


def test_the_replicas_are_left_to_the_autoscaler():
    assert render(OPEN | {"replicas": 3})["Deployment"]["spec"]["replicas"] == 3
    assert "replicas" not in render(OPEN | SCALED)["Deployment"]["spec"]


def test_the_monitor_finds_each_pod_once_and_the_metrics_are_not_published():
    objects = render(GUARDS | SCALED | PUBLIC)
    monitor = objects["ServiceMonitor"]["spec"]
    wanted = monitor["selector"]["matchLabels"].items()
    for kind, scraped in (("Headless", True), ("Service", False)):
        assert (wanted <= objects[kind]["metadata"]["labels"].items()) == scraped
        ports = [port["name"] for port in objects[kind]["spec"]["ports"]]
        assert (monitor["endpoints"][0]["port"] in ports) == scraped


def test_the_rules_and_the_dashboard_are_those_of_compose_for_the_releases_own_job():
    objects = render(OPEN | SCALED, release="blue")
    rules = json.dumps(objects["PrometheusRule"]["spec"])
    assert set(re.findall(r'job=\\"(.*?)\\"', rules)) == {"serving/fuseline-blue"}
    original = read(CHART / "monitoring" / "rules.yaml")
    assert json.loads(rules.replace("serving/fuseline-blue", "fuseline")) == original
    dashboard = (CHART / "monitoring" / "dashboard.json").read_text()
    assert objects["ConfigMap"]["data"] == {"fuseline.json": dashboard}
