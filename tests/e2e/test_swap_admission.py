"""What a swappable slice reserves, and when --swap is refused."""

import os

import pytest
from harness import GIB, MIB, python

pytestmark = pytest.mark.test_driver_only


def test_it_reserves_what_cannot_move_and_room_for_the_largest(cuda):
    cuda.hold("--name a --device 1 --swap --memory 3G")
    cuda.hold("--name b --device 1 --swap --memory 2G")
    assert cuda.devices()[1]["memory_reserved_bytes"] == 3 * GIB + 640 * MIB
    assert "kept for swappable slices" in cuda.refused("run", "--device", "1", "--memory", "5G", "--", "true")
    cuda.hold("--name fixed --device 1 --memory 3G")
    message = cuda.refused("run", "--device", "1", "--swap", "--memory", "4G", "--", "true")
    assert "room for a swappable slice of 3.8 GiB" in message
    assert "ask for at most 4.4 GiB" in cuda.refused("set", "b", "--memory", "5G")
    cuda.gpuslice("set", "b", "--memory", "4G")
    assert [entry["swappable"] for entry in cuda.slices().values()] == [True, True, False]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can show a process another /proc/meminfo")
def test_the_host_must_be_able_to_back_it(cuda):
    (cuda.home / "meminfo").write_text(f"MemTotal: 99999999 kB\nMemAvailable:  {3 * 2**20} kB\n")
    small_host = ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /proc/meminfo && exec "$@"', cuda.home / "meminfo"]
    cuda.hold("--name a --swap --memory 2G")
    for words in (["run", "--swap", "--memory", "2G", "--", "true"], ["set", "a", "--memory", "4G"]):
        process = cuda.spawn([*small_host, cuda.binary, *words])
        process.finish(125)
        assert "needs 2 GiB of host memory, and the host has 1 GiB" in process.errors_text


def test_it_needs_a_limit(cuda):
    assert "--swap: needs --memory" in cuda.refused("run", "--swap", "--", "true")


def test_an_opencl_device_cannot_swap(opencl):
    assert "cannot swap, because" in opencl.refused("run", "--swap", "--memory", "1G", "--", "true")


def test_a_slice_inside_follows_the_one_around_it(cuda):
    assert "can only narrow" in cuda.refused("run", "--memory", "1G", "--", cuda.binary, "run", "--swap", "--", "true")
    program = python("from gpu import *; use(); allocate(8 * MIB); print(); input()")
    cuda.start("--name outer --swap --memory 1G", [cuda.binary, "run", "--name", "inner", "--", *program]).line()
    cuda.gpuslice("suspend", "outer")
    assert [(entry["suspended"], entry["devices"][0]["memory_swapped_bytes"]) for entry in cuda.slices().values()] == [
        (True, 8 * MIB)
    ] * 2


def test_a_slice_of_two_devices_moves_on_both(cuda):
    program = """
        from gpu import *
        for device in (0, 1):
            use(device)
            block = allocate((device + 1) * 8 * MIB)
        print()
        input()
        print(Kernels().add_one(block, 100) or cuda.cuCtxSynchronize())
    """
    process = cuda.start("--name a --device 0 --device 1 --swap --memory 1G", python(program))
    process.line()
    cuda.gpuslice("suspend", "a")
    assert [cuda.use("a", device)["memory_swapped_bytes"] for device in (0, 1)] == [8 * MIB, 16 * MIB]
    cuda.gpuslice("resume", "a")
    assert process.ask() == "0"


@pytest.mark.parametrize("command", ["suspend", "resume"])
def test_an_unknown_slice_is_named(cuda, command):
    assert "slice nobody: none has that name" in cuda.refused(command, "nobody")
