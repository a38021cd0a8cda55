"""What pods get from the device plugin and from the DRA driver alike."""

import json

import pytest
from cluster import USR_MOUNT, USR_VOLUME
from harness import MIB, ROOT, eventually

FILL = "python3 /clients/fill.py"
# Unlike clinfo, this compiles no kernel.
SIZE = "from cl import *; print(info(cl.clGetDeviceInfo, devices()[0], MEMORY_SIZE))"
HOLD = "from gpu import *; import time; use(); allocate(1024 * MIB); open('/tmp/held', 'w'); time.sleep(600)"


class Mode:
    """Equal parts of each device, asked for in the mode's own way."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name

    def install(self, devices, parts):
        settings = {"device-memory-scaling": 0.25} if devices == "pocl" else {}
        if self.name == "device-plugin":
            settings["device-split-count"] = parts
        self.cluster.install(self.name, devices, **settings)
        self.mib = int(min(self.cluster.metrics().all("gpuslice_device_memory_advertised_bytes"))) // MIB // parts

    def objects(self, name, script="", parts=1, **fields):
        if self.name == "device-plugin":
            return [self.cluster.pod(name, script, parts=parts, **fields)]
        claim = self.cluster.claim(name, [{"memory": f"{self.mib}Mi"}] * parts)
        return [claim, self.cluster.pod(name, script, claims=[name], **fields)]

    def start(self, *arguments, **fields):
        self.cluster.create(*self.objects(*arguments, **fields))

    def holds(self, words, parts=1):
        return list(map(int, words)) == [parts * self.mib, parts * self.mib // 32 * 32]


@pytest.fixture(scope="module", params=["device-plugin", "dra"])
def mode(running_cluster, request):
    return Mode(running_cluster, request.param)


def test_pods_see_their_size_and_one_too_many_waits_for_another_to_end(cluster, mode):
    mode.install("pocl", 3)
    mode.start("one", f"{FILL} opencl", securityContext={"runAsUser": 1234})
    mode.start("two", f"{FILL} opencl", parts=2)
    assert mode.holds(cluster.output("one"))
    assert mode.holds(cluster.output("two"), parts=2)

    mode.start("late", f"{FILL} opencl")
    eventually(lambda: "FailedScheduling" in cluster.describe("late"))
    assert cluster.phases()["late"] == "Pending"
    cluster.kubectl("delete", "pod", "one")
    assert mode.holds(cluster.output("late"))
    eventually(lambda: set(cluster.slices()) == {"default.two.main", "default.late.main"})
    labels = {"namespace": "default", "pod": "two", "container": "main"}
    assert cluster.metrics().one("gpuslice_slice_refused_allocations_total", **labels) > 0

    cluster.kubectl("delete", "pods", "--all")
    eventually(lambda: not list(cluster.state.glob("slice.*/key-v1")), 60)


def test_the_example_works(cluster, mode):
    mode.install("pocl", 3)
    text = cluster.kubectl(
        "create", "--dry-run=client", "-o=jsonpath={@}{'\\n'}", "-f", ROOT / f"deploy/examples/{mode.name}.yaml"
    )
    *others, pod = map(json.loads, text.splitlines())
    pod["spec"]["volumes"], pod["spec"]["containers"][0]["volumeMounts"] = [USR_VOLUME], [USR_MOUNT]
    cluster.create(*others, pod)
    eventually(lambda: list(cluster.phases().values()) == ["Succeeded"], 60)
    size = int(cluster.kubectl("logs", pod["metadata"]["name"]).split()[-1])
    assert size == (1024 if mode.name == "dra" else mode.mib) * MIB


def test_killing_the_kubelet_and_our_process_disturbs_no_pod(cluster, mode):
    mode.install("pocl", 3)
    mode.start("early", init="true")
    cluster.output("early")
    mode.start("second", f"{FILL} opencl")
    cluster.output("second")
    cluster.restart_kubelet()
    cluster.kill_own_process()
    mode.start("third", f"{FILL} opencl")
    assert mode.holds(cluster.output("third"))
    assert mode.holds(cluster.execute("early", *FILL.split(), "opencl").split())
    assert set(cluster.phases().values()) == {"Running"}
    assert len(cluster.slices()) == 3


def test_fifty_pods_at_once_each_get_their_own_slice(cluster, mode):
    # The scheduler counts a claim twice while it binds it, and would leave the last of an exact fit for minutes.
    mode.install("pocl", 100 if mode.name == "dra" else 50)
    check = f'python3 -Sc "{SIZE}" | grep -x {mode.mib * MIB}'
    pods = [mode.objects(f"p{i}", check, init=check if i % 3 == 0 else None) for i in range(50)]
    cluster.create(*(each for objects in pods for each in objects))
    eventually(lambda: "Pending" not in cluster.phases().values(), 300)
    for i in range(50):
        assert cluster.output(f"p{i}")[-1] == str(mode.mib * MIB)
    eventually(lambda: set(cluster.slices()) == {f"default.p{i}.main" for i in range(50)}, 60)


def test_nothing_in_a_container_lifts_its_limit_on_nvidia(cluster, mode):
    mode.install("gpus", 4)
    variables = {
        "LD_PRELOAD": "",
        "LD_LIBRARY_PATH": "/driver",
        "NVIDIA_VISIBLE_DEVICES": "all",
        "GPUSLICE_STATE_DIR": "/tmp",
    }
    script = f"""
        {FILL} cuda
        python3 -c "{HOLD}" & echo $!
        until [ -e /tmp/held ]; do sleep 0.1; done
    """
    mode.start("pod", script, env=[{"name": name, "value": value} for name, value in variables.items()])
    size, alone, holder = map(int, cluster.output("pod"))
    eventually(lambda: "default.pod.main" in cluster.slices())
    [device] = cluster.slices()["default.pod.main"]["devices"]
    assert size == device["memory_limit_bytes"] // MIB <= 4096
    assert size - 256 < alone < size

    # A login starts from an empty environment too.
    after = cluster.execute("pod", "env", "-i", *FILL.split(), "cuda").split()
    assert int(after[0]) == size
    assert alone - 1024 - 256 < int(after[1]) <= alone - 1024

    listing = """from ctypes import *; nvml = CDLL("libnvidia-ml.so.1"); nvml.nvmlInit_v2()
gpu, found = c_void_p(), (c_uint * 12)()
nvml.nvmlDeviceGetHandleByIndex_v2(0, byref(gpu)); count = c_uint(2)
print(nvml.nvmlDeviceGetComputeRunningProcesses_v3(gpu, byref(count), found), count.value, found[0])"""
    assert cluster.execute("pod", "python3", "-c", listing).split() == ["0", "1", str(holder)]

    # A program that is linked to the driver, and finds it by the pod's own search path.
    free = cluster.execute("pod", "/clients/cuda_client", "/clients/kernels.ptx", "kills", "0").split()[0]
    assert 0 < int(free) // MIB <= size - 1024
    assert "Read-only" in cluster.execute("pod", "sh", "-c", "echo | tee -a /.gpuslice/slice.*/record", status=1)
    assert "Read-only" in cluster.execute("pod", "tee", "/etc/ld.so.preload", status=1)
