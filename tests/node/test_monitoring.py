"""The chart's alerts and dashboard, by Prometheus's own tool."""

import json
import re
import subprocess

import pytest
from harness import GPU_A, ROOT, eventually, python

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only]

FILES = ROOT / "deploy/chart/files"


def promtool(*words, text=None):
    done = subprocess.run(["promtool", *words], input=text, text=True, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_queries_are_valid_and_name_metrics_that_exist(kubelet, cuda, tmp_path):
    queries = [
        each["expr"]
        for panel in json.loads((FILES / "dashboard.json").read_text())["panels"]
        for each in panel["targets"]
    ]
    rules = [{"record": f"q{i}", "expr": each.replace("$__rate_interval", "1m")} for i, each in enumerate(queries)]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules", FILES / "alerts.yaml")

    kubelet.plugin()
    kubelet.container(kubelet.allocate(f"{GPU_A}-0"), python("input()"))
    eventually(cuda.slices)
    page = kubelet.get("/metrics")[1]
    promtool("check", "metrics", text=page.replace("modelName", "model"))  # it frowns on dcgm-exporter's spelling
    named = set(re.findall(r"gpuslice_\w+", " ".join(queries) + (FILES / "alerts.yaml").read_text()))
    assert named <= set(re.findall(r"gpuslice_\w+", page))


def test_a_pod_that_is_not_limited_raises_an_alert(tmp_path):
    labels = {"namespace": "team", "pod": "a"}
    expected = {
        "exp_labels": labels | {"severity": "warning"},
        "exp_annotations": {"summary": "team/a has loaded no guest, so it sees no device"},
    }
    case = {
        "input_series": [{"series": 'gpuslice_slice_unenforced{namespace="team",pod="a"}', "values": "0 0 1 1 1"}],
        "interval": "1m",
        "alert_rule_test": [
            {"eval_time": "1m", "alertname": "GpusliceSliceNotEnforced", "exp_alerts": []},
            {"eval_time": "4m", "alertname": "GpusliceSliceNotEnforced", "exp_alerts": [expected]},
        ],
    }
    (tmp_path / "case").write_text(json.dumps({"rule_files": [str(FILES / "alerts.yaml")], "tests": [case]}))
    promtool("test", "rules", tmp_path / "case")
