"""Memory limits, caps and weights on OpenCL: PoCL, or NVIDIA's with --real-gpu."""

import shutil
import time

import pytest
from harness import GIB, MIB, parts, python

pocl = pytest.mark.test_driver_only

#: Each makes 64 MiB, and gives a way to free it.
CREATORS = """
    from cl import *
    work = Work()
    context, size = work.context, c_size_t(64 * MIB)
    rgba8 = (c_uint * 2)(0x10B5, 0x10D2)
    flat = (c_size_t * 9)(0x10F1, 4096, 4096)
    sizes = lambda *values: map(c_size_t, values)
    def memory_object(function, *arguments):
        return lambda: attempt(function, context, *arguments, None), cl.clReleaseMemObject
    def pointer(function, free, *arguments):
        function.restype = c_void_p
        take = lambda: c_void_p(made) if (made := function(context, *arguments)) else ALLOCATION_FAILURE
        return take, lambda block: free(context, block)
    def free_later(_, block):
        must(cl.clEnqueueSVMFree(work.queue, 1, byref(block), None, None, 0, None, None))
        work.finish()
    named = lambda call: extension(work.device, call)
    ways = {
        "buffer": memory_object(cl.clCreateBuffer, READ_WRITE, size),
        "buffer-properties": memory_object(cl.clCreateBufferWithProperties, None, READ_WRITE, size),
        "image": memory_object(cl.clCreateImage, READ_WRITE, rgba8, flat),
        "image-properties": memory_object(cl.clCreateImageWithProperties, None, READ_WRITE, rgba8, flat),
        "image-2d": memory_object(cl.clCreateImage2D, READ_WRITE, rgba8, *sizes(4096, 4096, 0)),
        "image-3d": memory_object(cl.clCreateImage3D, READ_WRITE, rgba8, *sizes(256, 256, 256, 0, 0)),
        "svm": pointer(cl.clSVMAlloc, cl.clSVMFree, READ_WRITE, size, 0),
        "svm-queued-free": pointer(cl.clSVMAlloc, free_later, READ_WRITE, size, 0),
        "intel-buffer": memory_object(named("clCreateBufferWithPropertiesINTEL"), None, READ_WRITE, size),
        "intel-usm": pointer(named("clDeviceMemAllocINTEL"), named("clMemFreeINTEL"), work.device, None, size, 0, None),
        "arm-svm": pointer(named("clSVMAllocARM"), named("clSVMFreeARM"), READ_WRITE, size, 0),
    }
"""


def with_extensions(machine):
    """The slice's own layer is always nearest the driver, so a copy of it goes above the one that adds extensions."""
    above = shutil.copy(machine.build / "lib/gpuslice/libgpuslice-opencl.so", machine.home)
    return {"OPENCL_LAYERS": f"{machine.build}/tests/libextensions.so:{above}"}


@pocl
@pytest.mark.parametrize(("extensions", "count"), [(False, 8), (True, 3)])
def test_every_creating_call_is_charged_refused_and_refunded(opencl, extensions, count):
    program = f"""{CREATORS}
    for way, (take, give) in ways.items():
        if way.startswith(("intel", "arm")) != {extensions}:
            continue
        for _ in range(2):
            blocks = [take() for _ in range(4)]
            assert [isinstance(block, c_void_p) for block in blocks[:3]] == [True] * 3, (way, blocks)
            assert blocks.pop() == ALLOCATION_FAILURE, way
            for block in blocks:
                give(block)
        print(way)
    """
    variables = with_extensions(opencl) if extensions else {}
    assert len(opencl.run("--memory 200M", python(program), variables=variables).split()) == count


def test_a_limit_holds_and_the_program_goes_on(opencl):
    program = """
        from cl import *
        work = Work()
        assert info(cl.clGetDeviceInfo, work.device, MEMORY_SIZE) == 2048 * MIB
        assert work.buffer(info(cl.clGetDeviceInfo, work.device, MAX_ALLOCATION) + 1) == INVALID_BUFFER_SIZE
        held = []
        while isinstance(last := work.buffer(256 * MIB), c_void_p) and not (last := work.touch(block := last)):
            held.append(block)
            assert len(held) < 8
        assert last == ALLOCATION_FAILURE, last
        must(cl.clReleaseMemObject(held.pop()))
        must(work.touch(work.buffer(256 * MIB)))
        work.launch(1)
        work.finish()
        print(len(held) + 1)
        input()
    """
    process = opencl.start("--name a --memory 2G", python(program))
    held = int(process.line())
    assert held >= 5
    assert held * 256 * MIB <= opencl.use("a")["memory_used_bytes"] <= 2 * GIB


@pytest.mark.real_gpu_only
def test_drivers_named_by_a_variable_are_still_found(machine):
    program = "from cl import *; print(info(cl.clGetDeviceInfo, devices(GPU)[0], MEMORY_SIZE))"
    assert (
        machine.run("--memory 2G", python(program), variables={"OCL_ICD_FILENAMES": "libnvidia-opencl.so.1"})
        == f"{2 * GIB}\n"
    )


def test_shared_virtual_memory_is_counted_once(opencl):
    program = """
        from cl import *
        work = Work()
        cl.clSVMAlloc.restype = c_void_p
        blocks = [cl.clSVMAlloc(work.context, READ_WRITE, c_size_t(256 * MIB), 0) for _ in range(12)]
        print(sum(map(bool, blocks)))
    """
    assert 5 <= int(opencl.run("--memory 2G", python(program))) <= 7


@pocl
def test_views_of_a_buffer_cost_nothing_and_keep_it_charged(opencl):
    program = """
        from cl import *
        work = Work()
        whole = work.buffer(64 * MIB)
        part = make(cl.clCreateSubBuffer, whole, READ_WRITE, 0x1220, (c_size_t * 2)(0, 48 * MIB))
        description = (c_size_t * 9)(0x10F6, 4096, 0, 0, 0, 0, 0, 0, whole.value)
        image = make(cl.clCreateImage, work.context, READ_WRITE, (c_uint * 2)(0x10B5, 0x10D2), description, None)
        must(cl.clReleaseMemObject(image))
        must(cl.clReleaseMemObject(whole))
        assert work.buffer(64 * MIB) == ALLOCATION_FAILURE
        must(cl.clReleaseMemObject(part))
        print(isinstance(work.buffer(64 * MIB), c_void_p))
    """
    assert opencl.run(f"--memory {64 * MIB + 1024}B", python(program)) == "True\n"


@pocl
def test_a_contexts_memory_is_charged_to_each_of_its_devices(opencl):
    program = """
        from cl import *
        print(make(cl.clCreateBuffer, context_on(*devices()), READ_WRITE, c_size_t(MIB), None))
        input()
    """
    opencl.start("--name a --device 1 --device 2 --memory 1G", python(program)).line()
    assert [device["memory_used_bytes"] for device in opencl.slices()["a"]["devices"]] == [MIB, MIB]


@pocl
def test_command_buffers_are_refused_under_a_cap(opencl):
    command = python("from cl import *; print(extension(devices()[0], 'clEnqueueCommandBufferKHR')())")
    variables = with_extensions(opencl)
    assert opencl.run("", command, variables=variables) == "0\n"
    process = opencl.start("--compute 50%", command, variables=variables)
    assert process.finish() == "-59\n"
    assert "command buffers cannot be held" in process.errors_text


#: Prints the percent of a window that it got by the events' own clocks, or else the batches that it ran in it.
LOAD = """
    import sys, time
    from cl import *
    work = Work(int(sys.argv[1]))
    work.queue = make(cl.clCreateCommandQueue, work.context, work.device, c_uint64(2))
    print()
    start, end = map(float, input().split())
    spent = 0
    while (began := time.monotonic()) < end:
        events = [c_void_p() for _ in range(int(sys.argv[2]))]
        for event in events:
            work.launch(40_000, event=byref(event))
        work.finish()
        stamp = lambda event, which: info(cl.clGetEventProfilingInfo, event, which)
        ran = sum(stamp(event, 0x1283) - stamp(event, 0x1282) for event in events)
        ended = time.monotonic()
        worth = 1 if "batches" in sys.argv else 100 * ran / 1e9 / (end - start)
        spent += worth * max(0, min(ended, end) - max(began, start)) / (ended - began)
    print(spent)
"""


def shares(machine, jobs):
    running = [machine.start(flags, command) for flags, command in jobs]
    for process in running:
        process.line()
    start = time.monotonic() + 1
    for process in running:
        process.tell(f"{start} {start + 4}")
    got = [float(process.finish()) for process in running]
    print(got)
    return got


@pytest.fixture
def items(pytestconfig):
    return 2**17 if pytestconfig.getoption("--real-gpu") else 64


@pytest.mark.plain_build_only
@pytest.mark.parametrize(("kind", "batch"), [("pthread", 1), ("pthread", 20), pytest.param("basic", 20, marks=pocl)])
def test_a_cap_holds(opencl, items, kind, batch):
    opencl.environment["POCL_DEVICES"] = kind
    [share] = shares(opencl, [("--compute 25%", python(LOAD, items, batch))])
    assert 8 < share < 35


@pytest.mark.plain_build_only
def test_two_busy_slices_share_by_weight(opencl, items):
    jobs = [(f"--device 0 --weight {weight}", python(LOAD, items, 20, "batches")) for weight in (75, 25)]
    assert parts(shares(opencl, jobs)) == pytest.approx([75, 25], abs=12)


@pytest.mark.plain_build_only
@pytest.mark.parametrize(("flags", "least", "most"), [("", 1, 22), ("--min-compute 40%", 30, 60)])
def test_a_lower_slice_keeps_the_floor_or_its_minimum(opencl, items, flags, least, most):
    """An event's clock runs on while its kernel is switched out, as a lower slice's often is."""
    jobs = [(f"--device 0 {each}", python(LOAD, items, 20, "batches")) for each in ("--priority high", flags)]
    assert least < parts(shares(opencl, jobs))[1] < most


@pytest.mark.real_gpu_only
def test_cuda_and_opencl_take_turns_together(opencl, items):
    now = time.monotonic()
    opencl.start("--weight 25", opencl.client("load", 500, 0, "eager", now, now + 60))
    assert shares(opencl, [("--weight 75", python(LOAD, items, 20))]) == pytest.approx([75], abs=10)


def test_work_behind_a_user_event_is_neither_charged_nor_stuck(opencl):
    program = """
        import time
        from cl import *
        work = Work()
        gate = make(cl.clCreateUserEvent, work.context)
        for _ in range(200):
            work.launch(1, after=gate)
        time.sleep(1)
        print()
        input()
        must(cl.clSetUserEventStatus(gate, 0))
        work.finish()
    """
    opencl.environment["POCL_DEVICES"] = "pthread"  # the basic device hangs on user events, in a slice or not
    process = opencl.start("--name a --device 0 --compute 50%", python(program))
    process.line()
    assert opencl.use("a")["device_seconds"] < 0.9
    process.tell()
    process.finish()
