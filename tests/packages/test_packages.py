"""Each package, installed away from the checkout, does the main job."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from harness import GIB, MIB, ROOT, python

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def made(pattern):
    [path] = (ROOT / "build/dist").glob(pattern)
    return path


def wheel(prefix, _build):
    copy = shutil.copy(made("gpuslice-*-py3-none-manylinux_2_28_x86_64.whl"), prefix)
    subprocess.run([os.path.realpath(sys.executable), "-m", "venv", prefix], check=True, cwd=prefix, **NOBODY)
    install = [prefix / "bin/pip", "install", "--quiet", "--no-index", "--no-cache-dir", copy]
    subprocess.run(install, check=True, cwd=prefix, env={"HOME": prefix}, **NOBODY)
    return prefix


def deb(prefix, _build):
    for name in ("updates", "info"):
        (prefix / "var/lib/dpkg" / name).mkdir(parents=True)
    forced = "--force-depends,not-root,script-chrootless"
    subprocess.run(["dpkg", f"--root={prefix}", forced, "-i", made("gpuslice_*_amd64.deb")], check=True)
    return prefix / "usr"


def cmake(prefix, build):
    subprocess.run(["cmake", "--install", build, "--prefix", prefix], check=True)
    return prefix


@pytest.mark.parametrize("install", [wheel, deb, cmake])
def test_it_runs_the_main_job_with_no_root(opencl, vulkan, install):
    for directory in (prefix := opencl.home / "prefix", opencl.state, scratch := opencl.home / "scratch"):
        directory.mkdir()
        directory.chmod(0o1777)
    root = install(prefix, opencl.build)
    assert (root / "share/man/man1/gpuslice.1").exists()
    version, opencl.binary = opencl.gpuslice("--version"), root / "bin/gpuslice"
    assert opencl.gpuslice("--version") == version

    shutil.copy(ROOT / "tests/clients/cl.py", scratch)
    opencl.environment |= {"HOME": str(scratch), "PYTHONPATH": str(scratch), "POCL_DEVICES": "pthread"}
    opencl.environment["GPUSLICE_CACHE_DIR"] = str(scratch / "cache")
    opencl.environment["GPUSLICE_HISTORY"] = str(scratch / "history")
    _, *program = python("""
        from cl import *
        work = Work()
        print(info(cl.clGetDeviceInfo, work.device, MEMORY_SIZE), work.buffer(2**30))
        print({line.split()[-1].split("/guests.")[0] for line in open("/proc/self/maps") if "libgpuslice" in line})
    """)
    output = opencl.run(
        "--memory 1G --compute 25%", [os.path.realpath(sys.executable), *program], cwd=scratch, **NOBODY
    )
    assert output == f"{GIB} -4\n{{'{scratch}/cache'}}\n"
    (scratch / "policy").write_text("everyone: {max-memory: 50%}")
    assert "max-memory" in opencl.gpuslice("policy", scratch / "policy", "--user", "nobody")
    assert [job["memory_limit_bytes"] for job in opencl.history()] == [GIB]
    assert "gpuslice_device_memory_bytes" in opencl.gpuslice("metrics")

    assert f"size   = {300 * MIB} " in vulkan.run("--device 1 --memory 300M", ["vulkaninfo"], cwd=scratch, **NOBODY)
    login = {"LD_PRELOAD": f"{root}/lib/gpuslice/libgpuslice.so", "GPUSLICE_LOGIN": "1"}
    script = f"echo $GPUSLICE_NAME; {opencl.binary} run --name job -- {opencl.binary} exec job printenv GPUSLICE_NAME"
    assert re.fullmatch(r"login-\S+\njob\n", opencl.spawn(["sh", "-c", script], login, cwd=scratch, **NOBODY).finish())
    assert os.access(root / "share/gpuslice/examples/slurm-hook", os.X_OK)


def test_the_deb_gives_the_state_directory_to_root_now_and_at_boot(tmp_path):
    state = tmp_path / "dev/shm/gpuslice"
    state.mkdir(mode=0o700, parents=True)
    os.chown(state, NOBODY.get("user", -1), -1)
    root = deb(tmp_path, None)
    assert (state.stat().st_uid, state.stat().st_mode & 0o7777) == (os.geteuid(), 0o1777)
    assert "\nd /dev/shm/gpuslice 1777 root root" in (root / "lib/tmpfiles.d/gpuslice.conf").read_text()


def test_the_wheel_needs_only_what_manylinux_2_28_promises(tmp_path):
    zipfile.ZipFile(made("*.whl")).extractall(tmp_path)
    programs = [path for path in tmp_path.rglob("*") if path.is_file() and path.read_bytes().startswith(b"\x7fELF")]
    assert len(programs) == 9
    for path in programs:
        headers = subprocess.check_output(["readelf", "--dynamic", "--version-info", path], text=True)
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers)), default=0) <= 28, path
        for needed in re.findall(r"Shared library: \[(.*)\]", headers):
            assert re.match(r"lib(c|m|dl|pthread)\.so|ld-linux|libgpuslice", needed), path


def test_the_command_runs_on_glibc_2_28(machine, tmp_path):
    create = ["micromamba", "create", "-qy", "--no-deps", "--override-channels", "-c", "conda-forge"]
    subprocess.run([*create, "-p", tmp_path / "conda", "sysroot_linux-64=2.28"], check=True)
    old = tmp_path / "conda/x86_64-conda-linux-gnu/sysroot/lib64"
    command = [old / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", old, machine.binary]
    assert machine.spawn([*command, "ps", "--json"]).finish() == machine.gpuslice("ps", "--json")
    assert machine.spawn([*command, "history"]).finish() == machine.gpuslice("history")
    process = machine.spawn([*command, "set", "job", "--weight", "0"])
    process.finish(125)
    assert "--weight 0: " in process.errors_text
