"""A program behaves in a slice as it does on a smaller GPU."""

import shutil
import signal
import time

import pytest
from harness import GPU_A, MIB, eventually, python

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only]


def test_nothing_is_written_to_or_closed_under_a_number_that_the_program_has_reused(cuda):
    program = """
        import os, sys, time
        from gpu import *
        use()
        kernels = Kernels()
        kernels.spin(0.001)
        ours = [int(fd) for fd in os.listdir("/proc/self/fd") if int(fd) > 255]
        own = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
        for fd in ours:
            os.dup2(own, fd)
        for _ in range(50):
            kernels.spin(0.001)
            time.sleep(0.01)
        print(len(ours) > 2, {os.fstat(fd).st_size for fd in ours}, free_and_total()[0] // MIB)
    """
    assert cuda.run("--memory 1G --compute 50%", python(program, cuda.home / "own")) == "True {0} 1008\n"


def test_few_descriptors_are_enough(cuda):
    program = python("from gpu import *; use(); print(free_and_total()[1] // MIB)")
    assert cuda.run("--memory 1G", ["sh", "-c", 'ulimit -n 40; exec "$@"', "-", *program]) == "1024\n"


def test_a_trace_replaces_only_an_empty_file_or_a_finished_trace(cuda):
    path = cuda.home / "train.py"
    path.write_text("my only copy")
    assert "is not a trace" in cuda.refused("run", "--trace", path, "--", "true")
    assert path.read_text() == "my only copy"
    path.write_text("")
    first = cuda.hold(f"--name first --trace {path}")
    assert "a running slice is writing it" in cuda.refused("run", "--trace", path, "--", "true")
    first.finish()
    cuda.run(f"--name second --trace {path}", ["true"])
    assert "Slice second" in cuda.gpuslice("trace", path)


@pytest.mark.parametrize("own", ["", 'const char* __asan_default_options() { return "detect_leaks=0"; }'])
def test_a_program_with_address_sanitizer_runs(cuda, own):
    program = cuda.compile("asan", own + "int main() { return 0; }", "-fsanitize=address")
    cuda.run("", ["setarch", "-R", "env", "-i", program])


def test_a_thread_with_a_small_stack_starts_programs_with_a_large_environment(cuda):
    program = """
        import os, subprocess, threading, time
        threading.stack_size(65536)
        def start():
            for _ in range(20):
                subprocess.run(["/bin/true"], env={f"V{i}": "x" for i in range(20000)}, check=True)
        sizes = []
        for _ in range(4):
            (thread := threading.Thread(target=start)).start()
            thread.join()
            # It outlives `join`, and while it does, glibc would give the next thread a new arena of 64 MiB.
            while os.path.exists(f"/proc/self/task/{thread.native_id}"):
                time.sleep(0.001)
            sizes.append(int(open("/proc/self/statm").read().split()[0]))
        print(sizes[-1] - sizes[1] < 1000)
    """
    process = cuda.start("", python(program))
    assert (process.finish(), process.errors_text) == ("True\n", "")


@pytest.mark.parametrize("flags", ["--compute 5%", "--compute 5% --swap --memory 1G"])
def test_a_thread_that_launches_can_be_cancelled(cuda, flags):
    cuda.run(flags, [cuda.build / "tests/hazards", "cancel"])


def test_a_library_that_binds_deeply_has_the_limit(cuda):
    source = """
        int job() {
          void* made; int got = 0;
          cuInit(0); cuDevicePrimaryCtxRetain(&made, 0); cuCtxSetCurrent(made);
          while (got < 2048 && !cuMemAlloc_v2(&made, 256L << 20)) got += 256;
          return got;
        }"""
    library = cuda.compile("job.so", source, "-shared", "-fPIC", cuda.build / "tests/driver/libcuda.so.1")
    program = "import ctypes, os, sys; print(ctypes.CDLL(sys.argv[1], os.RTLD_DEEPBIND).job())"
    assert cuda.run("--memory 1G", python(program, library)) == "768\n"


def test_a_library_can_start_the_driver_before_our_constructor_has_run(cuda):
    source = "int status; __attribute__((constructor)) void early() { status = cuInit(0); }"
    library = cuda.compile("early.so", source, "-shared", "-fPIC", cuda.build / "tests/driver/libcuda.so.1")
    cuda.run(
        "",
        [
            cuda.compile(
                "main", "extern int status; int main() { return status; }", library, "-Wl,--allow-shlib-undefined"
            )
        ],
    )


def test_the_opencl_loader_can_be_unloaded_and_loaded_again(opencl):
    program = """
        import _ctypes, ctypes as c
        for _ in range(3):
            cl, platform, device, size = c.CDLL("libOpenCL.so.1"), c.c_void_p(), c.c_void_p(), c.c_uint64()
            cl.clGetPlatformIDs(1, c.byref(platform), None)
            cl.clGetDeviceIDs(platform, c.c_uint64(2), 1, c.byref(device), None)
            cl.clGetDeviceInfo(device, 0x101F, c.c_size_t(8), c.byref(size), None)
            print(size.value >> 20)
            _ctypes.dlclose(cl._handle)
            c.CDLL("libz.so.1")  # in its place, if it has gone
    """
    assert opencl.run("--device 0 --memory 64M", python(program)).split() == ["64"] * 3


def test_a_driver_that_crashes_costs_only_its_own_devices(cuda, opencl):
    before = opencl.devices()
    source = "clIcdGetPlatformIDsKHR() { abort(); } clGetPlatformInfo() { abort(); }"
    source += "void* clGetExtensionFunctionAddress() { return clIcdGetPlatformIDsKHR; }"
    (opencl.home / "vendors/broken.icd").write_text(f"{opencl.compile('broken.so', source, '-shared', '-fPIC')}\n")
    assert [device["uuid"] for device in opencl.devices()] == [device["uuid"] for device in before]
    process = cuda.start("--memory 1G", python("from gpu import *; use(); print(free_and_total()[1] // MIB)"))
    assert process.finish() == "1024\n"
    assert "broken.icd crashed" in process.errors_text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("held_by", ["--compute 1%", "--swap --memory 1G"])
def test_a_held_thread_gets_back_to_a_signals_handler(cuda, held_by, number):
    program = f"""
        import os, signal
        from gpu import *
        use()
        kernels, block = Kernels(), allocate(64 * MIB)
        signal.signal({int(number)}, lambda *_: os._exit(7))
        print()
        while True:
            kernels.spin(0.5)
            cuda.cuCtxSynchronize()
    """
    process = cuda.start(f"--name a {held_by}", python(program))
    process.line()
    if "swap" in held_by:
        cuda.gpuslice("suspend", "a")
    eventually(lambda: cuda.use("a")["held_seconds"] > 0.1 or "swap" in held_by)
    time.sleep(0.2)
    process.send_signal(number)
    assert process.wait(10) == 7  # it would be held for 50 s, or for ever


def test_a_program_sees_its_own_signal_handlers(cuda):
    source = """
        #include <signal.h>
        int got;
        void first(int number) {}
        void second(int number, siginfo_t* info, void* context) { got = info->si_signo; }
        int main() {
          struct sigaction new = {.sa_sigaction = second, .sa_flags = SA_SIGINFO}, old, now;
          signal(SIGTERM, first);
          sigaction(SIGTERM, &new, &old);
          sigaction(SIGTERM, 0, &now);
          raise(SIGTERM);
          return !(old.sa_handler == first && now.sa_sigaction == second && got == SIGTERM
                   && signal(SIGTERM, SIG_DFL) == second);
        }"""
    cuda.run("", [cuda.compile("signals", source)])


@pytest.mark.parametrize("value", [f"0,{GPU_A}", f"{GPU_A},0", "+0", " 0", "0,", "00"])
def test_cuda_visible_devices_reads_as_the_real_driver_reads_it(cuda, value):
    program = "import os, sys; os.environ['CUDA_VISIBLE_DEVICES'] = sys.argv[1]; from gpu import *; print(len(uuids()))"
    assert cuda.run("--device 0", python(program, value)) == "1\n"


def test_hamis_variables_with_no_visible_device_stop_no_program(cuda):
    variables = {"LD_PRELOAD": str(cuda.build / "lib/gpuslice/libgpuslice.so"), "CUDA_DEVICE_MEMORY_LIMIT": "1g"}
    command = [
        "sh",
        "-c",
        'CUDA_VISIBLE_DEVICES=0 "$@"',
        "-",
        *python("from gpu import *; use(); print(free_and_total()[1])"),
    ]
    assert int(cuda.spawn(command, variables | {"CUDA_VISIBLE_DEVICES": ""}).finish()) == 1024 * MIB


def test_a_command_without_its_libraries_says_what_to_do(cuda):
    (cuda.cache / "bin").mkdir()
    cuda.binary = shutil.copy(cuda.binary, cuda.cache / "bin")
    assert "--prefix" in cuda.refused("run", "--", "true")


def test_destroying_a_context_holds_up_no_launch_on_another_gpu(cuda):
    program = """
        import threading, time
        from gpu import *
        use(1)
        kernels = Kernels()
        def end_a_busy_context():
            context = out(c_void_p, cuda.cuCtxCreate_v2, 0, 0)
            kernels.await_flag(1)
            must(cuda.cuCtxDestroy_v2(context))
        (thread := threading.Thread(target=end_a_busy_context)).start()
        time.sleep(0.3)
        kernels.spin(0.001, stream(), word=1)
        thread.join()
    """
    assert cuda.start("--device 0 --device 1", python(program)).wait(20) == 0


@pytest.mark.parametrize(("flags", "rounds"), [("", 10**6), ("--compute 90%", 10**5), ("--swap", 10**5)])
def test_memory_and_descriptors_do_not_grow_beside_any_neighbour(cuda, flags, rounds):
    idle = python("from gpu import *; use(); allocate(MIB); Kernels().spin(0.001); print(); input()")
    cuda.start("--device 0 --priority high", idle).line()
    if flags:
        cuda.start("--device 0 --swap --memory 1G", idle).line()
    output = cuda.run(f"--device 0 --memory 1G {flags}", [cuda.build / "tests/hazards", "soak", rounds])
    early_kib, early_descriptors, late_kib, late_descriptors = map(int, output.split())
    assert late_kib - early_kib < 1024
    assert late_descriptors <= early_descriptors + 1  # one that the monitor has open for a moment
