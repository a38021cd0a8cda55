"""Prints a device's size, and how much of it can be had, in MiB: fill.py opencl|cuda"""

import os
import sys

os.environ["GPUSLICE_QUIET"] = "1"  # a pod's log has its stderr too

BLOCK = 2**25


def opencl():
    import pyopencl

    [device] = [device for platform in pyopencl.get_platforms() for device in platform.get_devices()]
    context = pyopencl.Context([device])

    def allocate():
        try:
            return pyopencl.Buffer(context, pyopencl.mem_flags.READ_WRITE, BLOCK)
        except pyopencl.MemoryError:
            return None

    return device.global_mem_size, allocate


def cuda():
    import gpu

    assert len(gpu.uuids()) == 1
    gpu.use()
    return gpu.free_and_total()[1], lambda: gpu.allocate(BLOCK)


size, allocate = {"opencl": opencl, "cuda": cuda}[sys.argv[1]]()
held = []
while len(held) * BLOCK < 2 * size and (block := allocate()):
    held.append(block)
print(size >> 20, len(held) * BLOCK >> 20)
