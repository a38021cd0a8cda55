"""The node under changed settings, changed devices and damaged files."""

import os
import time

import pytest
from harness import GIB, GPU_A, GPU_B, eventually, parts, python

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only, pytest.mark.usefixtures("cuda")]

WAITING = python("from gpu import *; use(); print(free_and_total()[1]); input(); print(free_and_total()[1])")


def start_pod(kubelet, name, part):
    container = kubelet.container(kubelet.allocate(part), WAITING)
    container.line()
    kubelet.list_pod(name, part)
    return container


def offered(kubelet):
    return [name[-1] for name, health in kubelet.health().items() if name.startswith(GPU_A) and health == "Healthy"]


def restart(kubelet, plugin, flags=""):
    plugin.terminate()
    plugin.wait()
    return kubelet.plugin(flags)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--device-split-count 4", ["0", "1", "2"]),
        ("--device-split-count 2", ["0", "1"]),
        ("--device-split-count 2 --device-memory-scaling 0.6", ["0"]),
        ("--device-split-count 2 --device-cores-scaling 0.6", ["0"]),
        ("--device-split-count 2 --device-memory-scaling 1.1", ["0"]),
    ],
)
def test_new_settings_offer_only_what_running_pods_leave(kubelet, flags, expected):
    plugin = kubelet.plugin("--devices 0")
    start_pod(kubelet, "old", f"{GPU_A}-0")
    restart(kubelet, plugin, f"--devices 0 {flags}")
    assert offered(kubelet) == expected


def test_withheld_parts_are_refused_and_come_back(kubelet):
    plugin = kubelet.plugin()
    pods = [start_pod(kubelet, f"old{part}", f"{GPU_A}-{part}") for part in (0, 1)]
    restart(kubelet, plugin, "--device-split-count 4")
    with pytest.raises(Exception, match="under other settings"):
        kubelet.allocate(f"{GPU_A}-3")
    pods[1].ask()
    del kubelet.pods.pods[1]
    eventually(lambda: len(offered(kubelet)) == 3)


def test_gpus_that_appear_and_vanish_are_offered_truly(kubelet, build, tmp_path):
    (link := tmp_path / "driver").symlink_to(build / "tests/no_gpu")
    kubelet.plugin("--fail-on-init-error=false", {"LD_LIBRARY_PATH": link})
    for directory, count in (("driver", 4), ("no_gpu", 0)):
        link.unlink()
        link.symlink_to(build / "tests" / directory)
        kubelet.accept(30)
        assert len(kubelet.health()) == count


@pytest.mark.parametrize("harm", [lambda path: path.write_bytes(b"junk" * 600), lambda path: os.truncate(path, 100)])
def test_a_damaged_record_is_mended_under_its_pod(kubelet, cuda, harm):
    kubelet.plugin()
    pod = start_pod(kubelet, "a", f"{GPU_B}-0")
    eventually(lambda: "team.a.main" in cuda.slices())
    [key] = cuda.state.glob("slice.*/key-v1")
    harm(key.with_name("record"))
    eventually(lambda: kubelet.metrics().all("gpuslice_slice_memory_limit_bytes", pod="a"))
    assert pod.ask() == str(4 * GIB)


@pytest.mark.parametrize("file", ["record", "private/ledger"])
def test_what_cannot_be_mended_is_reported_and_made_again_at_the_next_start(kubelet, cuda, file):
    plugin = kubelet.plugin()
    allocation = kubelet.allocate(f"{GPU_B}-0")
    [key] = cuda.state.glob("slice.*/key-v1")
    start_pod(kubelet, "other", f"{GPU_A}-0")
    plugin.kill()
    plugin.wait()
    (key.parent / file).write_bytes(b"junk")
    plugin = kubelet.plugin()
    assert f"{file} is damaged" in plugin.stderr.readline()
    assert kubelet.metrics().one("gpuslice_damaged_slices") == 1
    eventually(lambda: kubelet.metrics().all("gpuslice_slice_processes", pod="other") == [1])
    assert kubelet.get("/healthz")[0] == 200
    kubelet.pre_start(f"{GPU_B}-0")
    assert kubelet.container(allocation, WAITING).line() == str(4 * GIB)
    assert kubelet.metrics().one("gpuslice_damaged_slices") == 0


def test_pods_still_take_turns_after_their_table_is_removed(kubelet, cuda):
    kubelet.plugin("--device-cores-scaling 2")
    start = time.monotonic() + 2
    load = cuda.client("load", 1000, 20, "eager", start, start + 3)
    first = kubelet.container(kubelet.allocate(f"{GPU_A}-0"), load)
    cuda.gpuslice("set", *eventually(cuda.slices), "--weight", "300")
    for table in cuda.state.glob("turns-v1.*"):
        table.unlink()
    second = kubelet.container(kubelet.allocate(f"{GPU_A}-1"), load)
    assert parts([sum(map(float, each.finish().split())) for each in (first, second)])[0] > 63


def test_a_container_with_no_process_in_its_slice_is_reported(kubelet):
    kubelet.plugin()
    start_pod(kubelet, "good", f"{GPU_A}-0")
    kubelet.allocate(f"{GPU_A}-1")
    kubelet.list_pod("bad", f"{GPU_A}-1")
    eventually(lambda: kubelet.metrics().all("gpuslice_slice_unenforced", pod="bad") == [1])
    assert kubelet.metrics().one("gpuslice_slice_unenforced", pod="good") == 0


def test_metrics_are_valid_whatever_a_driver_is_called(kubelet):
    kubelet.plugin(variables={"TEST_DRIVER_NAME": os.fsdecode(b'a"\\\n\xff')})
    assert kubelet.metrics().all("gpuslice_device_healthy", modelName='a"\\\n\ufffd') == [1, 1]
