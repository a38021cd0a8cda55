"""Real OpenCL programs in a slice of PoCL."""

import re

import pytest
from harness import python

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only]


def test_clpeak(opencl):
    output = opencl.run("--device 1 --memory 256M --compute 90%", ["clpeak", "--global-bandwidth", "--kernel-latency"])
    assert output.count("Device:") == 1
    assert float(re.search(r"float4\s*: ([\d.]+)", output)[1]) > 0
    assert "Kernel launch latency" in output


@pytest.mark.parametrize("routine", ["xaxpy", "xdot"])
def test_clblast(opencl, routine):
    output = opencl.run("--device 2 --memory 256M --compute 50%", [f"clblast_test_{routine}"])
    assert re.search(r"[1-9]\d* test\(s\) passed", output)
    assert not re.search(r"[1-9]\d* test\(s\) failed", output)


def test_pyopencl(opencl):
    program = """
        import numpy, pyopencl, pyopencl.array
        context = pyopencl.Context(dev_type=pyopencl.device_type.ALL)
        [device] = context.devices
        queue = pyopencl.CommandQueue(context)
        try:
            held = [pyopencl.array.zeros(queue, 15 * 2**20, numpy.float32) for _ in range(5)]
        except pyopencl.MemoryError:
            print("full")
        values = pyopencl.array.arange(queue, 1000, dtype=numpy.int64)
        print(device.global_mem_size >> 20, pyopencl.array.sum(values * 2).get())
    """
    assert opencl.run("--device 1 --memory 256M --compute 50%", python(program)).split() == ["full", "256", "999000"]
