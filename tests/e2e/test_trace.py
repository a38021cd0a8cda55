"""`gpuslice run --trace` and `gpuslice trace`."""

import itertools
import json
import os
import re
import resource
import signal
import time

import pytest
from harness import MIB, eventually, python

stand_in = pytest.mark.test_driver_only

BUSY = """
    from gpu import *
    import sys
    use()
    kernels = Kernels()
    for _ in range(int(sys.argv[1])):
        kernels.spin(float(sys.argv[2]))
    must(cuda.cuCtxSynchronize())
"""


class Trace:
    def __init__(self, path):
        self.path = path

    def __str__(self):
        return f"--trace {self.path}"

    def read(self):
        return json.loads(self.path.read_text())

    def events(self, category, name=None):
        return [
            each for each in self.read()["traceEvents"] if each.get("cat") == category and name in (None, each["name"])
        ]

    def seconds(self, category, name=None):
        return sum(each["dur"] for each in self.events(category, name)) / 1e6


@pytest.fixture
def trace(tmp_path):
    return Trace(tmp_path / "trace.json")


def test_calls_kernels_memory_and_refusals_of_every_process(cuda, trace):
    program = """
        from gpu import *
        use()
        free_and_total()
        block = allocate(100 * MIB)
        assert not allocate(4096 * MIB)
        must(cuda.cuMemFree_v2(block))
        kernels = Kernels()
        for _ in range(3):
            kernels.spin(0.01)
        must(cuda.cuCtxSynchronize())
    """
    cuda.run(f"{trace} --name job --memory 2G", ["sh", "-c", '"$@" && "$@"', "-", *python(program)])
    allocations = trace.events("call", "cuMemAlloc_v2")
    assert [each["args"]["result"] for each in allocations] == [0, 2, 0, 2]
    assert len({each["pid"] for each in allocations}) == 2
    assert all(each["ph"] == "X" and each["tid"] == each["pid"] and each["dur"] > 0 for each in allocations)
    assert any(each["ts"] % 1 for each in allocations)
    assert len(trace.events("call", "cuMemGetInfo_v2")) == 2
    lengths = [each["dur"] for each in trace.events("kernel", "spin")]
    assert (len(lengths), min(lengths)) == (6, pytest.approx(10_000, rel=0.5))
    assert {each["args"]["bytes"] for each in trace.events("refusal")} == {4096 * MIB}

    summary = cuda.gpuslice("trace", trace.path)
    assert re.match(r"Slice job: .*, 0 events dropped\nPeak memory on device 0: .*\nAllocations refused: ", summary)
    assert re.search(r"^4 .* 2 +cuMemAlloc_v2$", summary, re.MULTILINE)
    assert re.search(r"^6 .* ms +spin$", summary, re.MULTILINE)
    used = [each["args"]["bytes"] for each in trace.events("memory")]
    assert 100 * MIB in [after - before for before, after in itertools.pairwise(used)]
    assert not list(cuda.state.glob("slice.*/trace"))


@pytest.mark.plain_build_only
def test_most_short_kernels_are_estimated_and_none_overlap(cuda, trace):
    program = f"""{BUSY}
    import time; time.sleep(0.1)
    for _ in range(500):
        kernels.spin(20e-6)
    must(cuda.cuCtxSynchronize())
    """
    cuda.run(f"{trace}", python(program, 5, 20e-6))
    kernels = trace.events("kernel", "spin")
    assert len(kernels) == 505
    assert 0 < sum("estimated" in each["args"] for each in kernels) < 500
    assert all(a["ts"] + a["dur"] <= b["ts"] + 0.002 for a, b in itertools.pairwise(kernels))
    assert re.search(r"^505 +~", cuda.gpuslice("trace", trace.path), re.MULTILINE)


@pytest.mark.threaded
def test_a_context_that_is_destroyed_loses_no_kernel(cuda, trace):
    cuda.run(f"{trace}", python(f"{BUSY}\n    must(cuda.cuDevicePrimaryCtxReset_v2(0))", 4, 0.001))
    assert len(trace.events("kernel", "spin")) == 4


def test_a_capture_stays_valid_and_its_graph_is_one_kernel(cuda, trace):
    program = """
        from gpu import *
        use()
        kernels, on, graph = Kernels(), stream(), c_void_p()
        kernels.spin(0.001, on)
        must(cuda.cuStreamBeginCapture_v2(on, 0))
        for _ in range(50):
            kernels.spin(0.0001, on)
        must(cuda.cuStreamEndCapture(on, byref(graph)))
        must(cuda.cuGraphLaunch(out(c_void_p, cuda.cuGraphInstantiateWithFlags, graph, c_uint64(0)), on))
        must(cuda.cuCtxSynchronize())
    """
    cuda.run(f"{trace}", python(program))
    assert [each["name"] for each in trace.events("kernel")] == ["spin", "cuGraphLaunch"]


@pytest.mark.plain_build_only
@pytest.mark.parametrize(
    ("reason", "ours", "theirs"),
    [
        ("cap", "--compute 20%", None),
        ("weight", "--weight 10", "--weight 100"),
        ("priority", "", "--priority high"),
        ("minimum", "--priority high", "--min-compute 90%"),
    ],
)
def test_each_wait_has_its_reason_and_is_no_part_of_the_drivers_call(cuda, trace, reason, ours, theirs):
    program = """
        from gpu import *
        use()
        kernels = Kernels()
        kernels.spin(0.05)  # so far ahead of the floor, it is held for a higher slice, not just interrupted
        must(cuda.cuCtxSynchronize())
        print(); input()
        for _ in range(15):
            for _ in range(10):
                kernels.spin(0.002)
            must(cuda.cuCtxSynchronize())
    """
    process = cuda.start(f"{trace} --device 0 {ours}", python(program))
    process.line()
    if theirs:
        now = time.monotonic()
        cuda.start(f"--name other --device 0 {theirs}", cuda.client("load", 1000, 0, "eager", now, now + 4))
        eventually(lambda: "other" in cuda.slices() and cuda.use("other")["compute_used_percent"] > 20)
    process.tell()
    process.finish()
    waited = trace.seconds("wait", reason)
    assert waited > 0.9 * trace.seconds("wait")
    assert waited > max(0.3, trace.seconds("call", "cuLaunchKernel"))
    assert sum(each["args"]["own_us"] for each in trace.events("call", "cuLaunchKernel")) / 1e6 >= waited
    assert re.search(rf"HELD BACK BY\n.* {reason}\n", cuda.gpuslice("trace", trace.path))


def test_swaps(cuda, trace):
    program = """
        from gpu import *
        use()
        block = allocate(64 * MIB)
        print(); input()
        must(Kernels().add_one(block, 16)); must(cuda.cuCtxSynchronize())
    """
    process = cuda.start(f"{trace} --name job --swap --memory 2G", python(program))
    process.line()
    cuda.gpuslice("suspend", "job")
    process.tell()
    eventually(lambda: cuda.use("job")["held_seconds"] > 0)
    cuda.gpuslice("resume", "job")
    process.finish()
    assert {each["name"] for each in trace.events("swap")} == {"swap out", "swap in"}
    assert trace.events("wait", "swap")


def test_opencl(opencl, trace):
    program = """
        from cl import *
        work = Work()
        info(cl.clGetDeviceInfo, work.device, MEMORY_SIZE)
        must(work.touch(work.buffer(MIB)))
        assert work.buffer(4096 * MIB) == INVALID_BUFFER_SIZE
        assert cl.clCreateBuffer(work.context, READ_WRITE, c_size_t(0), None, None) is None
        queue = make(cl.clCreateCommandQueueWithProperties, work.context, work.device, None)
        work.queue = queue
        make(cl.clCreateContextFromType, None, c_uint64(ALL), None, None)
        work.launch(100_000)
        work.finish()
        import time; time.sleep(0.1)
    """
    opencl.run(f"{trace} --memory 2G", python(program))
    assert [each["args"]["result"] for each in trace.events("call", "clCreateBuffer")] == [0, 0, -61, -61]
    assert trace.seconds("call", "clGetDeviceInfo") > 0 < trace.seconds("call", "clGetDeviceIDs")
    assert trace.seconds("call", "clCreateContextFromType") > 0  # which the driver gets as clCreateContext
    first, fill, last = sorted(trace.events("kernel"), key=lambda each: each["ts"])
    assert [each["name"] for each in (first, fill, last)] == ["work", "clEnqueueFillBuffer", "work"]
    assert last["dur"] > 100
    assert last["ts"] == pytest.approx(trace.events("call", "clEnqueueNDRangeKernel")[-1]["ts"], abs=1e6)


@stand_in
def test_hsa(hsa, trace):
    hsa.run(f"{trace} --memory 100M", python("from hsa import *; [allocate(pools(agents()[1])[0], 64) for _ in 'ab']"))
    allowed, refused = trace.events("call", "hsa_amd_memory_pool_allocate")
    assert (allowed["args"]["result"], refused["args"]["result"]) == (0, 0x1008)
    assert allowed["dur"] > 0 == refused["dur"]
    assert trace.events("call", "hsa_amd_memory_pool_get_info")


def test_a_killed_program_leaves_all_that_it_did(cuda, trace):
    process = cuda.start(f"{trace}", python("from gpu import *; use(); free_and_total(); print(); input()"))
    process.line()
    os.killpg(process.pid, signal.SIGKILL)
    process.finish(-signal.SIGKILL)
    assert len(trace.events("call", "cuMemGetInfo_v2")) == 1


def test_a_full_disk_costs_only_events(cuda, trace):
    program = python("from gpu import *; use(); print(len([free_and_total() for _ in range(5000)]))")
    cuda.run(f"{trace}", program)
    whole = len(trace.read()["traceEvents"])
    waiting = cuda.start(f"{trace}", ["sh", "-c", 'echo; read -r _; exec "$@"', "-", *program])
    waiting.line()
    [collector] = cuda.helpers("gpuslice-trace")
    resource.prlimit(collector, resource.RLIMIT_FSIZE, (20_000, 20_000))
    assert waiting.ask() == "5000"
    waiting.finish()
    assert "File too large; events are being dropped" in waiting.errors_text
    assert len(trace.read()["traceEvents"]) + trace.read()["otherData"]["dropped_events"] == pytest.approx(whole, abs=3)


def test_the_command_has_no_extra_child_or_descriptor_and_keeps_its_status(cuda, trace):
    program = python("""
        import os
        print(sorted(os.listdir("/proc/self/fd")))
        try:
            os.wait()
        except ChildProcessError:
            exit(7)
    """)
    assert cuda.start(f"{trace}", program).finish(7) == cuda.start("", program).finish(7)


def test_a_slice_inside_is_in_the_trace(cuda, trace):
    cuda.run(f"{trace}", [cuda.binary, "run", "--", *python("from gpu import *; use()")])
    assert trace.events("call", "cuInit")


def test_a_file_that_cannot_hold_a_trace_is_refused_and_a_refused_slice_leaves_the_file(cuda, trace):
    assert "No such file" in cuda.refused("run", "--trace", "/nowhere/trace", "--", "true")
    assert "must be an ordinary file" in cuda.refused("run", "--trace", "/dev/null", "--", "true")
    trace.path.write_text("earlier")
    cuda.refused("run", "--trace", trace.path, "--memory", "1P", "--", "true")
    assert trace.path.read_text() == "earlier"


def test_a_truncated_or_foreign_file_gets_a_clear_error(cuda, trace):
    cuda.run(f"{trace}", python("from gpu import *; use()"))
    whole = trace.path.read_bytes()
    for contents, message in {
        whole[:200]: "is cut short after 200 bytes",
        b'{"traceEvents": []}': "was not written by",
        b"\x7fELF\0\0": "was not written by",
        b"[" * 1000: "nested more than 8 deep",
        whole.replace(b'"gpuslice":1', b'"gpuslice":2'): "has format 2",
    }.items():
        trace.path.write_bytes(contents)
        assert message in cuda.refused("trace", trace.path)
    trace.path.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n"))
    assert "cuInit" in cuda.gpuslice("trace", trace.path)
