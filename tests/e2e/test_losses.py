"""A process in a slice has its limits or is refused with the reason, however it starts and whatever has been lost."""

import os
import shutil
import subprocess
import sys

import pytest
from harness import MIB, ROOT, needs_root, parts, python, user

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only]

STARTER = ROOT / "tests/clients/starter.py"
WAYS = ["itself", "fork", "exec", "subprocess", "posix_spawn", "system", "popen", "sandbox"]
#: The command that loses it, and whether the limit must be kept.
LOSSES = {
    "nothing": (":", True),
    "the state directory": ("rm -r {home}/state", True),
    "the installation": ("rm -r {home}/lib {home}/bin", True),
    "an upgrade": ("for file in $(find {home}/lib/gpuslice -type f); do echo newer > $file; done", True),
    "the copy of the guests": ("rm -r {cache}/guests.*", False),
    "all but the first guest": ("rm {cache}/guests.*/libcuda.so.1 {cache}/guests.*/*opencl.so", False),
    "everything": ("rm -r {home}/state {cache}/guests.*", False),
}


@pytest.fixture
def installed(machine):
    for part in ("bin/gpuslice", "lib/gpuslice"):
        (machine.home / part).parent.mkdir()
        (shutil.copytree if "lib" in part else shutil.copy)(machine.build / part, machine.home / part)
    machine.binary = machine.home / "bin/gpuslice"
    return machine


@pytest.mark.parametrize("api", ["cuda", "opencl"])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("way", WAYS)
def test_limited_or_refused(installed, request, way, loss, api):
    request.getfixturevalue(api)
    command, kept = LOSSES[loss]
    command = command.format(home=installed.home, cache=installed.cache)
    process = installed.start("--device 0 --memory 64M", [sys.executable, STARTER, way, command, api])
    taken = process.finish().strip()
    assert taken == ({"cuda": "48", "opencl": "64"}[api] if kept else "refused"), process.errors_text
    assert "gpuslice: " in process.errors_text


def test_a_slice_still_has_one_limit_after_its_files_are_removed(cuda):
    child = "from gpu import *; use(); print(allocate(600 * MIB) is None)"
    program = """
        import shutil, subprocess, sys
        from gpu import *
        use()
        assert allocate(600 * MIB)
        shutil.rmtree(sys.argv[1])
        subprocess.run([sys.executable, "-c", sys.argv[2]])
    """
    assert cuda.run("--memory 1G", python(program, cuda.state, child)) == "True\n"


@needs_root
def test_a_process_that_changes_its_user_is_refused_with_the_reason(public):
    command = ["setpriv", "--reuid=4001", "--regid=4001", "--clear-groups", "/usr/bin/python3", "-c"]
    program = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    process = public.start("--memory 1G", [*command, program])
    assert process.finish() != "0\n"
    assert "ledger: Permission denied" in process.errors_text


@needs_root
def test_no_library_is_loaded_from_where_another_user_can_write(cuda):
    process = cuda.start("", ["sh", "-c", 'echo; read -r _; cat /proc/self/maps | grep -c libgpuslice; echo "$?"'])
    process.line()
    [copy] = cuda.cache.glob("guests.*")
    os.chown(copy, 4001, 4001)
    assert process.ask() == "0"

    cuda.cache.chmod(0o777)
    os.chown(cuda.state, 4001, 4001)
    assert "GPUSLICE_CACHE_DIR" in cuda.refused("run", "--", "true")


@needs_root
def test_the_state_directorys_owner_cannot_lift_another_users_limit(public):
    public.run("", ["true"], **user(4001))
    program = "import ctypes as c; print(); input(); u = c.CDLL('libcuda.so.1'); n = c.c_size_t(); u.cuInit(0)"
    program += "; u.cuDeviceTotalMem_v2(c.byref(n), 0); print(n.value)"
    process = public.start("--memory 64M", ["/usr/bin/python3", "-uc", program], **user(4002))
    process.line()
    public.state.chmod(0o700)
    assert int(process.ask()) == 64 * MIB


@pytest.mark.parametrize("mount", ["-o ro", "-o noexec", "-o size=64k"])
def test_a_slice_runs_where_the_guests_cannot_be_copied(cuda, mount):
    script = f'mount -t tmpfs {mount},mode=755 none {cuda.cache} && exec "$@"'
    run = [cuda.binary, "run", "--memory", "64M", "--", sys.executable, STARTER, "system", ":", "cuda"]
    assert cuda.spawn(["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-", *run]).finish() == "48\n"


def test_a_tables_room_is_set_aside_before_the_disk_can_fill(cuda):
    cuda.run("--device 0", ["true"])
    [table] = cuda.state.glob("turns-v1.*")
    assert table.stat().st_blocks * 512 >= 64 + 512 * 64


@pytest.mark.parametrize("loss", ["os.closerange(3, 1024)", "shutil.rmtree(sys.argv[1], ignore_errors=True)"])
def test_weights_hold_after_descriptors_are_closed_or_files_removed(cuda, loss):
    program = f"""
        import os, shutil, sys, time
        from gpu import *
        use()
        kernels = Kernels()
        kernels.spin(0.005)
        print(); input()
        {loss}
        for seconds in (1.5, 3):
            before, end = kernels.words[0], time.monotonic() + seconds
            while time.monotonic() < end:
                for _ in range(4):
                    kernels.spin(0.005)
                cuda.cuCtxSynchronize()
        print(kernels.words[0] - before)
    """
    running = [cuda.start(f"--device 0 --weight {weight}", python(program, cuda.state)) for weight in (900, 100)]
    for step in ("line", "tell"):
        for process in running:
            getattr(process, step)()
    assert parts([int(process.finish()) for process in running])[0] > 75


def test_a_copy_that_nobody_has_used_for_a_month_is_removed(cuda):
    old = cuda.cache / "guests.old"
    old.mkdir()
    subprocess.run(["touch", "-d", "40 days ago", old / "libgpuslice.so"], check=True)
    cuda.run("", ["true"])
    assert not old.exists()
