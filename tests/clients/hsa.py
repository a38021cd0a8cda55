"""The HSA runtime through ctypes. Importing this starts it."""

import ctypes
from ctypes import CFUNCTYPE, byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p

MIB = 2**20
OUT_OF_RESOURCES = 0x1008
NAME, FREE = 0xA009, 0xA015
hsa = ctypes.CDLL("libhsa-runtime64.so.1", ctypes.RTLD_GLOBAL)
thunk = ctypes.CDLL("libhsakmt.so.1", ctypes.RTLD_GLOBAL)
thunk.test_last_mask.restype = c_uint64
# By the search that a program linked with the runtime would make.
init = ctypes.CDLL(None).hsa_init


def must(status):
    assert status == 0, f"HSA status {status:#x}"


def listed(function, *arguments):
    found = []
    must(
        function(*arguments, CFUNCTYPE(c_int, c_uint64, c_void_p)(lambda it, _: found.append(c_uint64(it)) or 0), None)
    )
    return found


def info(function, handle, attribute, kind=c_uint64):
    value = kind()
    must(function(handle, attribute, byref(value)))
    return value.value


def agents():
    return listed(hsa.hsa_iterate_agents)


def names():
    return [info(hsa.hsa_agent_get_info, agent, NAME, ctypes.c_char * 64).decode() for agent in agents()]


def pools(agent):
    """Those of global memory."""
    every = listed(hsa.hsa_amd_agent_iterate_memory_pools, agent)
    return [pool for pool in every if info(hsa.hsa_amd_memory_pool_get_info, pool, 0, c_int) == 0]


def size(pool):
    return info(hsa.hsa_amd_memory_pool_get_info, pool, 2)


def attempt(function, *arguments):
    """What it made, or None if there was no room."""
    made = c_uint64()
    status = function(*arguments, byref(made))
    assert status in (0, OUT_OF_RESOURCES), hex(status)
    return None if status else made


def allocate(pool, mib):
    return attempt(hsa.hsa_amd_memory_pool_allocate, pool, c_size_t(mib * MIB), 0)


def new_queue(agent):
    return attempt(hsa.hsa_queue_create, agent, 64, 0, None, None, 0, 0)


def set_mask(queue, mask):
    must(hsa.hsa_amd_queue_cu_set_mask(queue, 64, (c_uint32 * 2)(mask % 2**32, mask >> 32)))


def last_mask():
    """As the kernel driver was given it."""
    return thunk.test_last_mask()


must(init())
