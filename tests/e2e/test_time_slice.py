"""The one request that gpuslice sends to NVIDIA's kernel module, as the test driver's module logs it."""

import signal
from collections import namedtuple

import pytest
from harness import eventually, python

pytestmark = pytest.mark.test_driver_only

USUAL, SHORT, LONG = 2048, range(100, 400), 50_000
Request = namedtuple("Request", "pid thread group microseconds")

#: It works a tenth of the time, and runs each line of its input.
JOB = """
    import select, sys
    from gpu import *
    use()
    kernels = Kernels()
    print()
    while True:
        kernels.spin(0.001)
        must(cuda.cuCtxSynchronize())
        if select.select([sys.stdin], [], [], 0.01)[0]:
            exec(input())
            print()
"""


def start(machine, flags):
    process = machine.start(f"--device 0 {flags}", python(JOB))
    process.line()
    return process


def requests(machine, process):
    lines = (machine.home / "gpus.time-slices").read_text().splitlines()
    return [each for line in lines if (each := Request(*map(int, line.split()))).pid == process.pid]


def length(machine, process):
    return requests(machine, process)[-1].microseconds


@pytest.mark.threaded
def test_lengths_follow_settings_and_neighbours(time_slices):
    machine = time_slices
    server, batch = start(machine, "--name server"), start(machine, "--name batch")

    def come_to(above, below):
        eventually(lambda: length(machine, server) == above and length(machine, batch) in below)

    machine.gpuslice("set", "server", "--priority", "high")
    come_to(LONG, SHORT)
    machine.gpuslice("set", "server", "--priority", "normal")
    come_to(USUAL, [USUAL])
    machine.gpuslice("set", "batch", "--priority", "low")
    come_to(LONG, SHORT)
    equal = start(machine, "")
    come_to(USUAL, SHORT)
    equal.send_signal(signal.SIGKILL)
    come_to(LONG, SHORT)
    server.send_signal(signal.SIGKILL)
    eventually(lambda: length(machine, batch) == USUAL)

    drivers, *ours = requests(machine, batch)
    assert drivers.thread == batch.pid
    assert all(each.thread != batch.pid and each.group == drivers.group for each in ours)


@pytest.mark.parametrize("flags", ["--priority high", "--priority low", "--weight 900"])
def test_a_slice_that_is_alone_sends_none(time_slices, flags):
    process = start(time_slices, flags)
    for _ in range(10):
        process.ask("pass")
    assert len(requests(time_slices, process)) == 1


def test_each_context_has_its_length_set_for_as_long_as_it_lives(time_slices):
    start(time_slices, "--name server --priority high")
    batch = start(time_slices, "")
    batch.ask("own = out(c_void_p, cuda.cuCtxCreate_v2, 0, 0); out(c_void_p, cuda.cuCtxPopCurrent_v2)")

    def groups_with(lengths):
        return {each.group for each in requests(time_slices, batch)[2:] if each.microseconds in lengths}

    primary = requests(time_slices, batch)[0].group
    [own] = eventually(lambda: groups_with(SHORT) - {primary})
    batch.ask("must(cuda.cuCtxDestroy_v2(own))")
    before = len(requests(time_slices, batch))
    time_slices.gpuslice("set", "server", "--priority", "normal")
    eventually(lambda: length(time_slices, batch) == USUAL)
    assert own not in {each.group for each in requests(time_slices, batch)[before:]}


def test_a_module_that_refuses_is_not_asked_again(time_slices):
    time_slices.environment["TEST_DRIVER_TIME_SLICE"] = "refused"
    start(time_slices, "--name server --priority high")
    batch = start(time_slices, "")
    eventually(lambda: len(requests(time_slices, batch)) == 2)
    time_slices.gpuslice("set", "server", "--priority", "low")
    for _ in range(20):
        batch.ask("pass")
    assert len(requests(time_slices, batch)) == 2
