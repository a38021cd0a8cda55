"""What ROCm has gained since the runtimes that the tests can run. A tool stands in for the newer entries."""

import pytest
from harness import GIB, python

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only]

#: A tool that loads before ours, and lengthens AMD's table. Its newer calls make their queues with hsa_queue_create.
TOOL = """
    #include <stdlib.h>
    #include <string.h>
    typedef int (*Call)();
    struct Table { unsigned major, size, step, unused; Call calls[200]; } amd;
    Call create;
    int acquire(long agent, int type, int priority, void* callback, void* data, long flags, void** queue) {
      return create(agent, 64, type, 0L, 0L, 0, 0, queue);
    }
    int create_batch(long agent, char* requests, int count) {
      for (int i = 0; i < count; ++i) create(agent, 64, 0, 0L, 0L, 0, 0, requests + 96 * i + 32);
      return 0;
    }
    _Bool OnLoad(struct { long version[2]; struct Table *core, *amd; }* root) {
      memcpy(&amd, root->amd, root->amd->size);
      create = root->core->calls[7];
      amd.calls[76] = acquire;
      amd.calls[86] = create_batch;
      amd.size = 16 + 8 * atoi(getenv("ENTRIES"));
      root->amd = &amd;
      return 1;
    }
    Call entry(int number) { return amd.calls[number]; }
"""
QUARTER = 2**14 - 1


@pytest.fixture
def newer(hsa):
    if hsa.rocr != "6.1":
        pytest.skip("only tables of version 2 are extended")
    hsa.environment["ENTRIES"] = "93"
    hsa.environment["HSA_TOOLS_LIB"] = str(hsa.compile("newer.so", TOOL, "-shared", "-fPIC"))
    return hsa


@pytest.mark.parametrize(
    "call",
    [
        "entry(76)(agent, 0, 1, None, None, c_uint64(0), byref(c_uint64()))",
        "entry(86)(agent, (c_uint64 * 24)(), 2)",
    ],
)
def test_the_newer_calls_queues_are_capped(newer, call):
    program = f"""
        import os
        from hsa import *
        tool = ctypes.CDLL(os.environ["HSA_TOOLS_LIB"].split()[0])
        tool.entry.restype = CFUNCTYPE(c_int)
        entry, agent = tool.entry, agents()[1]
        must({call})
        print(last_mask())
    """
    assert int(newer.run("--device 0 --compute 25%", python(program))) == QUARTER


def test_a_table_with_unknown_entries_is_refused_under_a_cap_only(newer):
    program, longer = python("import hsa"), {"ENTRIES": "94"}
    newer.run("--device 0 --memory 1G", program, variables=longer)
    process = newer.start("--device 0 --compute 25%", program, variables=longer)
    process.finish(1)
    assert "calls that gpuslice does not know" in process.errors_text


def test_a_cooperative_queue_is_refused_under_a_cap(hsa):
    program = "from hsa import *; print(hsa.hsa_queue_create(agents()[1], 64, 2, None, None, 0, 0, byref(c_uint64())))"
    process = hsa.start("--device 0 --compute 25%", python(program))
    assert process.finish() != "0\n"
    assert "cooperative launches" in process.errors_text


def test_amdsmi_shows_the_slice(hsa):
    program = """
        from ctypes import *
        smi, count, handles, total = CDLL("libamd_smi.so"), c_uint(3), (c_size_t * 3)(), c_uint64()
        smi.amdsmi_get_processor_handles(None, byref(count), handles)
        smi.amdsmi_get_gpu_memory_total(c_size_t(handles[0]), 0, byref(total))
        print(handles[: count.value], total.value)
    """
    assert hsa.run("--device 1 --memory 1G", python(program)) == f"[2] {GIB}\n"


#: How `theirs` is made, how `ours` is made of it, and how each is freed.
SHARING = {
    "ipc": """
        theirs, handle = allocate(pool, 100), (c_uint32 * 8)()
        must(hsa.hsa_amd_ipc_memory_create(theirs, size, handle))
        must(hsa.hsa_amd_ipc_memory_attach(handle, size, 0, None, byref(ours)))
        free, let_go = hsa.hsa_amd_memory_pool_free, hsa.hsa_amd_ipc_memory_detach
    """,
    "dma-buf": """
        theirs = allocate(pool, 100)
        must(hsa.hsa_amd_portable_export_dmabuf(theirs, size, byref(fd), byref(c_uint64())))
        must(hsa.hsa_amd_interop_map_buffer(1, byref(gpu), fd, 0, byref(size), byref(ours), None, None))
        free, let_go = hsa.hsa_amd_memory_pool_free, hsa.hsa_amd_interop_unmap_buffer
    """,
    "handle": """
        theirs = attempt(hsa.hsa_amd_vmem_handle_create, pool, size, 0, c_uint64(0))
        must(hsa.hsa_amd_vmem_export_shareable_handle(byref(fd), theirs, c_uint64(0)))
        must(hsa.hsa_amd_vmem_import_shareable_handle(fd, byref(ours)))
        free = let_go = hsa.hsa_amd_vmem_handle_release
    """,
}


@pytest.mark.parametrize(("hsa", "way"), [("5.2", "ipc"), *(("6.1", way) for way in SHARING)], indirect=["hsa"])
def test_shared_memory_is_charged_once_for_as_long_as_anyone_has_it(hsa, way):
    program = f"""
        from ctypes import c_int
        from hsa import *
        gpu, size, fd, ours = agents()[-1], c_size_t(100 * MIB), c_int(), c_void_p()
        pool = pools(gpu)[0]
        {SHARING[way]}
        for step in (lambda: free(theirs), lambda: let_go(ours), int):
            print(), input(), must(step())
    """
    process = hsa.start(
        "--name a --device 0 --memory 150M", python(program), variables={"HSA_ENABLE_IPC_MODE_LEGACY": "1"}
    )
    for mib in (100, 100, 0):
        process.line()
        assert hsa.use("a")["memory_used_bytes"] == mib * 2**20
        process.tell()
    process.finish()
