#!/usr/bin/python3
"""Measure gpuslice-node on the cluster of tests/cluster/cluster.sh, with 8 PoCL devices: kubernetes.py [CHECK]..."""

import importlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
SCRIPT = ROOT / "tests/cluster/cluster.sh"
DEVICES, SPLIT, NODES, CLAIMS = 8, 100, 100, 1000


def inside(*command: str, text: str = "") -> str:
    return subprocess.check_output([SCRIPT, "exec", *command], input=text, text=True)


def listed(kind: str) -> list[Json]:
    return list(json.loads(inside("kubectl", "get", kind, "-o", "json"))["items"])


def create(objects: list[Json]) -> None:
    whole = {"apiVersion": "v1", "kind": "List", "items": objects}
    inside("kubectl", "create", "--validate=false", "-f", "-", text=json.dumps(whole))


def wait_for(condition: Callable[[], object], pause: float = 0.5) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the cluster did not get there in 10 minutes")
        time.sleep(pause)


@contextmanager
def node(*arguments: str) -> Iterator[str]:
    """Runs gpuslice-node in the cluster, and gives its PID there."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as home:
        user, server = (
            json.loads(inside("kubectl", "config", "view", "--raw", "-o", "json"))[part][0]
            for part in ("users", "clusters")
        )
        Path(home, "token").write_text(user["user"]["token"])
        Path(home, "ca.crt").symlink_to(server["cluster"]["certificate-authority"])
        variables = ["KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=6443", "OCL_ICD_VENDORS=pocl.icd"]
        variables += [f"POCL_DEVICES={' '.join(['pthread'] * DEVICES)}", f"LD_LIBRARY_PATH={ROOT}/build/tests/no_gpu"]
        flags = [
            "--allow-cpu",
            "--node-name=127.0.0.1",
            f"--service-account-dir={home}",
            f"--gpuslice-state-dir={home}/state",
        ]
        command = ["sh", "-c", 'echo $$; exec "$@"', "-", "env", *variables, f"{ROOT}/build/bin/gpuslice-node"]
        with subprocess.Popen(
            [SCRIPT, "exec", *command, *arguments, *flags], stdout=subprocess.PIPE, text=True
        ) as process:
            assert process.stdout
            pid = process.stdout.readline().strip()
            try:
                yield pid
            finally:
                inside("kill", pid)


def allocate() -> Json:
    """Allocate's time as a client sees it: each virtual device twice, so the second round replaces a slice."""
    sys.path.append(str(ROOT / "build/generated"))
    api = importlib.import_module("device_plugin_pb2")
    with node("device-plugin", f"--device-split-count={SPLIT}") as pid:
        wait_for(lambda: listed("nodes")[0]["status"]["allocatable"].get("nvidia.com/gpu") == str(DEVICES * SPLIT))
        plugins = Path(inside("printenv", "HOME").strip(), "var-lib/kubelet/device-plugins")
        times = []
        with grpc.insecure_channel(f"unix:{next(plugins.glob('gpuslice-*.sock'))}") as channel:
            listing = next(
                channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch", None, api.Listing.FromString)(b"")
            )
            call = channel.unary_unary("/v1beta1.DevicePlugin/Allocate")
            for device in [*listing.devices] * 2:
                request = api.Containers(containers=[{"ids": [device.id]}]).SerializeToString()
                began = time.perf_counter()
                call(request)
                times.append((time.perf_counter() - began) * 1000)
        peak = int(inside("awk", "/VmHWM/ {print $2}", f"/proc/{pid}/status"))
    p99 = statistics.quantiles(times, n=100)[98]
    return {
        "calls": len(times),
        "median_ms": round(statistics.median(times), 2),
        "p99_ms": round(p99, 2),
        "peak_mib": round(peak / 1024, 1),
    }


def simulated_node(name: str, published: list[Json]) -> list[Json]:
    room = {"cpu": "64", "memory": "512Gi", "pods": "110"}
    pools = {f"{name}-{i}": spec for i, spec in enumerate(published)}
    return [
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"simulated": "yes"}},
            "status": {"capacity": room, "allocatable": room},
        },
        *(
            {
                "apiVersion": "resource.k8s.io/v1",
                "kind": "ResourceSlice",
                "metadata": {"name": pool},
                "spec": spec | {"nodeName": name, "pool": spec["pool"] | {"name": pool}},
            }
            for pool, spec in pools.items()
        ),
    ]


def pod_and_claim(name: str, mib: int, compute: int) -> list[Json]:
    exactly = {"deviceClassName": "gpuslice", "capacity": {"requests": {"memory": f"{mib}Mi", "compute": compute}}}
    claim = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
    pod = {
        "nodeSelector": {"simulated": "yes"},
        "tolerations": [{"operator": "Exists"}],  # no kubelet reports for these nodes
        "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
        "containers": [{"name": "main", "image": "none", "resources": {"claims": [{"name": "gpu"}]}}],
    }
    return [
        {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": name}, "spec": claim},
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": pod},
    ]


def in_mib(quantity: str) -> int:
    return int(quantity[:-2]) * {"Mi": 1, "Gi": 1024}[quantity[-2:]]


def schedule() -> Json:
    """The stock scheduler, on copies of the ResourceSlices that the driver publishes."""
    with node("dra"):
        wait_for(lambda: len(listed("resourceslices")) == DEVICES)
        published = [each["spec"] for each in listed("resourceslices")]
    classes = inside("helm", "template", f"{ROOT}/deploy/chart", "--set=mode=dra", "--show-only=templates/dra.yaml")
    inside("kubectl", "create", "-f", "-", text=classes)
    create([each for number in range(NODES) for each in simulated_node(f"node{number}", published)])
    size, chance = in_mib(published[0]["devices"][0]["capacity"]["memory"]["value"]), random.Random(1)
    asked = {f"c{i}": (size * chance.randint(5, 70) // 100, chance.randint(5, 70)) for i in range(CLAIMS)}
    began = time.monotonic()
    create([each for name, amounts in asked.items() for each in pod_and_claim(name, *amounts)])
    wait_for(lambda: not inside("kubectl", "get", "pods", "--field-selector=spec.nodeName=", "-o", "name"), 2)
    took = time.monotonic() - began

    memory, compute, claims = Counter[str](), Counter[str](), listed("resourceclaims")
    for claim in claims:
        [result] = claim["status"]["allocation"]["devices"]["results"]
        device = f"{result['pool']}/{result['device']}"
        memory[device] += asked[claim["metadata"]["name"]][0]
        compute[device] += asked[claim["metadata"]["name"]][1]
    over = [device for device in memory if memory[device] > size or compute[device] > 100]
    return {"placed": len(claims), "seconds": round(took), "devices_used": len(memory), "overcommitted": len(over)}


#: Sends 100 reviews a second for 20 s. Each pod asks for an amount that is new, one time in ten.
REVIEWER = """
import http.client, json, ssl, time
client = http.client.HTTPSConnection("127.0.0.1", 9443, context=ssl._create_unverified_context())
client.connect()
client.sock.setsockopt(6, 1, 1)
began = time.monotonic()
for number in range(2000):
    limits = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": str(100 + number // 10)}
    pod = {"metadata": {}, "spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]}}
    due = began + number / 100
    time.sleep(max(0, due - time.monotonic()))
    request = {"uid": "1", "kind": {"kind": "Pod"}, "namespace": "default", "object": pod}
    client.request("POST", "/mutate", json.dumps({"request": request}))
    assert json.load(client.getresponse())["response"]["patch"]
    print(1000 * (time.monotonic() - due))
"""


def webhook() -> Json:
    """From when each review is due until its answer has been read."""
    keys = inside("printenv", "HOME").strip() + "/pki"
    with node("webhook", "--listen-address=127.0.0.1:9443", f"--tls-dir={keys}"):
        time.sleep(2)
        times = [float(line) for line in inside("python3", "-c", REVIEWER).split()]
    p99 = statistics.quantiles(times, n=100)[98]
    return {"reviews": len(times), "median_ms": round(statistics.median(times), 2), "p99_ms": round(p99, 2)}


def main() -> None:
    subprocess.run([SCRIPT, "up"], check=True, stdout=sys.stderr)
    try:
        for check in (webhook, allocate, schedule):
            if sys.argv[1:] and check.__name__ not in sys.argv:
                continue
            print(json.dumps({"check": check.__name__, **check()}), flush=True)
    finally:
        subprocess.run([SCRIPT, "down"], check=True)


if __name__ == "__main__":
    main()
