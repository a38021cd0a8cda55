"""Each test gets a state directory of its own, and ends every process that it started."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from harness import ROOT, Machine


def pytest_addoption(parser):
    parser.addoption("--build", default="build", help="the build directory to test")
    parser.addoption("--real-gpu", action="store_true", help="use the NVIDIA GPU in place of the test driver")
    parser.addoption("--cluster", action="store_true", help="run the tests that need a real Kubernetes, and no others")
    parser.addoption("--packages", action="store_true", help="test what scripts/package made, and nothing else")
    parser.addoption("--patience", type=int, default=600, help="seconds after which a test counts as hung")
    parser.addoption("--sanitizer", default="", help="the runtime library that the build needs preloaded")


def pytest_collection_modifyitems(config, items):
    real, sanitized = config.getoption("--real-gpu"), config.getoption("--sanitizer")
    unfit = {"test_driver_only": real, "real_gpu_only": not real, "plain_build_only": sanitized}
    dropped = [
        item
        for item in items
        if any(unfit.get(mark.name) for mark in item.iter_markers())
        or any((item.path.parent.name == suite) != config.getoption(suite) for suite in ("cluster", "packages"))
    ]
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture(scope="session")
def build(pytestconfig):
    return Path(pytestconfig.getoption("--build")).resolve()


@pytest.fixture
def machine(build, pytestconfig):
    """No driver at all."""
    home = Path(tempfile.mkdtemp(prefix="gpuslice-test-", dir="/dev/shm"))
    home.chmod(0o755)
    (home / "vendors").mkdir()
    cache = Path(tempfile.mkdtemp(prefix="gpuslice-test-", dir="/var/tmp"))
    cache.chmod(0o755)
    environment = {
        name: value for name, value in os.environ.items() if name not in ("CUDA_VISIBLE_DEVICES", "OCL_ICD_FILENAMES")
    } | {
        "GPUSLICE_STATE_DIR": str(home / "state"),
        "GPUSLICE_CACHE_DIR": str(cache),
        "GPUSLICE_HISTORY": str(cache / "history"),
        "OCL_ICD_VENDORS": f"{home}/vendors/",  # the CUDA toolkit's loader needs the slash
        "VK_DRIVER_FILES": str(home / "vendors"),
        "PYTHONPATH": str(Path(__file__).with_name("clients")),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    if sanitizer := pytestconfig.getoption("--sanitizer"):
        # Guests never free their state, and their threads outlive main.
        environment |= {
            "ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0",
            "TSAN_OPTIONS": "report_thread_leaks=0",
            "LD_PRELOAD": sanitizer,
        }
    if not pytestconfig.getoption("--real-gpu"):
        # A driver with no devices hides the GPU of a machine that has one.
        environment |= {"LD_LIBRARY_PATH": str(build / "tests/no_gpu")}
    result = Machine(build, home, cache, environment)
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("it hung"))
    signal.alarm(pytestconfig.getoption("--patience"))
    yield result
    signal.alarm(0)
    result.close()
    shutil.rmtree(home, ignore_errors=True)  # watchers remove their slices at the same time
    shutil.rmtree(cache, ignore_errors=True)


@pytest.fixture
def cuda(machine, pytestconfig):
    """The test driver's two GPUs, or the real one."""
    if not pytestconfig.getoption("--real-gpu"):
        machine.environment |= {
            "LD_LIBRARY_PATH": str(machine.build / "tests/driver"),
            "TEST_DRIVER_GPUS": str(machine.home / "gpus"),
        }
    return machine


@pytest.fixture
def public(cuda):
    """A copy of the build that other users can run."""
    for part in ("bin", "lib", "tests/driver"):
        shutil.copytree(cuda.build / part, cuda.home / part)
    if os.statvfs(cuda.home).f_flag & os.ST_NOEXEC:
        pytest.skip("programs cannot run from the temporary directory")
    cuda.binary = cuda.home / "bin/gpuslice"
    cuda.environment["LD_LIBRARY_PATH"] = str(cuda.home / "tests/driver")
    del cuda.environment["GPUSLICE_CACHE_DIR"]  # each user needs their own
    cuda.home.chmod(0o1777)
    (cuda.cache / "history").mkdir()
    (cuda.cache / "history").chmod(0o1777)
    yield cuda
    for number in (4001, 4002):
        shutil.rmtree(f"/var/tmp/gpuslice-{number}", ignore_errors=True)


@pytest.fixture
def people(public):
    """Accounts for users 4001 and 4002, which exist only for commands that start with `public.namespace`."""
    etc = public.cache / "etc"
    etc.mkdir()
    lines = {"passwd": "{0}:x:{1}:{1}::{2}/{0}:/bin/bash", "group": "{0}:x:{1}:", "shadow": "{0}:*:1::::::"}
    for file, line in lines.items():
        added = [line.format(name, number, public.cache) for name, number in (("ann", 4001), ("bob", 4002))]
        (etc / file).write_text(Path("/etc", file).read_text() + "\n".join(added) + "\n")
    (etc / "shadow").chmod(0o600)
    for name, number in (("ann", 4001), ("bob", 4002)):
        (public.cache / name).mkdir()
        os.chown(public.cache / name, number, number)
    shutil.copytree(ROOT / "tests/clients", public.home / "clients")
    public.environment["PYTHONPATH"] = str(public.home / "clients")
    mounts = f'for file in {etc}/*; do mount --bind "$file" "/etc/${{file##*/}}"; done; exec "$@"'
    public.namespace = ["unshare", "--mount", "sh", "-ec", mounts, "-"]
    return public


@pytest.fixture
def time_slices(cuda, pytestconfig):
    """The test driver with its kernel module, which honours time slices unless TEST_DRIVER_TIME_SLICE says not."""
    if not pytestconfig.getoption("--real-gpu"):
        module = cuda.build / "tests/driver/libkernel-module.so"
        cuda.environment["LD_PRELOAD"] = f"{cuda.environment.get('LD_PRELOAD', '')} {module}".strip()
    return cuda


@pytest.fixture(params=["honoured", "ignored", "refused"])
def any_driver(time_slices, request):
    time_slices.environment["TEST_DRIVER_TIME_SLICE"] = request.param
    return time_slices


@pytest.fixture
def opencl(machine, pytestconfig):
    """Three PoCL devices, or NVIDIA's OpenCL."""
    if pytestconfig.getoption("--real-gpu"):
        (machine.home / "vendors/nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    else:
        shutil.copy("/etc/OpenCL/vendors/pocl.icd", machine.home / "vendors")
        machine.environment["POCL_DEVICES"] = "pthread pthread basic"
    return machine


@pytest.fixture
def rusticl(machine):
    """Mesa's llvmpipe, as a GPU."""
    shutil.copy("/etc/OpenCL/vendors/rusticl.icd", machine.home / "vendors")
    machine.environment |= {"RUSTICL_ENABLE": "llvmpipe", "RUSTICL_DEVICE_TYPE": "gpu"}
    return machine


@pytest.fixture
def vulkan(machine, pytestconfig):
    """Mesa's lavapipe, or NVIDIA's Vulkan."""
    name = "nvidia_icd*.json" if pytestconfig.getoption("--real-gpu") else "lvp_icd*.json"
    machine.environment |= {
        "VK_DRIVER_FILES": str(next(Path("/usr/share/vulkan/icd.d").glob(name))),
        "TEST_VULKAN_CLIENT": str(machine.build / "tests/vk-client.so"),
        "XDG_RUNTIME_DIR": str(machine.home),
    }
    return machine


@pytest.fixture(params=["5.2", "6.1"])
def hsa(machine, request):
    """The real HSA runtime, Debian's or conda-forge's, on the three GPUs of tests/hsakmt."""
    directories = [machine.build / "tests/hsakmt", machine.environment["LD_LIBRARY_PATH"]]
    if request.param == "6.1":
        directories.append(ROOT / "build/rocr-6.1")
        if not directories[-1].exists():
            pytest.skip("ROCr 6.1 needs micromamba")
    machine.rocr = request.param
    # The runtime would copy within a GPU by a kernel, and none runs here.
    machine.environment |= {"LD_LIBRARY_PATH": ":".join(map(str, directories)), "HSA_FORCE_SDMA_SIZE": str(2**30)}
    return machine


@pytest.fixture
def faulty(opencl):
    """Two devices of tests/clients/faulty_driver.cpp."""
    (opencl.home / "vendors/pocl.icd").write_text(f"{opencl.build}/tests/libfaulty.so\n")
    opencl.environment["POCL_DEVICES"] = "pthread basic"
    return opencl


@pytest.fixture
def kubelet(machine, tmp_path):
    from kubelet import Kubelet  # here, so that only the tests that use gRPC need it

    result = Kubelet(machine, tmp_path / "data")
    yield result
    result.stop()
