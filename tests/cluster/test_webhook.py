"""Other tools' manifests, unchanged, on the test driver's GPUs of 16 and 8 GiB."""

import json

import pytest
from harness import GIB, GPU_A, GPU_B, eventually

SIZES = """python3 -c 'from gpu import *
for i in range(len(uuids())): use(i); print(free_and_total()[1] // MIB)'"""
DRIVER = [{"name": "LD_LIBRARY_PATH", "value": "/driver"}]


@pytest.fixture
def hooked(cluster):
    cluster.install("dra", "gpus", webhook=True)
    # The last test's devices had other sizes. A refusal makes the webhook read them again.
    assert "16384 MiB" in dry_run(cluster, pod(cluster, "a", {"nvidia.com/gpumem": 10**6}), status=1)
    return cluster


def pod(cluster, name, limits=None, annotations=None, scheduler=None, **options):
    result = cluster.pod(name, SIZES, resources={"limits": limits or {}}, env=DRIVER, **options)
    result["metadata"]["annotations"] = annotations or {}
    return result | {"spec": result["spec"] | {"schedulerName": scheduler}}


def workload(kind, template):
    labels = {"app": kind.lower()}
    spec = {"template": {"metadata": template["metadata"] | {"labels": labels}, "spec": template["spec"]}}
    if kind == "Deployment":
        spec["template"]["spec"]["restartPolicy"] = "Always"
        spec["selector"] = {"matchLabels": labels}
    version = "apps/v1" if kind == "Deployment" else "batch/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": kind.lower()}, "spec": spec}


def dry_run(cluster, manifest, **options):
    return cluster.kubectl("create", "--dry-run=server", "-o", "json", "-f", "-", text=json.dumps(manifest), **options)


def test_each_tools_pod_sees_the_memory_that_it_asked_for(hooked):
    on_b, not_b = {"nvidia.com/use-gpuuuid": f" {GPU_B},x"}, {"nvidia.com/nouse-gputype": "gpu b"}
    hami = {"nvidia.com/gpumem": 1000, "nvidia.com/gpucores": 30, "nvidia.com/priority": 0}
    cases = {
        "hami": ((hami, on_b, "hami-scheduler"), ["1000"]),
        "small": (({"nvidia.com/gpumem-percentage": 10}, on_b), ["819"]),
        "large": (({"nvidia.com/gpu": 1, "nvidia.com/gpumem-percentage": 10}, not_b), ["1638"]),
        "fraction": (({}, {"gpu-fraction": "0.125"} | not_b, "kai-scheduler"), ["2048"]),
        "kai": (({}, {"gpu-memory": "700", "gpu-fraction-num-devices": "2"}), ["700", "700"]),
        "newer": (({}, {"nvidia.com/container.main.gpu-memory.request": "1Gi"}), ["1024"]),
        "volcano": (({"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": 900}, {}, "volcano"), ["900"]),
    }
    hooked.create(*(pod(hooked, name, *asked) for name, (asked, _) in cases.items()))
    assert {name: hooked.output(name) for name in cases} == {name: sizes for name, (_, sizes) in cases.items()}
    entry = eventually(lambda: hooked.slices().get("default.hami.main"))
    assert (entry["priority"], entry["compute_cap_percent"], entry["devices"][0]["uuid"]) == ("high", 30, GPU_B)


def test_workloads_and_init_containers_have_claims_that_end_with_their_pods(hooked):
    whole = pod(hooked, "a", {"nvidia.com/gpu": 1}, {"nvidia.com/use-gpuuuid": GPU_A}, init=SIZES)
    two = pod(hooked, "b", {"nvidia.com/gpumem": 800})
    two["spec"]["containers"].append(two["spec"]["containers"][0] | {"name": "second"})
    hooked.create(workload("Deployment", whole), workload("Job", two))
    deployed, job = eventually(lambda: len(names := sorted(hooked.phases())) == 2 and names)
    assert (hooked.output(deployed), hooked.output(job)) == ([str(16 * GIB >> 20)], ["800"])
    assert hooked.kubectl("logs", deployed, "--container=first") == "16384\n"
    assert len(hooked.get("resourceclaims")["items"]) == 3
    hooked.kubectl("delete", "deployments,jobs", "--all")
    eventually(lambda: not hooked.get("resourceclaims")["items"], 60)


def test_a_dry_run_makes_nothing_and_a_second_review_changes_nothing(hooked):
    once = json.loads(dry_run(hooked, pod(hooked, "a", {}, {"gpu-fraction": "0.5"}, "kai-scheduler")))
    assert (len(once["spec"]["resourceClaims"]), once["spec"]["schedulerName"]) == (1, "default-scheduler")
    assert json.loads(dry_run(hooked, once))["spec"] == once["spec"]
    assert hooked.get("resourceclaimtemplates")["items"] == []

    ignored = pod(hooked, "a", {"nvidia.com/gpu": 1}, scheduler="hami-scheduler")
    ignored["metadata"]["labels"] = {"hami.io/webhook": "ignore"}
    assert "hami-scheduler" in dry_run(hooked, ignored)
    assert "volcano" not in dry_run(hooked, pod(hooked, "a", scheduler="volcano"))


def test_a_bad_request_is_refused_with_its_field_and_the_cause(hooked):
    cases = [
        ({"nvidia.com/gpumem": "4Gi"}, {}, "limits[nvidia.com/gpumem]: 4Gi: must be a whole number of MiB"),
        ({"nvidia.com/gpumem": 20000}, {}, "largest GPU has 16384 MiB"),
        ({"nvidia.com/gpucores": 150}, {}, "gpucores]: 150: must be a whole percentage"),
        ({}, {"gpu-fraction": "half"}, "annotations[gpu-fraction]: half: is not a number"),
        ({}, {"gpu-fraction": "0.5", "gpu-fraction-container-name": "x"}, "no such container"),
        ({"nvidia.com/gpu": 1}, {"gpu-memory": "100"}, "keep one"),
        ({"nvidia.com/gpu": 1}, {"nvidia.com/vgpu-mode": "mig"}, "only slices"),
    ]
    for limits, annotations, message in cases:
        assert message in dry_run(hooked, pod(hooked, "a", limits, annotations), status=1)
    assert cases[0][2] in dry_run(hooked, workload("Deployment", pod(hooked, "a", cases[0][0])), status=1)


def test_a_large_or_deep_body_is_refused(hooked):
    program = """if True:
        import http.client, ssl
        for body, size in ((b"", 2**30), (b"[" * 10**5, 10**5)):
            client = http.client.HTTPSConnection("127.0.0.1", 9443, timeout=5, context=ssl._create_unverified_context())
            client.request("POST", "/mutate", body, {"Content-Length": size})
            print(client.getresponse().status)
    """
    assert hooked.script("exec", "python3", "-c", program).split() == ["413", "400"]


def test_it_has_few_rights_and_only_pods_that_ask_for_a_gpu_depend_on_it(hooked):
    assert hooked.rights("gpuslice-webhook") == {
        "resourceslices.resource.k8s.io [] [] [list]",
        "resourceclaimtemplates.resource.k8s.io [] [] [get create]",
    }
    hooked.setup = None
    hooked.kubectl("delete", "--namespace=kube-system", "--cascade=foreground", "deployment/gpuslice-webhook")
    assert "failed calling webhook" in dry_run(hooked, pod(hooked, "a", {"nvidia.com/gpu": 1}), status=1)
    for scheduler in (None, "volcano"):
        assert json.loads(dry_run(hooked, pod(hooked, "a", {"cpu": 1}, scheduler=scheduler)))["kind"] == "Pod"
