"""Programs reach the driver through the slice, however they look for it."""

import re
import shlex

import pytest
from harness import ROOT, python

SIZE = python("from gpu import *; use(); print(free_and_total()[1] // MIB)")


def test_every_name_version_and_flag_resolves_as_the_driver_would(cuda):
    table = (ROOT / "src/guest/nvidia/cuda/calls.def").read_text()
    wrapped = re.findall(r"^(?:ONE|TWO)\((\w+)", table, re.MULTILINE)
    wrapped += [f"{name}_{suffix}" for name, suffix in re.findall(r"^TWO\((\w+), (\w+)", table, re.MULTILINE)]
    program = """
        import re, sys
        from gpu import *
        real = ctypes.CDLL("libgpuslice-real-cuda.so")
        address = lambda library, name: ctypes.cast(getattr(library, name), c_void_p).value
        hooks = {}
        for name in sys.argv[1:]:
            if hasattr(real, name):
                hooks.setdefault(address(real, name), []).append(address(cuda, name))
        def ask(library, name, version, flags):
            function, status = c_void_p(), c_int()
            look_up = library.cuGetProcAddress_v2
            result = look_up(name.encode(), byref(function), version, c_uint64(flags), byref(status))
            return result, status.value, function.value
        swapped = 0
        for name in {re.sub(r"_.*", "", name) for name in sys.argv[1:]} | {"cuDeviceGetCount", "cuNoSuchCall", ""}:
            for version in (2000, 3020, 4000, 7000, 10000, 10010, 11000, 11030, 11040, 12000, 12080, 13000, 99000):
                for flags in (0, 1, 2):
                    ours, theirs = ask(cuda, name, version, flags), ask(real, name, version, flags)
                    assert ours[:2] == theirs[:2], (name, version, flags, ours, theirs)
                    if theirs[0] == 0:
                        assert ours[2] in hooks.get(theirs[2], [theirs[2]]), (name, version, flags)
                        swapped += ours[2] != theirs[2]
                        must_swap = theirs[2] and version >= 3020 and name in sys.argv
                        assert ours[2] != theirs[2] or not must_swap, (name, version, flags)
        print(swapped)
    """
    assert int(cuda.run("--compute 50%", python(program, *wrapped))) > 500


@pytest.mark.plain_build_only
@pytest.mark.parametrize(
    "script",
    [
        "LD_LIBRARY_PATH=$DRIVER COMMAND",
        "unset LD_PRELOAD; export LD_LIBRARY_PATH=$DRIVER:/nowhere; COMMAND",
        "LD_PRELOAD=libm.so.6 COMMAND",
        "env -i PYTHONPATH=$PYTHONPATH COMMAND",
        "exec setsid -w env -u LD_PRELOAD nice COMMAND",
    ],
)
def test_a_script_that_replaces_variables_stays_in_its_slice(cuda, script):
    variables = {"DRIVER": cuda.environment.get("LD_LIBRARY_PATH", "")}
    assert (
        cuda.run("--memory 1G", ["bash", "-c", script.replace("COMMAND", shlex.join(SIZE))], variables=variables)
        == "1024\n"
    )


@pytest.mark.plain_build_only
@pytest.mark.parametrize(
    "call",
    [
        "subprocess.run(command, env=bare)",
        "os.waitpid(os.posix_spawn(command[0], command, bare), 0)",
        "os.waitpid(os.posix_spawnp(command[0], command, bare), 0)",
        "os.execve(os.open(command[0], os.O_RDONLY), command, bare)",
        "os.execv(command[0], command)",
        "os.system(shlex.join(command))",
        "libc.pclose(ctypes.c_void_p(libc.popen(shlex.join(command).encode(), b'w')))",
        "libc.execl(words[0], *words, None)",
        "libc.execlp(words[0], *words, None)",
        "libc.execle(words[0], *words, None, (ctypes.c_char_p * 2)(b'PYTHONPATH=' + bare['PYTHONPATH'].encode()))",
    ],
    ids=lambda call: re.findall(r"(\w+)\(", call.replace("waitpid(", "").replace("pclose(ctypes.c_void_p(", ""))[0],
)
def test_every_way_to_start_a_program_passes_the_slice_on(cuda, call):
    program = f"""
        import ctypes, os, shlex, subprocess, sys
        command, bare = sys.argv[1:], {{"PYTHONPATH": os.environ["PYTHONPATH"]}}
        words, libc = [word.encode() for word in command], ctypes.CDLL(None)
        libc.popen.restype = ctypes.c_void_p
        os.environ.clear()
        os.environ.update(bare)
        {call}
    """
    assert cuda.run("--memory 1G", python(program, *SIZE)) == "1024\n"


def test_loading_the_driver_by_its_full_path_gives_the_slices(cuda):
    program = """
        import ctypes, os
        lib = os.environ["LD_LIBRARY_PATH"].split(":")[0]
        cuda = ctypes.CDLL(os.path.realpath(lib + "/libgpuslice-real-cuda.so"))
        total = ctypes.c_size_t()
        print(cuda.cuInit(0), cuda.cuDeviceTotalMem_v2(ctypes.byref(total), 0), total.value >> 20)
    """
    assert cuda.run("--memory 1G", python(program)) == "0 0 1024\n"


def test_going_around_the_stand_in_keeps_the_limit_and_is_refused_under_a_cap(cuda):
    program = """
        import ctypes, gpu
        gpu.cuda = ctypes.CDLL("libgpuslice-real-cuda.so")
        gpu.use()
        print(bool(gpu.allocate(2**28)), bool(gpu.allocate(2**30)))
    """
    assert cuda.run("--device 0 --memory 1G", python(program)) == "True False\n"
    capped = cuda.start("--device 0 --compute 50%", python(program))
    capped.finish(1)
    assert "its compute settings cannot be enforced" in capped.errors_text


@pytest.mark.test_driver_only
def test_another_gpus_memory_is_refused_even_around_the_stand_in(cuda):
    program = 'import ctypes, gpu; gpu.cuda = ctypes.CDLL("libgpuslice-real-cuda.so"); gpu.use(0)'
    process = cuda.start("--device 1", python(program), variables={"TEST_DRIVER_SHOWS_ALL": "1"})
    process.finish(1)
    assert "which is not in its slice" in process.errors_text


@pytest.mark.test_driver_only
@pytest.mark.parametrize(
    ("devices", "visible", "expected"),
    [
        ("01", None, "A 4096 B 2048"),
        ("01", "1", "B 2048"),
        ("01", "1,0", "B 2048 A 4096"),
        ("01", " 1 , 0\r", "B 2048 A 4096"),
        ("01", "GPU-61626262-6262-6262-6262-626262626262", "B 2048"),
        ("01", "0,7,1", "A 4096"),
        ("01", "", ""),
        ("10", "0", "B 2048"),
        ("1", None, "B 2048"),
        ("1", "1", ""),
        ("1", "GPU-61616161-6161-6161-6161-616161616161", ""),
    ],
)
def test_cuda_visible_devices_selects_among_the_slices_devices(cuda, devices, visible, expected):
    program = f"""
        import os
        if {visible!r} is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = {visible!r}
        from gpu import *
        for device, uuid in enumerate(uuids()):
            use(device)
            total = free_and_total()[1]
            assert allocate(total - 64 * MIB) and not allocate(64 * MIB)
            print(chr(int(uuid[-2:], 16)).upper(), total // MIB)
        libc = ctypes.CDLL(None)
        libc.getenv.restype = ctypes.c_char_p
        assert libc.getenv(b"CUDA_VISIBLE_DEVICES") == {visible if visible is None else visible.encode()!r}
    """
    flags = "--memory 25% " + " ".join(f"--device {index}" for index in devices)
    assert cuda.run(flags, python(program)).split() == expected.split()


def test_nvml_shows_the_slice(cuda):
    program = """
        import os, sys
        import pynvml as n
        from gpu import *
        use()
        allocate(256 * MIB)
        n.nvmlInit()
        assert n.nvmlDeviceGetCount() == 1
        device = n.nvmlDeviceGetHandleByIndex(0)
        assert (n.nvmlDeviceGetUUID(device), n.nvmlDeviceGetIndex(device)) == (sys.argv[1], 0)
        for memory in (n.nvmlDeviceGetMemoryInfo(device), n.nvmlDeviceGetMemoryInfo(device, n.nvmlMemory_v2)):
            assert (memory.free, memory.total, memory.used) == (*free_and_total(), used())
        processes = n.nvmlDeviceGetComputeRunningProcesses(device)
        assert [(process.pid, process.usedGpuMemory) for process in processes] == [(os.getpid(), used())]
        by_uuid = [(n.nvmlDeviceGetHandleByUUID, other) for other in sys.argv[2:]]
        for find, key in [(n.nvmlDeviceGetHandleByIndex, 1), *by_uuid]:
            try:
                find(key)
            except n.NVMLError:
                print("hidden")
    """
    ids = [device["uuid"] for device in reversed(cuda.devices()) if "cuda" in device["apis"]]
    assert cuda.run(f"--device {ids[0]} --memory 1G", python(program, *ids)).split() == ["hidden"] * len(ids)
