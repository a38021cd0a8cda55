"""vulkan_client.cpp, for programs that tests run inside slices."""

import ctypes
import os
import time
from ctypes import byref, c_uint32, c_uint64

MIB = 2**20
OUT_OF_DEVICE_MEMORY, INCOMPATIBLE_DRIVER = -2, -9
EXPORTABLE = -2
client = ctypes.CDLL(os.environ["TEST_VULKAN_CLIENT"], int(os.environ.get("TEST_VULKAN_MODE", 0)))
client.submit.restype = ctypes.c_double


def start(minor=2):
    """The result, and how many devices and groups there are."""
    devices, groups = c_uint32(), c_uint32()
    return client.start(minor, byref(devices), byref(groups)), devices.value, groups.value


def use():
    assert (start()[0], client.open_device()) == (0, 0)
    client.record(1, 1)


def allocate(size, fd=-1):
    """None if the device is out of memory."""
    memory = c_uint64()
    result = client.allocate(c_uint64(size), fd, byref(memory))
    assert result in (0, OUT_OF_DEVICE_MEMORY), result
    return None if result else memory


def heap():
    """Its size, its budget and its use, in MiB."""
    figures = (c_uint64 * 3)()
    client.heap(figures)
    return [figure // MIB for figure in figures]


def submit(count=1, after=0, fence=False):
    return client.submit(count, c_uint64(after), fence)


def rate(seconds, depth=1, fence=True):
    """Submissions a second."""
    began, count = time.monotonic(), 0
    while time.monotonic() < began + seconds:
        submit(depth, fence=fence), client.finish(fence)
        count += depth
    return count / (time.monotonic() - began)
