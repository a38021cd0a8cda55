"""shuffle.py SEED STEPS: random uses of memory. Prints every status, attribute and checksum, and no address.

Large blocks are a third of the limit of 6 GiB, so whether one fits never depends on how the small ones are packed."""

import ctypes
import random
import sys
import zlib
from ctypes import byref, c_size_t, c_uint64, c_void_p

from gpu import MIB, attempt, cuda, must, new_pool, out, stream, use

LARGE = 2048 * MIB
START, SIZE, POOL, USED = 11, 12, 17, 7
dice = random.Random(int(sys.argv[1]))
use()
on = stream()
pools = [out(c_void_p, cuda.cuDeviceGetDefaultMemPool, 0), new_pool()]
blocks = []


def allocate():
    size = dice.choice([LARGE, dice.randrange(1, 3000), dice.randrange(1, 5 * MIB)])
    pool = dice.choice([None, *pools])
    if len(blocks) > 12:
        return None
    must(cuda.cuCtxSynchronize())
    made = attempt(cuda.cuMemAllocFromPoolAsync, size, pool, on) if pool else attempt(cuda.cuMemAlloc_v2, size)
    if made:
        blocks.append((made.value, size, pool))
        known = min(size, 4096)
        must(cuda.cuMemcpyHtoDAsync_v2(c_uint64(made.value + size - known), ZEROS, c_size_t(known), on))
    return size, bool(made)


def free():
    address, _, pool = blocks.pop(dice.randrange(len(blocks)))
    return cuda.cuMemFreeAsync(c_uint64(address), on) if pool else cuda.cuMemFree_v2(c_uint64(address))


def trim():
    must(cuda.cuCtxSynchronize())
    return cuda.cuMemPoolTrimTo(dice.choice(pools), c_size_t(0))


def near_an_end():
    """An address in a block's last 4 KiB, and a length that may run past it."""
    address, size, _ = dice.choice(blocks)
    left = dice.randint(1, min(size, 4096))
    return c_uint64(address + size - left), dice.choice([left, left + 1, dice.randint(1, 2 * left)])


def write():
    address, length = near_an_end()
    data = dice.randbytes(length)
    return cuda.cuMemcpyHtoDAsync_v2(address, data, c_size_t(length), on), cuda.cuCtxSynchronize()


def fill():
    address, length = near_an_end()
    if address.value % 4 or length < 4:
        return None
    return cuda.cuMemsetD32Async(address, 7, c_size_t(length // 4), on)


def copy():
    (to, _), (source, length) = near_an_end(), near_an_end()
    apart = not any(address <= to.value < address + size > source.value >= address for address, size, _ in blocks)
    return apart and cuda.cuMemcpyDtoDAsync_v2(to, source, c_size_t(length), on)


def read():
    address, length = near_an_end()
    must(cuda.cuCtxSynchronize())
    data = ctypes.create_string_buffer(length)
    return cuda.cuMemcpyDtoH_v2(data, address, c_size_t(length)), zlib.crc32(data)


def query():
    address, size, pool = dice.choice(blocks)
    # The byte after a block is padding, unless the size leaves none.
    inside = c_uint64(address + dice.choice([0, size // 2, size - 1, size if size % 512 else 0]))
    start, length, owner, base, extent = (c_uint64() for _ in range(5))
    asked = ((start, START), (length, SIZE), (owner, POOL))
    statuses = [cuda.cuPointerGetAttribute(byref(value), attribute, inside) for value, attribute in asked]
    statuses.append(cuda.cuMemGetAddressRange_v2(byref(base), byref(extent), inside))
    places = start.value == address, base.value == address, owner.value == (pool.value if pool else 0)
    return statuses, places, length.value, extent.value


def count():
    must(cuda.cuCtxSynchronize())
    used = c_uint64()
    return cuda.cuMemPoolGetAttribute(dice.choice(pools), USED, byref(used)), used.value


ZEROS = bytes(4096)
for _ in range(int(sys.argv[2])):
    step = dice.choice(
        [allocate, allocate, free, trim, write, fill, copy, read, query, count] if blocks else [allocate]
    )
    print(step.__name__, step())
