"""What the chart makes of its values."""

import json

import pytest
import yaml
from harness import ROOT


def render(cluster, values, *flags, status=0):
    text = cluster.script(
        "exec", "helm", "template", ROOT / "deploy/chart", *flags, "-f", "-", text=json.dumps(values), status=status
    )
    return text if status else {each["kind"]: each for each in yaml.safe_load_all(text) if each}


def node_pod(cluster, values, *flags):
    return render(cluster, values, *flags)["DaemonSet"]["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("values", "message"),
    [({"mode": "both"}, "mode"), ({"setings": {}}, "setings"), ({"webhook": {"enabled": True}}, "needs mode: dra")],
)
def test_a_bad_value_is_named(running_cluster, values, message):
    assert message in render(running_cluster, values, status=1)


def test_another_kubelet_directory_does_not_move_the_device_plugins(running_cluster):
    volumes = node_pod(running_cluster, {"kubeletDir": "/data/kubelet"})["volumes"]
    paths = {each["hostPath"]["path"] for each in volumes if "hostPath" in each}
    assert {"/data/kubelet/pod-resources", "/var/lib/kubelet/device-plugins"} <= paths


@pytest.mark.parametrize(
    ("settings", "added"),
    [
        ({}, None),
        ({"deviceListStrategy": ["volume-mounts"]}, ["SYS_ADMIN"]),
        ({"mig-strategy": "mixed"}, ["SYS_ADMIN"]),
    ],
)
def test_it_has_the_capabilities_that_its_settings_need(running_cluster, settings, added):
    [container] = node_pod(running_cluster, {"settings": settings})["containers"]
    assert container["securityContext"]["capabilities"].get("add") == added
    assert ("NVIDIA_MIG_MONITOR_DEVICES" in str(container["env"])) == ("mig-strategy" in settings)


def test_under_the_operator_it_keeps_to_nodes_with_gpus(running_cluster):
    assert "gpu.present" not in str(node_pod(running_cluster, {}))
    assert "gpu.present" in str(node_pod(running_cluster, {}, "--api-versions=nvidia.com/v1/ClusterPolicy"))


def test_it_takes_nvidias_runtime_class_if_there_is_one(running_cluster):
    running_cluster.create(
        {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "runc"}
    )
    try:
        assert node_pod(running_cluster, {}, "--dry-run=server")["runtimeClassName"] == "nvidia"
    finally:
        running_cluster.kubectl("delete", "runtimeclass", "nvidia")


def test_monitoring_and_cert_manager(running_cluster):
    values = {name: {"enabled": True} for name in ("serviceMonitor", "alerts", "dashboard")}
    made = render(running_cluster, values | {"mode": "dra", "webhook": {"enabled": True, "certManager": True}})
    assert made["ServiceMonitor"]["spec"]["endpoints"][0]["honorLabels"]
    assert made["PrometheusRule"]["spec"] == yaml.safe_load((ROOT / "deploy/chart/files/alerts.yaml").read_text())
    assert "Secret" not in made
    assert made["Certificate"]["spec"]["secretName"] == made["Deployment"]["metadata"]["name"]
