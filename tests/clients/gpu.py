"""CUDA's driver API through ctypes, for programs that tests run inside slices."""

import ctypes
import mmap
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

MIB = 2**20
OUT_OF_MEMORY = 2
cuda = ctypes.CDLL("libcuda.so.1")


def must(result):
    assert result == 0, f"CUDA error {result}"


def out(kind, function, *arguments):
    value = kind()
    must(function(byref(value), *arguments))
    return value


def uuids():
    result = cuda.cuInit(0)
    count = 0 if result == 100 else out(c_int, cuda.cuDeviceGetCount).value
    return [bytes(out(ctypes.c_ubyte * 16, cuda.cuDeviceGetUuid, device)).hex() for device in range(count)]


def use(device=0):
    must(cuda.cuInit(0))
    context = out(c_void_p, cuda.cuDevicePrimaryCtxRetain, device)
    must(cuda.cuCtxSetCurrent(context))
    return context


def free_and_total():
    free, total = c_size_t(), c_size_t()
    must(cuda.cuMemGetInfo_v2(byref(free), byref(total)))
    return free.value, total.value


def used():
    free, total = free_and_total()
    return total - free


def attempt(function, size, *arguments):
    """The new block, or None if the device is out of memory."""
    block = c_uint64()
    result = function(byref(block), c_size_t(size), *arguments)
    assert result in (0, OUT_OF_MEMORY), result
    return None if result else block


def allocate(size):
    return attempt(cuda.cuMemAlloc_v2, size)


def create(size, device=0, on_host=False):
    properties = (c_int * 8)(1, 0, 3 if on_host else 1, device)
    return attempt(cuda.cuMemCreate, size, properties, c_uint64(0))


def stream():
    return out(c_void_p, cuda.cuStreamCreate, 0)


class IpcHandle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


def new_pool(managed=False):
    """It keeps all that is freed."""
    pool = out(c_void_p, cuda.cuMemPoolCreate, (c_int * 22)(2 if managed else 1, 0, 1, 0))
    must(cuda.cuMemPoolSetAttribute(pool, 4, byref(c_uint64(2**63))))
    return pool


def trim():
    must(cuda.cuCtxSynchronize())
    must(cuda.cuMemPoolTrimTo(out(c_void_p, cuda.cuDeviceGetDefaultMemPool, 0), c_size_t(0)))


class Kernels:
    """`words` are shared with the GPU, and with other processes if a file backs them."""

    def __init__(self, fd=-1):
        module = out(c_void_p, cuda.cuModuleLoad, bytes(Path(__file__).with_name("kernels.ptx")))
        self._spin = out(c_void_p, cuda.cuModuleGetFunction, module, b"spin")
        self._await = out(c_void_p, cuda.cuModuleGetFunction, module, b"await_flag")
        self._add = out(c_void_p, cuda.cuModuleGetFunction, module, b"add_one")
        self.words = (c_uint * 1024).from_buffer(mmap.mmap(fd, 4096))
        keep.append(self.words)
        must(cuda.cuMemHostRegister_v2(self.words, c_size_t(4096), 2))
        self._address = out(c_uint64, cuda.cuMemHostGetDevicePointer_v2, self.words, 0).value

    def _launch(self, kernel, on, *values, width=1):
        values = [c_uint64(value) for value in values]
        parameters = (c_void_p * len(values))(*map(ctypes.addressof, values))
        return cuda.cuLaunchKernel(kernel, width, 1, 1, width, 1, 1, 0, on, parameters, None)

    def try_spin(self, seconds, on=None, word=0, width=1):
        return self._launch(self._spin, on, self._address + 4 * word, int(seconds * 1e9), width=width)

    def spin(self, seconds, on=None, word=0, width=1):
        must(self.try_spin(seconds, on, word, width))

    def add_one(self, address, count, on=None):
        return self._launch(self._add, on, address.value, count, width=256)

    def await_flag(self, word, on=None):
        must(self._launch(self._await, on, self._address + 4 * word))

    def wait_across(self, streams, word):
        """A kernel on one of two streams waits for a later one on the other. Returns the stream that waits."""
        waiting, releasing = streams[word % 2], streams[1 - word % 2]
        self.await_flag(word, waiting)
        self.spin(0.001, releasing, word)
        return waiting


keep = []  # kernels may write to their words while Python shuts down
ctypes.pythonapi.Py_IncRef(ctypes.py_object(keep))
