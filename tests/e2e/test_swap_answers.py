"""A swappable slice answers as a plain one does."""

import sys

import pytest
from harness import MIB, ROOT, eventually, python


@pytest.mark.parametrize("seed", range(4))
def test_random_uses_of_memory_give_the_same_statuses_attributes_and_data(cuda, seed):
    command = [sys.executable, ROOT / "tests/clients/shuffle.py", seed, 1500]
    plain, swappable = (cuda.run(f"--device 0 --memory 6G {flag}", command).splitlines() for flag in ("", "--swap"))
    assert {f"allocate ({2048 * MIB}, False)", "write (1, 0)", "write (0, 0)"} <= set(plain)
    for step, (expected, got) in enumerate(zip(plain, swappable, strict=True)):
        assert got == expected, step


@pytest.mark.parametrize(
    "caching",
    [
        "must(cuda.cuMemFreeAsync(attempt(cuda.cuMemAllocFromPoolAsync, 5120 * MIB, new_pool(), on), on))",
        "must(cuda.cuMemFreeAsync(attempt(cuda.cuMemAllocAsync, 5120 * MIB, on), on));"
        "attempt(cuda.cuMemAllocAsync, 4 * MIB, on); trim()",
    ],
)
def test_what_a_pool_only_keeps_is_there_for_other_allocations(cuda, caching):
    program = f"from gpu import *; use(); on = stream(); {caching}; cuda.cuCtxSynchronize()"
    program += "; print(bool(allocate(5120 * MIB)))"
    assert cuda.run("--device 0 --swap --memory 8G", python(program)) == "True\n"


@pytest.mark.test_driver_only
def test_memory_that_is_registered_with_a_network_card_stays_put(cuda):
    program = """
        import struct
        from gpu import *
        use()
        blocks = [allocate(64 * MIB) for _ in range(2)]
        # libibverbs's IB_USER_VERBS_CMD_REG_MR, in an RDMA_VERBS_IOCTL.
        region = ctypes.create_string_buffer(struct.pack("4Q2I", 0, blocks[0].value, MIB, 0, 0, 0))
        attributes = struct.pack("4HQ4HQ", 2, 8, 0, 0, 9, 0, 40, 0, 0, ctypes.addressof(region))
        ctypes.CDLL(None).ioctl(0, ctypes.c_ulong(0xC0181B01), struct.pack("4HQ2I", 56, 0, 0, 2, 0, 0, 0) + attributes)
        print(); input()
    """
    cuda.start("--name a --swap --memory 1G", python(program)).line()
    cuda.gpuslice("suspend", "a")
    eventually(lambda: cuda.use("a")["memory_swapped_bytes"] == 64 * MIB)
    assert cuda.use("a")["memory_fixed_bytes"] >= 64 * MIB


@pytest.mark.real_gpu_only
def test_batched_and_array_copies_end_where_an_allocation_does(cuda):
    program = """
        from gpu import *
        use()
        block, other, on = allocate(4096), allocate(MIB), stream()
        array = out(c_void_p, cuda.cuArrayCreate_v2, (c_uint64 * 3)(8192, 0, 1 | 1 << 32))
        for size in map(c_size_t, (4096, 8192)):
            lists = byref(block), byref(other), byref(size), c_size_t(1), (c_int * 6)(1), byref(c_size_t()), c_size_t(1)
            print(cuda.cuMemcpyBatchAsync_v2(*lists, on), cuda.cuMemcpyDtoA_v2(array, c_size_t(0), block, size))
            print(cuda.cuMemcpyAtoD_v2(block, array, c_size_t(0), size))
    """
    plain, swappable = (cuda.run(f"--memory 2G {flag}", python(program)) for flag in ("", "--swap"))
    assert (plain.split()[:3], swappable) == (["0"] * 3, plain)
