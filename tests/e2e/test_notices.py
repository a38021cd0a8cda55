"""The user always knows why."""

import json
import subprocess

import pytest
from harness import python

pytestmark = pytest.mark.test_driver_only

PROBING = "from gpu import *; use(); [allocate(2048 * MIB) for _ in range(50)]; print(); input()"


@pytest.mark.parametrize("swap", ["", "--swap"])
def test_meeting_the_limit_is_said_once_and_counted_each_time(cuda, swap):
    process = cuda.start(f"--name job --memory 1G {swap}", python(PROBING))
    process.line()
    assert cuda.use("job")["refused_allocations"] == 50
    process.tell()
    process.finish()
    [line] = process.errors_text.splitlines()
    assert "slice job is out of memory: 2 GiB more was refused, with 16 MiB of its 1 GiB in use" in line


def test_a_variable_silences_that(cuda):
    process = cuda.start("--memory 1G", python(PROBING), variables={"GPUSLICE_QUIET": "1"})
    process.tell()
    process.finish()
    assert process.errors_text == ""


def test_a_limit_below_a_context_says_so(cuda):
    process = cuda.start("--memory 8M", python("from gpu import *; use()"))
    process.finish(1)
    assert "a context alone needs more" in process.errors_text


def test_a_suspended_program_says_how_to_resume_it(cuda):
    process = cuda.start(
        "--name a --swap --memory 1G", python("from gpu import *; use(); print(); input(); allocate(MIB)")
    )
    process.line()
    cuda.gpuslice("suspend", "a")
    process.tell()
    assert "`gpuslice resume a`" in process.stderr.readline()
    cuda.gpuslice("resume", "a")
    process.finish()


def test_top_and_nvml_inside_a_slice_show_only_that_slice(cuda):
    neighbour = cuda.start(
        "--device 0 --name other", python("from gpu import *; use(); allocate(6144 * MIB); print(); input()")
    )
    neighbour.line()
    shown = cuda.run("--device 0 --name own --memory 4G", [cuda.binary, "top"])
    assert "own" in shown
    assert "other" not in shown
    assert "6.0G" not in shown
    program = """
        import ctypes as c, os, sys
        from gpu import *
        use()
        nvml, handle, rates = c.CDLL("libnvidia-ml.so.1"), c.c_void_p(), (c.c_uint * 2)()
        nvml.nvmlDeviceGetHandleByIndex_v2(0, c.byref(handle))
        nvml.nvmlDeviceGetUtilizationRates(handle, rates)
        # The kernel module's list of processes, which nvidia-smi reads. The test driver leaves it as it is given.
        pids = (c.c_uint * 953)(0, 0, 2, int(sys.argv[1]), os.getpid())
        request = (c.c_uint64 * 4)(0, 0x2080018D, c.addressof(pids), c.sizeof(pids))
        c.CDLL(None).ioctl(0, c.c_ulong(0xC020462A), request)
        print(rates[0], pids[3 : 3 + pids[2]] == [os.getpid()])
    """
    assert cuda.run("--device 0", python(program, neighbour.pid)) == "0 True\n"


def test_devices_can_be_a_list(cuda):
    cuda.hold("--name a --device 0,1")
    assert len(cuda.slices()["a"]["devices"]) == 2


def test_a_trace_has_readable_names_for_cpp_kernels(cuda):
    program = """
        from gpu import *
        use()
        kernels = Kernels()
        kernels._spin = out(c_void_p, cuda.cuModuleGetFunction, None, b"_Z4spinPjm")
        kernels.spin(0.001)
        cuda.cuCtxSynchronize()
    """
    cuda.run(f"--trace {cuda.home}/trace.json", python(program))
    events = json.loads((cuda.home / "trace.json").read_text())["traceEvents"]
    assert "spin(unsigned int*, unsigned long)" in {event["name"] for event in events}


def test_bench_prints_each_row_as_it_finishes(opencl):
    process = opencl.spawn([opencl.binary, "bench", "-s", "0", "-d", "1", "-m", "1,2,4,8,16,32,64"])
    while "MEDIAN" not in process.line():
        pass
    assert process.line().startswith("1 MiB")
    process.kill()
    assert "64 MiB" not in process.stdout.read()


@pytest.mark.plain_build_only
def test_a_job_that_is_handed_to_a_server_outside_the_slice_gets_a_notice(cuda):
    tmux = ["tmux", "-S", str(cuda.home / "tmux")]
    try:
        first = cuda.start("", [*tmux, "new", "-d", "sleep 60", ";", "new", "-d", "sleep 60"])
        first.finish()
        assert first.errors_text == ""
        second = cuda.start("", ["sh", "-c", '"$@"', "-", *tmux, "new", "-d", "sleep 60"])
        second.finish()
        assert "tmux server was started outside the slice" in second.errors_text
    finally:
        subprocess.run([*tmux, "kill-server"], check=False)


@pytest.mark.parametrize(("words", "said"), [("docker run image", True), ("docker ps", False), ("sbatch job", True)])
@pytest.mark.parametrize("through", [[], ["env"]])
def test_so_does_one_that_is_handed_to_a_daemon(cuda, through, words, said):
    name, *arguments = words.split()
    (cuda.cache / name).symlink_to("/bin/echo")
    process = cuda.start("", [*through, cuda.cache / name, *arguments])
    process.finish()
    assert process.errors_text.count("outside this slice") == said
