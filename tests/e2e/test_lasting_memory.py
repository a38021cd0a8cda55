"""Memory stays charged until the driver has really freed it."""

import pytest
from harness import MIB, python

START = """
    import os, socket, subprocess, sys
    from gpu import *
    use()
"""


def test_managed_memory_outlives_its_green_context(cuda):
    program = """
    for _ in range(3):
        resource, description = (c_int * 256)(), c_void_p()
        if hasattr(cuda, "cuDevResourceGenerateDesc"):
            must(cuda.cuDeviceGetDevResource(0, resource, 1))
            must(cuda.cuDevResourceGenerateDesc(byref(description), resource, 1))
        green = out(c_void_p, cuda.cuGreenCtxCreate, description, 0, 1)
        must(cuda.cuCtxPushCurrent_v2(out(c_void_p, cuda.cuCtxFromGreenCtx, green)))
        print(bool(attempt(cuda.cuMemAllocManaged, 4096 * MIB, 1)))
        out(c_void_p, cuda.cuCtxPopCurrent_v2)
        must(cuda.cuGreenCtxDestroy(green))
    must(cuda.cuDevicePrimaryCtxReset_v2(0))
    use()
    print(bool(attempt(cuda.cuMemAllocManaged, 4096 * MIB, 1)))
    """
    assert cuda.run("--memory 8G", python(START + program)).split() == ["True", "False", "False", "True"]


def test_what_a_managed_pool_keeps_is_charged_until_another_allocation_needs_it(cuda):
    program = """
    pool, on = new_pool(managed=True), stream()
    for _ in range(3):
        must(cuda.cuMemFreeAsync(attempt(cuda.cuMemAllocFromPoolAsync, 2048 * MIB, pool, on), on))
    must(cuda.cuCtxSynchronize())
    print(used() // (2048 * MIB), bool(allocate(2048 * MIB)), used() // (2048 * MIB))
    """
    assert cuda.run("--memory 4G", python(START + program)).split() == ["1", "True", "1"]


EXPORTS = {
    "ipc": """
    must(cuda.cuIpcGetMemHandle(byref(handle := IpcHandle()), allocate(SIZE)))
    socket.send_fds(peer, [bytes(handle)], [0])
    """,
    "pool": """
    pool = out(c_void_p, cuda.cuMemPoolCreate, (c_int * 22)(1, 1, 1, 0))
    address = attempt(cuda.cuMemAllocFromPoolAsync, SIZE, pool, None)
    must(cuda.cuCtxSynchronize())
    fd = out(c_int, cuda.cuMemPoolExportToShareableHandle, pool, 1, c_uint64(0)).value
    socket.send_fds(peer, [bytes(out(IpcHandle, cuda.cuMemPoolExportPointer, address))], [fd])
    """,
    "descriptor": """
    handle = attempt(cuda.cuMemCreate, SIZE, (c_int * 8)(1, 1, 1, 0), c_uint64(0))
    socket.send_fds(peer, [b"x"], [out(c_int, cuda.cuMemExportToShareableHandle, handle, 1, c_uint64(0)).value])
    """,
}
IMPORTS = {
    "ipc": """
    address = out(c_uint64, cuda.cuIpcOpenMemHandle_v2, IpcHandle.from_buffer_copy(data), 1)
    print(); input()
    must(cuda.cuIpcCloseMemHandle(address))
    """,
    "pool": """
    pool = out(c_void_p, cuda.cuMemPoolImportFromShareableHandle, c_void_p(fd), 1, c_uint64(0))
    address = out(c_uint64, cuda.cuMemPoolImportPointer, pool, data)
    print(); input()
    must(cuda.cuMemFree_v2(address))
    """,
    "descriptor": """
    handle = out(c_uint64, cuda.cuMemImportFromShareableHandle, c_void_p(fd), 1)
    address = out(c_uint64, cuda.cuMemAddressReserve, c_size_t(SIZE), c_size_t(0), c_uint64(0), c_uint64(0))
    must(cuda.cuMemMap(address, c_size_t(SIZE), c_size_t(0), handle, c_uint64(0)))
    must(cuda.cuMemRelease(handle))
    print(); input()
    must(cuda.cuMemUnmap(address, c_size_t(SIZE)))
    """,
}


@pytest.mark.parametrize("swap", ["", "--swap"])
@pytest.mark.parametrize("way", EXPORTS)
def test_shared_memory_is_charged_once_for_as_long_as_anyone_has_it(cuda, pytestconfig, way, swap):
    if (way == "pool" or (way, swap) == ("ipc", "")) and not pytestconfig.getoption("--real-gpu"):
        pytest.skip("the test driver has no IPC handles of its own")
    start = START + "    SIZE = 2048 * MIB\n"
    exporter = start + "    peer = socket.socket(fileno=0)" + EXPORTS[way] + "peer.recv(1)"
    program = """
    ours, theirs = socket.socketpair()
    exporter = subprocess.Popen([sys.executable, "-c", sys.argv[1]], stdin=theirs)
    data, [fd], *_ = socket.recv_fds(ours, 64, 1)
    """
    program += IMPORTS[way].replace(
        "print(); input()", "print(); input(); ours.close(); exporter.wait(); print(); input()"
    )
    process = cuda.start(
        f"--name a --memory 4G {swap}", python(start + program + "print(); input()", python(exporter)[-1])
    )
    for blocks in (1, 1, 0):
        process.line()
        assert cuda.use("a")["memory_used_bytes"] // (2048 * MIB) == blocks
        process.tell()
    process.finish()


@pytest.mark.test_driver_only
def test_a_checkpoint_and_a_restore_leave_movable_memory_charged_once(cuda):
    program = """
    assert allocate(1024 * MIB)
    before = used()
    must(cuda.cuCheckpointProcessCheckpoint(0, None))
    must(cuda.cuCheckpointProcessRestore(0, None))
    print(used() - before)
    """
    assert cuda.run("--swap --memory 1500M", python(START + program)) == "0\n"


@pytest.mark.test_driver_only
def test_a_driver_before_535_is_refused_under_a_limit(cuda):
    program, old = python("from gpu import *; print(cuda.cuInit(0))"), {"TEST_DRIVER_VERSION": "12000"}
    assert cuda.run("", program, variables=old) == "0\n"
    process = cuda.start("--memory 1G", program, variables=old)
    assert process.finish() != "0\n"
    assert "for CUDA 12.0, is older than driver 535" in process.errors_text
