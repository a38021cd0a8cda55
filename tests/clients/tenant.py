"""A program that holds memory of each kind and can check every byte. It runs each line of its input as
Python, and answers with the value as JSON."""

import itertools
import json
import random
import sys
import threading
import time

import numpy
from gpu import *  # noqa: F403
from gpu import (
    MIB,
    Kernels,
    allocate,
    attempt,
    byref,
    c_int,
    c_size_t,
    c_uint64,
    c_void_p,
    ctypes,
    cuda,
    must,
    out,
    stream,
    use,
)


def reserve(size):
    return out(c_uint64, cuda.cuMemAddressReserve, c_size_t(size), c_size_t(0), c_uint64(0), c_uint64(0))


def map_handle(handle, size, address=None):
    address = address or reserve(size)
    must(cuda.cuMemMap(address, c_size_t(size), c_size_t(0), handle, c_uint64(0)))
    must(cuda.cuMemSetAccess(address, c_size_t(size), (c_int * 3)(1, 0, 3), c_size_t(1)))
    return address


class Buffer:
    """Random words, to which kernels add one."""

    def __init__(self, size, kind="plain", address=None):
        self.size, self.kind, self.on, self.added = size, kind, next(streams), 0
        self.address = address or getattr(self, f"_{kind}")()
        if not self.address:
            raise MemoryError
        self.first = numpy.random.default_rng(size).integers(2**31, size=min(size, MIB) // 4, dtype=numpy.uint32)
        if not address:
            words = self.expected()
            must(cuda.cuMemcpyHtoDAsync_v2(self.address, words.ctypes, c_size_t(size), self.on))
            must(cuda.cuStreamSynchronize(self.on))

    def _plain(self):
        return allocate(self.size)

    def _ordered(self):
        return attempt(cuda.cuMemAllocAsync, self.size, self.on)

    def _mapped(self):
        self.handle = attempt(cuda.cuMemCreate, self.size, (c_int * 8)(1, 1, 1, 0), c_uint64(0))
        return self.handle and map_handle(self.handle, self.size)

    def expected(self):
        rows = numpy.arange(-(-self.size // MIB), dtype=numpy.uint32)[:, None] + numpy.uint32(self.added)
        return (rows + self.first).ravel()[: self.size // 4]

    def add(self):
        result = kernels.add_one(self.address, self.size // 4, self.on)
        self.added += result == 0
        return result

    def intact(self):
        words = numpy.empty(self.size // 4, numpy.uint32)
        must(cuda.cuMemcpyDtoHAsync_v2(words.ctypes, self.address, c_size_t(self.size), self.on))
        must(cuda.cuStreamSynchronize(self.on))
        return bool((words == self.expected()).all())

    def free(self):
        if self.kind == "ordered":
            return must(cuda.cuMemFreeAsync(self.address, self.on))
        if self.kind == "plain":
            return must(cuda.cuMemFree_v2(self.address))
        must(cuda.cuStreamSynchronize(self.on))
        must(cuda.cuMemUnmap(self.address, c_size_t(self.size)))
        return must(cuda.cuMemRelease(self.handle))


def hold(mib, kind="plain"):
    """False if the device is out of memory."""
    try:
        buffers.append(Buffer(int(mib * MIB) // 4 * 4, kind))
    except MemoryError:
        return False
    return True


def step():
    """The first error, or 0."""
    return max(buffer.add() for buffer in buffers) or cuda.cuCtxSynchronize()


def intact():
    return all(buffer.intact() for buffer in buffers)


def capture(times=1):
    """A graph that adds one to the first buffer, many times."""
    buffer = buffers[0]
    must(cuda.cuStreamBeginCapture_v2(buffer.on, 0))
    for _ in range(times):
        must(kernels.add_one(buffer.address, buffer.size // 4, buffer.on))
    graph = c_void_p()
    must(cuda.cuStreamEndCapture(buffer.on, byref(graph)))
    launchable = out(c_void_p, cuda.cuGraphInstantiateWithFlags, graph, c_uint64(0))

    def replay():
        must(cuda.cuGraphLaunch(launchable, buffer.on))
        buffer.added += times

    return replay


def busy(start, end):
    """The part of the time between two moments that it kept the device busy."""
    done = 0
    while (now := time.monotonic()) < end:
        kernels.spin(0.005)
        must(cuda.cuCtxSynchronize())
        done += now >= start
    return done * 0.005 / (end - start)


def churn(seed):
    """Until `stop()`, threads compute, replay a graph, copy, check, allocate and free."""

    def own_buffers(chance):
        while not stopping.is_set():
            kind = chance.choice(["plain", "ordered", "mapped"])
            buffer = Buffer(2 * MIB if kind == "mapped" else 4 * chance.randrange(1, MIB), kind)
            for _ in range(chance.randrange(4)):
                must(buffer.add())
            assert buffer.intact()
            buffer.free()

    def kept_buffers(_):
        while not stopping.is_set():
            replay()
            assert not any(buffer.add() for buffer in buffers)
            assert intact()

    def in_thread(work, chance):
        use()
        work(chance)

    replay = capture(2)
    for number, work in enumerate((own_buffers, own_buffers, kept_buffers)):
        threads.append(
            threading.Thread(
                target=in_thread,
                args=(
                    work,
                    random.Random(seed + number),
                ),
                daemon=True,
            )
        )
        threads[-1].start()


def stop():
    """Whether every thread was still at work."""
    alive = all(thread.is_alive() for thread in threads)
    stopping.set()
    for thread in threads:
        thread.join()
    return alive


class IpcHandle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


def offer():
    return bytes(out(IpcHandle, cuda.cuIpcGetMemHandle, buffers[-1].address)).hex()


def accept(text, mib):
    address = c_uint64()
    result = cuda.cuIpcOpenMemHandle_v2(byref(address), IpcHandle.from_buffer_copy(bytes.fromhex(text)), 1)
    if result == 0:
        buffers.append(Buffer(int(mib * MIB), address=address))
    return result


use()
kernels, buffers, threads, stopping = Kernels(), [], [], threading.Event()
streams = itertools.cycle([stream() for _ in range(6)])  # made now, because streams take device memory
print("ready", flush=True)
for line in sys.stdin:
    print(json.dumps(eval(line), default=str), flush=True)
