"""Real Vulkan clients, on lavapipe or on NVIDIA's driver."""

import json
import os
import re
import shutil
from textwrap import dedent

import pytest
from harness import MIB, python

pytestmark = pytest.mark.plain_build_only
lavapipe = pytest.mark.test_driver_only
VALIDATED = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}


def result(machine, flags, code, **options):
    """What the program prints, as JSON."""
    return json.loads(machine.run(flags, python("import json, time; from vk import *\n" + dedent(code)), **options))


@lavapipe
def test_a_device_that_only_vulkan_has_comes_last_and_is_not_the_default(cuda, opencl, vulkan):
    devices = vulkan.devices()
    assert [device["apis"] for device in devices] == [["cuda"]] * 2 + [["opencl"]] * 3 + [["vulkan"]]
    seen = "print(json.dumps([start(0), start()]))"
    assert result(vulkan, "", seen) == [[0, 0, 0]] * 2
    assert result(vulkan, "--device 0,5", seen) == [[0, 1, 0], [0, 1, 1]]
    assert len(json.loads(vulkan.gpuslice("topology", "--json"))["agents"]) == 6


@lavapipe
def test_vulkaninfo_shows_the_limit(vulkan):
    heaps = vulkan.run("--memory 300M", ["vulkaninfo"]).split("memoryHeaps[0]:")[1]
    assert re.search(r"size += (\d+)", heaps)[1] == str(300 * MIB)


def test_past_the_limit_it_is_refused_and_can_go_on(vulkan):
    program = """
        use()
        before, blocks = heap()[2], []
        while block := allocate(64 * MIB): blocks.append(block)
        full = heap()
        client.release(blocks.pop())
        submit(), client.finish(False)
        print(json.dumps([before, len(blocks) + 1, full, bool(allocate(64 * MIB))]))
    """
    before, blocks, (size, budget, used), again = result(vulkan, "--memory 1000M", program)
    assert (blocks, size, budget, again) == ((1000 - before) // 64, 1000, 1000, True)
    assert used == pytest.approx(before + 64 * blocks, abs=2)


@lavapipe
def test_one_process_is_limited_through_vulkan_and_opencl(opencl, vulkan):
    program = """
        import cl
        work = cl.Work()
        use()
        print(json.dumps([[type(work.buffer(200 * MIB)) is not int, bool(allocate(200 * MIB))] for _ in range(2)]))
    """
    assert result(vulkan, "--device 0,3 --memory 300M", program) == [[True, True], [False, False]]


def test_memory_that_is_exported_and_imported_is_charged_once_while_either_has_it(vulkan):
    program = """
        use()
        before, steps = heap()[2], []
        first = allocate(400 * MIB, EXPORTABLE)
        second = allocate(400 * MIB, client.export_memory(first))
        for memory in (first, second):
            steps.append(heap()[2] - before)
            client.release(memory)
        print(json.dumps([*steps, heap()[2] - before]))
    """
    assert result(vulkan, "--memory 700M", program) == pytest.approx([400, 400, 0], abs=4)


@pytest.mark.real_gpu_only
def test_one_limit_covers_cuda_too_and_what_it_imports(vulkan):
    program = """
        import gpu
        gpu.use(), use()
        before, ours, theirs = gpu.used(), allocate(1024 * MIB, EXPORTABLE), ctypes.c_void_p()
        description = (c_uint64 * 13)(1, client.export_memory(ours), 0, 1024 * MIB)
        gpu.must(gpu.cuda.cuImportExternalMemory(byref(theirs), description))
        steps = [gpu.used() - before, bool(gpu.allocate(1024 * MIB))]
        client.release(ours)
        steps.append(gpu.used() - before)
        gpu.must(gpu.cuda.cuDestroyExternalMemory(theirs))
        print(json.dumps([*steps, gpu.used() - before]))
    """
    assert result(vulkan, "--memory 2G", program) == pytest.approx([1024 * MIB, False, 1024 * MIB, 0], abs=8 * MIB)


@lavapipe
@pytest.mark.parametrize(("depth", "fence"), [(1, True), (8, False)])
def test_a_cap_holds_on_lavapipe(vulkan, depth, fence):
    # The shader is one thread, so CPU time is device time. A shared core's speed can halve between two runs.
    program = f"""
        use(), client.record(40, 60000), rate(0.5)
        cpu, wall = time.process_time(), time.monotonic()
        rate(2, {depth}, {fence})
        print((time.process_time() - cpu) / (time.monotonic() - wall))
    """
    assert result(vulkan, "--compute 25%", program) == pytest.approx(0.25, abs=0.09)


@pytest.mark.real_gpu_only
@pytest.mark.parametrize(("depth", "fence"), [(1, True), (8, False)])
def test_a_cap_holds(vulkan, depth, fence):
    program = f"use(); client.record(40, 60000); rate(0.5); print(rate(2, {depth}, {fence}))"
    assert result(vulkan, "--compute 25%", program) / result(vulkan, "", program) == pytest.approx(0.25, abs=0.09)


@lavapipe
@pytest.mark.parametrize(
    ("first", "second", "share"),
    [("--weight 300", "", 0.75), ("--priority high", "--priority low --min-compute 40%", 0.6)],
)
def test_weights_priorities_and_minimums_hold(vulkan, first, second, share):
    program = python(
        "from vk import *; use(); client.record(40, 60000); print(); input(); rate(1, 4); print(rate(3, 4))"
    )
    jobs = [vulkan.start(flags, program) for flags in (first, second)]
    [job.line() for job in jobs], [job.tell() for job in jobs]
    rates = [float(job.line()) for job in jobs]
    assert rates[0] / sum(rates) == pytest.approx(share, abs=0.08)


@pytest.mark.parametrize("flags", ["", "--compute 10%"])
def test_work_behind_a_timeline_that_is_signalled_later_is_neither_held_nor_charged(vulkan, flags):
    program = """
        from vk import *
        use(), client.record(4, 60000), rate(0.1)
        submit(50, after=1), time.sleep(1), submit(50, after=2)
        print(), input()
        client.signal_timeline(c_uint64(2)), client.finish(False)
    """
    job = vulkan.start(f"--name a {flags}", python(program))
    job.line()
    assert vulkan.use("a")["device_seconds"] < 0.5
    job.tell(), job.finish()
    assert not re.search("not held|cannot be enforced", job.errors_text)


@lavapipe
@pytest.mark.parametrize("flags", ["--memory 300M", "--compute 50%"])
def test_the_validation_layers_find_nothing_in_what_reaches_the_driver(vulkan, flags):
    program = """
        from vk import *
        use(), client.record(2, 60000)
        print("libVkLayer_khronos_validation" in open("/proc/self/maps").read())
        rate(0.3), rate(0.3, 5, False), submit(3, after=1), client.signal_timeline(c_uint64(1))
        client.close_all()
    """
    assert vulkan.run(flags, python(program), variables=VALIDATED) == "True\n"


@pytest.mark.parametrize(
    "variables", [{"VK_LOADER_LAYERS_DISABLE": "~implicit~"}, {"GPUSLICE_REFUSE_VULKAN": "1"}], ids=["all", "ours"]
)
def test_without_the_layer_the_program_is_refused(vulkan, variables):
    job = vulkan.start("--memory 300M", python("from vk import *; print(start()[0] < 0)"), variables=variables)
    assert (job.finish(), "has not loaded gpuslice's layer" in job.errors_text) == ("True\n", True)


@lavapipe
def test_it_is_limited_or_refused_however_it_is_loaded(vulkan):
    program = python("from vk import *; print(start()[0] or heap()[0])")
    deep = {"TEST_VULKAN_MODE": str(os.RTLD_DEEPBIND), "XDG_CONFIG_DIRS": "/none", "VK_LAYER_PATH": "/none"}
    assert vulkan.run("--memory 300M", program, variables=deep) == "300\n"
    late = vulkan.start("--memory 300M", ["sh", "-c", 'echo; read -r _; exec "$@"', "-", *program])
    late.line()
    shutil.rmtree(next(vulkan.cache.glob("guests.*")))
    assert late.ask() == "-9"


def test_wgpu(vulkan):
    program = """
        import webgpu
        print(webgpu.compute(4, 3)(), webgpu.render(64, 3)())
        kept = [webgpu.buffer(100 << 20)]
        try:
            kept += [webgpu.buffer(100 << 20) for _ in range(10)]
        except Exception as error:
            print("memory" in str(error).lower())
    """
    value = 0
    for _ in range(3):
        value = (value * 1664525 + (value >> 7) + 1) % 2**32
    assert vulkan.run("--memory 900M --compute 50%", python(program)) == f"{value} {value}\nTrue\n"


@lavapipe
def test_a_trace_has_its_calls_and_its_work(vulkan):
    trace = vulkan.home / "trace.json"
    vulkan.run(f"--trace {trace}", python("from vk import *; use(); [(submit(), client.finish(0)) for _ in range(7)]"))
    vulkan.gpuslice("trace", trace)
    names = [event["name"] for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    assert (names.count("vkQueueSubmit"), names.count("vkQueueWaitIdle")) == (14, 7)


def test_check(vulkan):
    checks = json.loads(vulkan.spawn([vulkan.binary, "check", "--json", "--api", "vulkan"]).communicate()[0])["checks"]
    results = {each["check"]: each["result"] for each in checks}
    assert [results.get(name) for name in ("uuid_in_slice", "size", "limit", "cap", "priority")] == ["pass"] * 5, checks
