"""`devices`, `ps` and `set`."""

import json

import pytest
from harness import GIB, GPU_A, GPU_B, MIB

pytestmark = pytest.mark.test_driver_only

A, B = GPU_A, GPU_B


def test_devices(cuda):
    cuda.hold("--device 1 --memory 1G")
    assert cuda.devices()[1] == {
        "index": 1,
        "uuid": B,
        "name": "Test GPU B",
        "type": "gpu",
        "apis": ["cuda"],
        "memory_total_bytes": 8 * GIB,
        "memory_reserved_bytes": GIB,
        "memory_used_bytes": 0,
    }
    assert " ".join(cuda.gpuslice("devices").splitlines()[2].split()) == f"1 {B} Test GPU B cuda 8 GiB 1 GiB 0 B"


def test_devices_inside_a_slice_are_the_slices(cuda):
    [device] = json.loads(cuda.run("--device 1 --memory 1G", [cuda.binary, "devices", "--json"]))["devices"]
    assert (device["index"], device["uuid"], device["memory_total_bytes"]) == (0, B, GIB)


def test_split(cuda):
    parts = cuda.devices("--split", "3", "--memory-scaling", "1.1")
    assert [part["id"] for part in parts] == [f"{uuid}-{i}" for uuid in (A, B) for i in range(3)]
    assert [part["memory_total_bytes"] / MIB for part in parts] == [6007] * 3 + [3003] * 3
    assert "4096 MiB" in cuda.gpuslice("devices", "--split", "2")


@pytest.mark.parametrize(
    "flags", ["--split 0", "--split 1001", "--split x", "--memory-scaling 2", "--split 2 --memory-scaling 1,5"]
)
def test_bad_splits(cuda, flags):
    assert " ".join(flags.split()[-2:]) in cuda.refused("devices", *flags.split())


def test_with_no_driver(machine):
    assert machine.devices() == []
    assert machine.slices() == {}
    assert "found no CUDA, OpenCL, HSA or Vulkan device" in machine.refused("run", "--", "true")


def test_a_broken_driver_is_named_and_the_cpu_is_not_taken_instead(cuda, opencl):
    message = cuda.refused("run", "--", "true", variables={"TEST_DRIVER_BROKEN": "1"})
    assert "NVIDIA's driver failed to start: the test driver failed as asked (803)" in message


def test_ps(cuda):
    cuda.hold("--name a --device 1 --memory 1G --compute 12.5% --weight 300 --priority High")
    entry = cuda.slices()["a"]
    assert entry.pop("user")
    assert entry.pop("uid") == (cuda.state.stat().st_uid)
    assert [each["pid"] for each in entry.pop("process_details")] == entry.pop("processes") != []
    assert entry == {
        "name": "a",
        "parent": None,
        "kind": "command",
        "concurrent": False,
        "sm_share_percent": None,
        "time_limit_seconds": None,
        "idle_timeout_seconds": None,
        "compute_cap_percent": 12.5,
        "compute_min_percent": None,
        "weight": 300,
        "priority": "high",
        "swappable": False,
        "suspended": False,
        "devices": [
            {
                "uuid": B,
                "name": "Test GPU B",
                "memory_used_bytes": 0,
                "memory_limit_bytes": GIB,
                "memory_resident_bytes": 0,
                "memory_swapped_bytes": 0,
                "memory_fixed_bytes": 0,
                "moving_seconds": 0,
                "refused_allocations": 0,
                "compute_cap_percent": 12.5,
                "compute_min_percent": None,
                "compute_used_percent": 0,
                "compute_estimated": True,
                "share_percent": 0,
                "device_seconds": 0,
                "held_seconds": 0,
            }
        ],
    }
    assert "GPU-61626262 0 B 1 GiB ~0% 12.5% 300 high 0% 0.0s" in " ".join(cuda.gpuslice("ps").split())


def test_set_changes_what_it_is_given_and_nothing_else(cuda):
    cuda.hold("--name a --device 1 --compute 50% --weight 5")
    assert cuda.gpuslice("set", "a", "--memory", "50%", "--priority", "low") == ""
    entry = cuda.slices()["a"]
    assert [entry[key] for key in ("compute_cap_percent", "weight", "priority")] == [50, 5, "low"]
    assert cuda.devices()[1]["memory_reserved_bytes"] == 4 * GIB
    cuda.gpuslice("set", "a", "--compute", "100%")
    assert cuda.slices()["a"]["compute_cap_percent"] is None


def test_a_raise_that_does_not_fit_is_refused_whole(cuda):
    cuda.hold("--name a --device 1 --memory 2G")
    cuda.hold("--name b --device 1 --memory 5G")
    message = cuda.refused("set", "a", "--memory", "4G", "--weight", "9")
    assert "has 8 GiB, 1 GiB unreserved, and the slice holds 2 GiB; ask for at most 3 GiB" in message
    assert cuda.slices()["a"]["weight"] == 100
    cuda.gpuslice("set", "a", "--memory", "3G")
    assert cuda.use("a")["memory_limit_bytes"] == 3 * GIB


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("set b --weight 1", "none has that name"),
        ("set a", "at least one of"),
        ("set a --compute 0%", "--compute 0%"),
        ("set", "NAME"),
    ],
)
def test_bad_sets(cuda, words, cause):
    cuda.hold("--name a")
    assert cause in cuda.refused(*words.split())
