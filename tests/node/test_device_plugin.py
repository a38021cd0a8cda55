"""The device plugin's side of the protocol, on the test driver's GPUs of 16 and 8 GiB."""

import random
import shutil
import signal
import time
from collections import Counter

import pytest
from harness import GIB, GPU_A, GPU_B, MIB, eventually, python

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only, pytest.mark.usefixtures("cuda")]

HOLDER = """
    import sys
    from gpu import *
    use()
    print("ready")
    for line in sys.stdin:
        print(allocate(int(line) * MIB) is not None)
"""


def start_holder(kubelet, *ids):
    container = kubelet.container(kubelet.allocate(*ids), python(HOLDER))
    assert container.line() == "ready"
    return container


def devices_of(kubelet, *ids):
    """Each device's limit in MiB and its cap, as `ps` on the host shows them."""
    container = start_holder(kubelet, *ids)
    [entry] = kubelet.machine.slices().values()
    container.finish()
    return {each["uuid"]: (each["memory_limit_bytes"] / MIB, each["compute_cap_percent"]) for each in entry["devices"]}


def test_each_device_is_two_virtual_devices_by_default(kubelet):
    kubelet.plugin()
    assert kubelet.announcement.version == "v1beta1"
    assert kubelet.health() == {f"{gpu}-{part}": "Healthy" for gpu in (GPU_A, GPU_B) for part in (0, 1)}
    assert devices_of(kubelet, f"{GPU_A}-1") == {GPU_A: (8192, 50)}


def test_a_container_gets_each_device_once_with_the_sum_of_its_parts(kubelet):
    kubelet.plugin("--device-split-count 5 --device-memory-scaling 0.9 --device-cores-scaling 2")
    ids = (f"{GPU_B}-4", f"{GPU_A}-0", f"{GPU_A}-3")
    assert devices_of(kubelet, *ids) == {GPU_A: (2 * 2949, 80), GPU_B: (1474, 40)}
    assert devices_of(kubelet, *(f"{GPU_B}-{part}" for part in range(3))) == {GPU_B: (3 * 1474, None)}
    assert kubelet.allocate(*ids).variables["NVIDIA_VISIBLE_DEVICES"] == f"{GPU_A},{GPU_B}"


def test_scaling_above_one_makes_slices_swap(kubelet, cuda):
    kubelet.plugin("--device-memory-scaling 1.1", {"TEST_DRIVER_MIG": 1})
    assert devices_of(kubelet, f"{GPU_A}-0", f"{GPU_A}-1") == {GPU_A: (16384, None)}
    container = start_holder(kubelet, f"{GPU_A}-0")
    assert container.ask(64) == "True"
    [(name, entry)] = cuda.slices().items()
    assert (entry["swappable"], entry["devices"][0]["memory_limit_bytes"]) == (True, 9011 * MIB)
    cuda.gpuslice("suspend", name)
    assert kubelet.metrics().one("gpuslice_slice_memory_swapped_bytes", slice=name) >= 64 * MIB


def test_an_unknown_id_is_refused_by_name_and_nothing_is_made(kubelet, cuda):
    kubelet.plugin()
    with pytest.raises(Exception, match=f"no virtual device called '{GPU_A}-2'"):
        kubelet.allocate(f"{GPU_A}-0", f"{GPU_A}-2")
    assert list(cuda.state.glob("slice.*/key-v1")) == []


def test_how_nvidias_runtime_is_told(kubelet, tmp_path):
    (tmp_path / "dev").mkdir()
    for name in ("nvidiactl", "nvidia0", "nvidia1"):
        (tmp_path / "dev" / name).touch()
    kubelet.plugin(
        "--device-list-strategy volume-mounts --device-id-strategy index "
        f"--pass-device-specs --nvidia-driver-root {tmp_path}"
    )
    allocation = kubelet.allocate(f"{GPU_B}-0")
    assert allocation.variables["NVIDIA_VISIBLE_DEVICES"] == "/var/run/nvidia-container-devices"
    assert allocation.mounts[-1].container_path == "/var/run/nvidia-container-devices/1"
    nodes = {node.container_path: node.host_path for node in allocation.nodes}
    assert "/dev/nvidia0" not in nodes
    assert (nodes["/dev/nvidia1"], nodes["/dev/nvidiactl"]) == (f"{tmp_path}/dev/nvidia1", f"{tmp_path}/dev/nvidiactl")


@pytest.mark.parametrize("policy", ["spread", "pack"])
def test_preferences_are_valid_and_follow_the_policy(kubelet, policy):
    kubelet.plugin(f"--device-split-count 12 --allocation-policy {policy}")
    chance = random.Random(5)
    for _ in range(200):
        available = chance.sample(sorted(kubelet.health()), chance.randint(1, 24))
        count = chance.randint(1, len(available))
        required = available[: chance.choice([0, chance.randint(0, count)])]
        chosen = kubelet.prefer(available, count, required)
        assert len(set(chosen)) == count
        assert set(required) <= set(chosen) <= set(available)
        free, taken = (Counter(each.rsplit("-", 1)[0] for each in ids) for ids in (available, chosen))
        if required:
            continue
        if policy == "spread":
            assert len(taken) == min(count, len(free))
            assert max(free[gpu] for gpu in taken) == max(free.values())
        elif enough := [left for left in free.values() if left >= count]:
            assert [free[gpu] for gpu in taken] == [min(enough)]


def test_xid_79_makes_a_gpus_parts_unhealthy_until_it_recovers_and_xid_31_does_not(kubelet, tmp_path):
    xid = tmp_path / "xid"
    xid.write_text("31")
    kubelet.plugin(variables={"TEST_DRIVER_XID": xid})

    def unhealthy():
        return [name for name, health in kubelet.health().items() if health != "Healthy"]

    time.sleep(2.5)
    assert unhealthy() == []
    xid.write_text("79")
    assert eventually(unhealthy) == [f"{GPU_A}-0", f"{GPU_A}-1"]
    time.sleep(7)  # longer than a passing fault counts
    assert kubelet.metrics().one("gpuslice_device_healthy", UUID=GPU_A) == 0
    xid.write_text("0")
    eventually(lambda: not unhealthy())


def test_mig_instances_are_listed_once_and_not_split(kubelet):
    kubelet.plugin("--device-split-count 3", {"TEST_DRIVER_MIG": 1})
    instances = [f"MIG-00000000-0000-0000-0000-00000000000{number}" for number in (1, 2)]
    assert kubelet.health() == dict.fromkeys([f"{GPU_A}-{part}" for part in range(3)] + instances, "Healthy")
    allocation = kubelet.allocate(instances[1])
    assert (allocation.variables, len(allocation.mounts)) == ({"NVIDIA_VISIBLE_DEVICES": instances[1]}, 0)


def test_it_registers_at_its_own_start_and_at_the_kubelets(kubelet):
    kubelet.spawn("device-plugin")
    kubelet.accept(20)
    eventually(lambda: kubelet.get("/readyz")[0] == 200)
    kubelet.stop()
    eventually(lambda: kubelet.get("/readyz")[0] == 503)
    assert kubelet.get("/healthz") == (200, "ok\n")
    kubelet.start()
    kubelet.accept(20)
    assert len(kubelet.health()) == 4


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_a_restart_with_new_settings_leaves_a_running_container_alone(kubelet, ending, status):
    plugin = kubelet.plugin("--device-split-count 16")
    allocation = kubelet.allocate(f"{GPU_A}-9")
    container = kubelet.container(allocation, python(HOLDER))
    assert (container.line(), container.ask(600)) == ("ready", "True")
    plugin.send_signal(ending)
    plugin.finish(status)
    assert container.ask(600) == "False"
    kubelet.plugin("--device-split-count 2")
    kubelet.pre_start(f"{GPU_A}-9")
    assert kubelet.container(allocation, python(HOLDER)).communicate("600\n100\n")[0] == "ready\nFalse\nTrue\n"


def test_after_a_reboot_the_kubelets_saved_answer_still_works(kubelet, cuda):
    plugin = kubelet.plugin()
    allocation = kubelet.allocate(f"{GPU_B}-1")
    plugin.kill()
    plugin.wait()
    shutil.rmtree(cuda.state)
    kubelet.plugin()
    kubelet.pre_start(f"{GPU_B}-1")
    assert kubelet.container(allocation, python(HOLDER)).communicate("4096\n")[0] == "ready\nFalse\n"


def test_an_ended_pods_slice_is_reclaimed_and_a_waiting_ones_is_not(kubelet, cuda):
    plugin = kubelet.plugin()
    for part in (0, 1):
        kubelet.allocate(f"{GPU_A}-{part}")
        kubelet.list_pod(f"pod{part}", f"{GPU_A}-{part}")
    eventually(lambda: len(kubelet.metrics().all("gpuslice_slice_processes")) == 2)
    plugin.kill()
    plugin.wait()
    del kubelet.pods.pods[0]
    kubelet.plugin()
    eventually(lambda: len(list(cuda.state.glob("slice.*/key-v1"))) == 1)
    assert [path.read_text() for path in cuda.state.glob("slice.*/key-v1")] == [f"{GPU_A}-1\n"]


def test_the_host_may_reserve_only_what_is_not_advertised(kubelet, cuda):
    early = cuda.hold("--device 1 --memory 8G")
    kubelet.plugin("--device-memory-scaling 0.75")
    start_holder(kubelet, f"{GPU_A}-0")
    assert "4 GiB unreserved" in cuda.refused("run", "--device", "0", "--memory", "5G", "--", "true")
    cuda.hold("--device 0 --memory 4G")
    assert start_holder(kubelet, f"{GPU_B}-0").ask(1) == "True"
    early.finish()
    assert [device["memory_reserved_bytes"] for device in cuda.devices()] == [16 * GIB, 6 * GIB]


def test_metrics_name_the_pod_as_dcgm_exporter_does(kubelet, cuda):
    kubelet.plugin()
    container = start_holder(kubelet, f"{GPU_B}-0")
    assert (container.ask(100), container.ask(4096)) == ("True", "False")
    name = 'odd"\\\nname'
    kubelet.list_pod(name, f"{GPU_B}-0")
    cuda.hold("--name local --device 0")
    eventually(lambda: "team.odd___name.main" in cuda.slices())
    metrics, used = kubelet.metrics(), cuda.use("team.odd___name.main")["memory_used_bytes"]
    labels = {"namespace": "team", "pod": name, "container": "main", "UUID": GPU_B, "gpu": "1"}
    assert metrics.one("gpuslice_slice_memory_limit_bytes", **labels) == 4 * GIB
    assert metrics.one("gpuslice_slice_memory_used_bytes", **labels) == used > 100 * MIB
    assert metrics.one("gpuslice_slice_compute_cap_ratio", **labels) == 0.5
    assert metrics.one("gpuslice_slice_refused_allocations_total", **labels) == 1
    assert metrics.one("gpuslice_device_memory_used_bytes", UUID=GPU_B, modelName="Test GPU B") == used
    assert metrics.one("gpuslice_slice_weight", slice="local", pod="") == 100
    assert metrics.one("gpuslice_slice_compute_min_ratio", **labels) == 0


def test_a_pod_and_a_command_on_the_host_take_turns(kubelet, cuda):
    kubelet.plugin("--device-cores-scaling 2")
    start = time.monotonic() + 1.5
    load = cuda.client("load", 1000, 20, "eager", start, start + 3)
    pod = kubelet.container(kubelet.allocate(f"{GPU_A}-0"), load)
    host = cuda.start("--device 0 --weight 300", load)
    shares = [sum(map(float, process.finish().split())) / 3 for process in (pod, host)]
    assert shares[0] / sum(shares) == pytest.approx(0.25, abs=0.12)


def test_a_pod_below_a_command_on_the_host_has_a_short_time_slice(kubelet, time_slices):
    kubelet.plugin("--device-cores-scaling 2")
    now = time.monotonic()
    load = time_slices.client("load", 1000, 1, "eager", now, now + 60)
    kubelet.container(kubelet.allocate(f"{GPU_A}-0"), load).line()
    time_slices.start("--device 0 --priority high --compute 10% --min-compute 5%", load).line()
    log = time_slices.home / "gpus.time-slices"
    eventually(lambda: any(int(line.split()[-1]) < 400 for line in log.read_text().splitlines()))
    assert sorted(kubelet.metrics().all("gpuslice_slice_compute_min_ratio")) == [0, 0.05]


def test_hsa_pods_get_their_size_and_masks_of_their_own(kubelet, hsa):
    kubelet.plugin("--device-split-count 4")
    radeon = hsa.devices()[2]["uuid"]
    program = "from hsa import *; [_, gpu] = agents(); new_queue(gpu); print(size(pools(gpu)[0]), last_mask())"
    allocations = [kubelet.allocate(f"{radeon}-0"), kubelet.allocate(f"{radeon}-1", f"{radeon}-2")]
    (small, first), (large, second) = (
        map(int, kubelet.container(each, python(program)).finish().split()) for each in allocations
    )
    assert (small, large) == (4 * GIB, 8 * GIB)
    assert (first.bit_count(), second.bit_count(), first & second) == (14, 30, 0)
    assert list(allocations[0].variables) == ["ROCR_VISIBLE_DEVICES"]


def test_a_split_that_hsa_cannot_cap_is_refused(kubelet, hsa):
    assert "is capped in pairs of its 40 compute units" in kubelet.refused("device-plugin", "--device-split-count=25")
