"""Guests live in other people's processes, and must be good company."""

import re
import subprocess

import pytest
from harness import python

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only]

ENTRY_POINTS = {
    "libgpuslice.so": r"gpuslice_\w+|ioctl|dlopen|dlsym|f?exec\w+|posix_spawnp?|system|popen|hsa_init"
    r"|(secure_)?getenv|connect|sigaction|(__sysv_)?signal|__asan_default_options",
    "libgpuslice-amdsmi.so": r"amdsmi_\w+",
    "libgpuslice-hsa.so": r"OnLoad|OnUnload",
    "libgpuslice-vulkan.so": r"vkNegotiateLoaderLayerInterfaceVersion",
    "libcuda.so.1": r"cu[A-Z]\w+",
    "libnvidia-ml.so.1": r"nvml[A-Z]\w+",
    "libgpuslice-opencl.so": r"clGetLayerInfo|clInitLayer|clInitLayerWithProperties",
}


@pytest.mark.parametrize("guest", ENTRY_POINTS)
def test_exports_only_entry_points_and_needs_only_public_glibc(build, guest):
    path = build / "lib/gpuslice" / guest
    exports = subprocess.check_output(["nm", "-D", "--defined-only", "-j", path], text=True).split()
    assert exports
    assert [name for name in exports if not re.fullmatch(ENTRY_POINTS[guest], name)] == []
    headers = subprocess.check_output(["readelf", "--dynamic", "--version-info", path], text=True)
    assert not re.search(r"GLIBC_PRIVATE|libstdc\+\+|libgcc_s", headers)


def test_nothing_happens_until_a_device_is_touched(cuda):
    program = "import os; print(len(os.listdir('/proc/self/task')), 'libcuda' in open('/proc/self/maps').read())"
    assert cuda.run("--memory 1G --compute 5%", python(program)) == "1 False\n"


def test_true_runs_once_the_driver_is_gone(cuda):
    process = cuda.start("--memory 1G", ["sh", "-c", "echo; read -r _; /bin/true && echo ran"])
    process.line()
    for link in list(cuda.cache.glob("guests.*/libgpuslice-real-*")) or [None]:
        link.unlink()
    assert process.ask() == "ran"


def test_a_call_that_an_older_driver_lacks_is_an_error_and_not_a_crash(cuda):
    assert (
        cuda.run("", python("from gpu import *; use(); print(cuda.cuLaunchKernelEx(None, None, None, None))"))
        == "801\n"
    )


def test_dlsym_still_goes_on_from_its_caller(cuda):
    main = '#include <dlfcn.h>\nint main() { return dlsym(RTLD_NEXT, "gpuslice_slice_dir") == 0; }'
    cuda.run("", [cuda.compile("next", main, "-D_GNU_SOURCE")])


def test_dlopen_still_searches_its_callers_runpath(cuda):
    program = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).can_open(b'libextensions.so') & 1)"
    assert cuda.run("", python(program, cuda.build / "tests/libopener.so")) == "1\n"


def test_the_monitor_sleeps_while_the_program_is_idle_and_takes_no_signal(cuda):
    program = """
        import glob, time
        from gpu import *
        use()
        Kernels().spin(0.001)
        time.sleep(0.5)
        [task] = [path for path in glob.glob("/proc/self/task/*/status") if "gpuslice" in open(path).readline()]
        field = lambda name: next(line.split()[1] for line in open(task) if line.startswith(name))
        before = field("voluntary_ctxt")
        time.sleep(0.5)
        print(before == field("voluntary_ctxt"), int(field("SigBlk"), 16) & 0x4003 == 0x4003)
    """
    assert cuda.run("--compute 50%", python(program)) == "True True\n"


@pytest.mark.parametrize("guest", ENTRY_POINTS)
def test_needs_no_glibc_newer_than_2_28(build, guest):
    symbols = subprocess.check_output(["nm", "-D", "--undefined-only", "-j", build / "lib/gpuslice" / guest], text=True)
    needs = re.findall(r"(\w+)@GLIBC_2\.(\d+)", symbols)
    assert len(needs) > 10
    assert [name for name, minor in needs if int(minor) > 28] == []
