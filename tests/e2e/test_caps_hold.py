"""A cap holds whatever is done to a process, and whatever else it reaches the GPU by."""

import signal
import time

import pytest
from harness import python

pytestmark = pytest.mark.test_driver_only

#: Prints the percent of some seconds that kernels of a given length took.
BUSY = """
    import sys, time
    from gpu import *
    use()
    length, seconds = map(float, sys.argv[1:3])
    kernels, began = Kernels(), time.monotonic()
    print()
    while time.monotonic() < began + seconds:
        for _ in range(4):
            kernels.spin(length)
        cuda.cuCtxSynchronize()
    print(100 * kernels.words[0] * length / (time.monotonic() - began))
"""
#: Asks the kernel module for an object of a 3D class, as OpenGL and Vulkan do, and prints the status.
GRAPHICS = """
    import ctypes
    from gpu import *
    use()
    request = (ctypes.c_uint * 8)(1, 2, 3, 0xCB97)
    ctypes.CDLL(None).ioctl(0, ctypes.c_ulong(0xC020462B), request)
    print(request[7])
    input()
"""


@pytest.mark.parametrize("length", [0.02, 0.15])
def test_a_process_that_is_often_stopped_pays_for_what_ran_meanwhile(cuda, length):
    process = cuda.start("--compute 15%", python(BUSY, length, 6))
    process.line()
    while process.poll() is None:
        for number, pause in ((signal.SIGSTOP, 0.18), (signal.SIGCONT, 0.02)):
            process.send_signal(number)
            time.sleep(pause)
    assert float(process.finish()) < 20


@pytest.mark.parametrize("offset", [600, -5])
def test_a_process_with_another_clock_shares_its_slices_cap(cuda, offset):
    shifted = f"unshare --map-current-user --time --monotonic {offset} --fork"
    output = cuda.run(
        "--compute 25%", ["sh", "-c", f'{shifted} "$@"; "$@"; {shifted} "$@"', "-", *python(BUSY, 0.005, 2)]
    )
    assert [10 < float(share) < 33 for share in output.split()] == [True] * 3


def test_graphics_are_refused_under_a_cap_even_after_cuda(cuda):
    process = cuda.start("--compute 25%", python(GRAPHICS))
    assert process.ask() != "0"
    process.finish()
    assert "OpenGL" in process.errors_text


def test_a_cap_cannot_be_set_on_a_slice_that_renders(cuda):
    process = cuda.start("--name a", python(GRAPHICS))
    assert process.line() == "0"
    assert "cannot be held back" in cuda.refused("set", "a", "--compute", "25%")
    cuda.gpuslice("set", "a", "--memory", "1G", "--compute", "100%")
