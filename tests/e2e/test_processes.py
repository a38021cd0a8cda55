"""The processes that `ps` lists."""

import json
import os
import signal

import pytest
from harness import GIB, eventually, needs_root, python, user

pytestmark = pytest.mark.test_driver_only

SANDBOX = ["bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--die-with-parent"]
HOLDER = python("from gpu import *; use(); allocate(2**30); print(); input()")


def test_each_has_the_callers_pid_its_command_and_its_memory(cuda):
    cuda.hold("--name other")
    process = cuda.start("--name a", [*SANDBOX, *HOLDER])
    process.line()
    entry = cuda.slices()["a"]
    assert [os.getsid(pid) for pid in entry["processes"]] == [process.pid] * 2
    [job] = [each for each in entry["process_details"] if each["memory_used_bytes"] >= GIB]
    assert job["command"].startswith(HOLDER[0])
    shown = cuda.gpuslice("ps", "a")
    assert "other" not in shown
    assert f"\n{job['pid']} " in shown
    assert "none has that name" in cuda.refused("ps", "b")


@needs_root
def test_another_user_sees_the_same(public):
    public.start("--name a", [*SANDBOX, "sh", "-c", "echo; exec cat"]).line()
    [theirs] = json.loads(public.gpuslice("ps", "--json", **user(4001)))["slices"]
    assert theirs["processes"] == public.slices()["a"]["processes"]


def test_a_daemon_that_loads_no_guest_is_named_while_it_keeps_the_slice(cuda):
    source = 'int main() { int pid = fork(); if (pid) return !printf("%d", pid); close(1); close(2); pause(); }'
    daemon = int(cuda.run("--name a --memory 1G", ["sh", "-c", cuda.compile("daemon", source, "-static")]))
    try:
        eventually(lambda: cuda.slices()["a"]["processes"] == [daemon])
    finally:
        os.kill(daemon, signal.SIGKILL)


@pytest.mark.plain_build_only
def test_slices_that_come_and_go_cause_no_warning(cuda):
    cuda.devices()
    for _ in range(2):
        cuda.spawn(["sh", "-c", f"while :; do {cuda.binary} run --memory 1M -- true; done"])
    watcher = cuda.spawn(["sh", "-c", f"for _ in $(seq 300); do {cuda.binary} ps >/dev/null; done"])
    assert (watcher.finish(), watcher.errors_text) == ("", "")


def test_top_shows_a_slice_on_a_device_that_its_own_drivers_lack(cuda):
    cuda.hold("--name a --device 1")
    assert " a " in cuda.gpuslice("top", variables={"LD_LIBRARY_PATH": str(cuda.build / "tests/no_gpu")})
