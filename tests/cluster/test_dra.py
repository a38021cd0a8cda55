"""What only claims can ask for."""

from harness import GIB, GPU_A, GPU_B, eventually


def start(cluster, name, requests, parameters=None, script="", **fields):
    cluster.create(cluster.claim(name, requests, parameters), cluster.pod(name, script, claims=[name], **fields))


def test_a_claim_sets_memory_compute_weight_priority_and_swap(cluster):
    cluster.install("dra", "gpus")
    published = cluster.get("resourceslices")["items"]
    sizes = {
        each["attributes"]["uuid"]["string"]: each["capacity"]["memory"]["value"]
        for resource_slice in published
        for each in resource_slice["spec"]["devices"]
    }
    assert sizes == {GPU_A: "16Gi", GPU_B: "8Gi"}
    start(cluster, "big", [{"memory": "9G", "compute": "12.5"}], {"weight": 300, "Priority": "High", "swap": True})
    cluster.output("big")
    start(cluster, "whole", [{}])
    eventually(lambda: set(cluster.slices()) == {"default.big.main", "default.whole.main"}, 60)
    big, whole = cluster.slices()["default.big.main"], cluster.slices()["default.whole.main"]
    assert (big["weight"], big["priority"], big["swappable"], big["compute_cap_percent"]) == (300, "high", True, 12.5)
    assert (big["devices"][0]["uuid"], big["devices"][0]["memory_limit_bytes"]) == (GPU_A, 9 * 10**9)
    assert (whole["devices"][0]["memory_limit_bytes"], whole["compute_cap_percent"]) == (8 * GIB, None)


def test_the_scheduler_counts_minimums(cluster):
    cluster.install("dra", "gpus")
    for name in "abc":
        start(cluster, name, [{"memory": "64Mi", "minCompute": "60"}])
        if name != "c":
            cluster.output(name)
    eventually(lambda: "cannot allocate all claims" in cluster.describe("c"), 60)
    placed = [(each["devices"][0]["uuid"], each["compute_min_percent"]) for each in cluster.slices().values()]
    assert sorted(placed) == [(GPU_A, 60), (GPU_B, 60)]

    start(cluster, "d", [{"memory": "64Mi", "minCompute": "30", "compute": "20"}])
    eventually(lambda: "a minimum of 30% is above the cap of 20%" in cluster.describe("d"), 60)


def test_bad_parameters_fail_their_own_claim_with_a_message(cluster):
    cluster.install("dra", "pocl")
    bad = {
        "parameter wieght '3': there is no such parameter": {"wieght": 3},
        "parameter weight '0'": {"weight": 0},
        "parameter priority 'urgent'": {"priority": "urgent"},
        "cannot swap": {"swap": True},
    }
    for number, parameters in enumerate([*bad.values(), {"weight": "7"}]):
        start(cluster, f"p{number}", [{"memory": "64Mi"}], parameters)
    for number, message in enumerate(bad):
        eventually(lambda number=number, message=message: message in cluster.describe(f"p{number}"), 60)
    cluster.output("p4")
    assert [entry["weight"] for entry in cluster.slices().values()] == [7]


def test_pods_that_share_a_claim_share_a_slice_across_a_crash(cluster):
    cluster.install("dra", "pocl")
    hold = "import time; from cl import *; c = context_on(devices()[0])"
    hold += "; make(cl.clCreateBuffer, c, READ_WRITE, c_size_t(2**26), None)"
    script = (
        f"""python3 -c '{hold}; open("/tmp/held", "w"); time.sleep(600)' & until [ -e /tmp/held ]; do sleep 0.1; done"""
    )
    start(cluster, "shared", [{"memory": "256Mi"}], script=script)
    cluster.output("shared")
    cluster.kill_own_process()
    cluster.restart_kubelet()  # it prepares its claims again
    cluster.create(cluster.pod("other", "python3 /clients/fill.py opencl", claims=["shared"]))
    assert cluster.output("other") == ["256", "192"]


def test_a_container_with_two_claims_is_stopped_with_the_reason(cluster):
    cluster.install("dra", "pocl")
    claims = [cluster.claim(name, [{"memory": "64Mi"}]) for name in "ab"]
    cluster.create(*claims, cluster.pod("pod", claims=["a", "b"]))
    eventually(lambda: "put the requests in one claim" in cluster.describe("pod"), 60)


def test_the_account_may_do_only_what_the_driver_needs(cluster):
    cluster.install("dra", "pocl")
    assert cluster.rights("gpuslice") == {
        "resourceslices.resource.k8s.io [] [] [get list create update delete]",
        "resourceclaims.resource.k8s.io [] [] [get]",
        "nodes [] [] [get]",
        "pods [] [] [get]",
        "events [] [] [create]",
    }
