"""A reservation binds every slice, and counts what is really in use."""

import os
import shutil

import pytest
from harness import GIB, MIB, eventually, python

#: Answers each number of MiB with how many it got, what is free and the total.
TAKER = python("""
    from gpu import *
    use()
    print()
    while True:
        blocks = int(input()) // 128
        got = next((count for count in range(blocks) if not create(128 * MIB)), blocks)
        print(128 * got, *(size // MIB for size in free_and_total()))
""")


def taker(machine, flags=None, wrapper=()):
    process = machine.spawn(TAKER) if flags is None else machine.start(f"--device 0 {flags}", [*wrapper, *TAKER])
    process.line()
    return process


def take(process, mib):
    return [int(word) for word in process.ask(mib).split()]


def size(machine):
    return machine.devices()[0]["memory_total_bytes"] // MIB


def test_slices_with_no_limit_share_what_is_unreserved(cuda):
    whole = size(cuda)
    owner, first, second = taker(cuda, f"--memory {whole - 6144}M"), taker(cuda, "--name a"), taker(cuda, "")
    assert take(first, 3072)[::2] == [3072, 6144]
    got, free, total = take(second, 6144)
    assert (1536 <= got <= 3072, free < 128, total) == (True, True, 6144)
    assert cuda.use("a")["memory_limit_bytes"] is None
    assert take(owner, whole - 7168)[0] >= whole - 7168 - 128
    second.kill()
    assert "other slices' reservations leave 6 GiB" in second.communicate()[1]
    eventually(lambda: take(first, 128)[0])


def test_that_follows_reservations_and_takes_nothing_away(cuda):
    whole, job = size(cuda), taker(cuda, "--name a")
    assert take(job, 4096)[::2] == [4096, whole]
    owner = cuda.hold(f"--device 0 --name b --memory {whole - 2048}M")
    assert take(job, 128) == [0, 0, 2048]
    assert cuda.use("a")["memory_used_bytes"] >= 4 * GIB
    cuda.gpuslice("set", "b", "--memory", "1G")
    assert take(job, 128)[::2] == [128, whole - 1024]
    owner.finish()
    assert take(job, 128)[::2] == [128, whole]


@pytest.mark.test_driver_only
def test_racing_slices_with_no_limit_never_take_a_reservation(cuda):
    cuda.hold("--device 0 --memory 8G")
    jobs = [taker(cuda, "") for _ in range(6)]
    for job in jobs:
        job.tell(8192)
    for job in jobs:
        job.line()
    assert (
        8 * GIB - 256 * MIB
        <= sum(each["devices"][0]["memory_used_bytes"] for each in cuda.slices().values())
        <= 8 * GIB
    )


@pytest.mark.test_driver_only
def test_a_process_that_cannot_see_the_others_keeps_to_what_they_had_reserved(cuda):
    cuda.hold("--device 0 --memory 12G")
    job = taker(cuda, "", ["bwrap", "--dev-bind", "/", "/", "--tmpfs", cuda.state])
    got, _, total = take(job, 8192)
    assert (got <= 4096, total) == (True, 4096)


def test_a_limit_can_be_lifted_and_set_again(cuda):
    whole, job = size(cuda), taker(cuda, "--name a --memory 1G")
    assert take(job, 2048)[0] < 1024
    cuda.gpuslice("set", "a", "--memory", " None ")
    assert take(job, 2048)[::2] == [2048, whole]
    assert (cuda.use("a")["memory_limit_bytes"], cuda.devices()[0]["memory_reserved_bytes"]) == (None, 0)
    change = cuda.spawn([cuda.binary, "set", "a", "--memory", "100%"])
    assert (change.finish(), change.errors_text) == ("", "")
    cuda.gpuslice("set", "a", "--memory", "1G")
    cuda.hold("--device 0 --name b --swap --memory 1G")
    assert "needs a limit" in cuda.refused("set", "b", "--memory", "none")


@pytest.mark.parametrize("flags", [None, ""], ids=["in no slice", "with no limit"])
def test_a_new_reservation_counts_what_is_in_use(cuda, flags):
    asked, other = f"--device 0 --memory {size(cuda) - 2048}M", taker(cuda, flags)
    take(other, 4096)
    hasty = cuda.start(asked, ["true"])
    hasty.finish()
    assert "programs with no reservation are using 4" in hasty.errors_text
    waiter = cuda.queue(asked)
    assert [each["waits_for"] for each in cuda.waiters()] == ["memory_in_use"]
    other.kill()
    assert waiter.line() == "started"


@pytest.mark.parametrize("idle", [0, pytest.param(220, marks=pytest.mark.plain_build_only)])
def test_what_a_reservation_covers_is_not_counted_twice(cuda, idle):
    """Two threads read the ledgers of many slices."""
    take(taker(cuda, "--memory 50%"), 4096)
    for _ in range(idle):
        cuda.hold("--device 0", stderr=None)
    second = cuda.start("--device 0 --memory 50% --wait-timeout 5s", ["true"])
    assert (second.finish(), second.errors_text) == ("", "")


@pytest.mark.test_driver_only
def test_opencl_sees_and_gets_only_what_is_unreserved(opencl):
    opencl.hold(f"--device 0 --memory {opencl.devices()[0]['memory_total_bytes'] - 256 * MIB}B")
    program = """
        from cl import *
        work = Work()
        print(info(cl.clGetDeviceInfo, work.device, MEMORY_SIZE), work.buffer(200 * 2**20), work.buffer(200 * 2**20))
    """
    total, first, second = opencl.run("--device 0", python(program)).split()
    assert (int(total), first != "-4", second) == (256 * MIB, True, "-4")


@pytest.mark.test_driver_only
def test_two_drivers_for_the_cpu_share_one_device(opencl):
    vendors = opencl.home / "other"
    vendors.mkdir()
    shutil.copy("/etc/OpenCL/vendors/rusticl.icd", vendors)
    other = {"variables": {"OCL_ICD_VENDORS": f"{vendors}{os.sep}", "RUSTICL_ENABLE": "llvmpipe"}}
    assert opencl.devices(**other)[0]["uuid"] != opencl.devices()[0]["uuid"]
    opencl.hold("--name theirs --memory 1G", **other)
    assert opencl.devices()[0]["memory_reserved_bytes"] == GIB
    assert "unreserved" in opencl.refused("run", "--device", "0", "--memory", "100%", "--", "true")
    opencl.hold("--name ours --device 0")
    assert [line.split()[0] for line in opencl.gpuslice("top").splitlines()[1:4]] == ["0", "theirs", "ours"]
