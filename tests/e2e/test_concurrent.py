"""`--concurrent`. Faults and kills are for the test driver alone: they can hang a real card."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import GIB, MIB, Metrics, eventually, needs_root, python, user

stand_in = pytest.mark.test_driver_only
CLIENT = """
    import sys
    from gpu import *
    def attribute(number): return out(c_int, cuda.cuDeviceGetAttribute, number, 0).value
    use()
    print(attribute(133), attribute(16))
    for line in sys.stdin: print(eval(line))
"""


def alive(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@pytest.fixture
def mps(cuda, pytestconfig):
    if not pytestconfig.getoption("--real-gpu"):
        shutil.copytree(cuda.build / "tests/driver/bin", cuda.cache / "bin")
        cuda.environment["PATH"] = f"{cuda.cache}/bin:{cuda.environment['PATH']}"
    cuda.servers = lambda: json.loads(cuda.gpuslice("ps", "--json"))["mps_servers"]
    cuda.pipes = lambda: next(cuda.state.glob("mps-v1.*")) / "pipes"
    cuda.daemon = lambda: int((cuda.pipes() / "nvidia-cuda-mps-control.pid").read_text())
    yield cuda
    for name in cuda.slices():
        cuda.gpuslice("stop", name)
    eventually(lambda: not cuda.servers() and not list(cuda.state.glob("mps-v1.*/pipes")))


def client(machine, flags="", **options):
    process = machine.start(f"--device 0 --concurrent {flags}", python(CLIENT), **options)
    process.connected, process.multiprocessors = map(int, process.line().split())
    return process


def test_many_first_users_make_one_server_which_ends_after_the_last(mps):
    jobs = [mps.start("--device 0 --concurrent", python(CLIENT)) for _ in range(6)]
    assert [job.line()[0] for job in jobs] == ["1"] * 6
    [server], daemon = mps.servers(), mps.daemon()
    members = [pid for entry in mps.slices().values() for pid in entry["processes"]]
    assert sorted(members) == sorted(job.pid for job in jobs)
    for job in jobs[1:]:
        job.finish()
    assert (jobs[0].ask("bool(allocate(2**20))"), mps.servers()) == ("True", [server])
    jobs[0].finish()
    eventually(lambda: not (alive(server["pid"]) or alive(daemon) or list(mps.state.glob("mps-*"))))


def test_each_has_its_own_limit_and_share_whatever_its_variables_say(mps):
    theirs = {"CUDA_MPS_PIPE_DIRECTORY": str(mps.home / "theirs"), "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "90"}
    small, large = client(mps, "--name small --memory 2G --sm-share 25%", variables=theirs), client(mps, "--name large")
    assert (small.connected, small.multiprocessors / large.multiprocessors) == (1, pytest.approx(0.25, abs=0.02))
    assert [job.ask("bool(allocate(2**31))") for job in (small, large)] == ["False", "True"]
    assert (
        mps.gpuslice("exec", "small", "env", "-u", "GPUSLICE_SLICE", *python(CLIENT)) == f"1 {small.multiprocessors}\n"
    )

    entry, [server] = mps.slices()["small"], mps.servers()
    assert (entry["concurrent"], entry["sm_share_percent"], server["memory_used_bytes"] >= 16 * MIB) == (True, 25, True)
    assert "concurrent:25%" in mps.gpuslice("ps") and "MPS server" in mps.gpuslice("top")
    metrics = Metrics(mps.gpuslice("metrics"))
    assert metrics.one("gpuslice_slice_sm_share_ratio", slice="small") == 0.25
    assert metrics.one("gpuslice_mps_server_memory_bytes") == server["memory_used_bytes"]
    small.finish(), large.finish()
    job = mps.history()[0]
    assert (job["concurrent"], job["mps_server_memory_bytes"]) == (True, server["memory_used_bytes"])
    assert job["memory_limit_bytes"] == 2 * GIB


@stand_in
def test_what_it_cannot_have_is_refused(mps):
    for flags in ("--compute 50%", "--weight 200", "--priority high", "--min-compute 10%"):
        assert "takes no turns" in mps.refused("run", "--concurrent", *flags.split(), "--", "true")
    for flags, cause in {
        "--concurrent --swap --memory 1G": "cannot be moved",
        "--concurrent --device 0,1": "takes one device",
        "--sm-share 50%": "needs --concurrent",
        "--concurrent --sm-share 12.5%": "whole number",
        f"-- {mps.binary} run --concurrent": "started without it",
    }.items():
        assert cause in mps.refused("run", *flags.split(), "--", "true")
    assert "needs nvidia-cuda-mps-control" in mps.refused("run", "--concurrent", "true", variables={"PATH": "/usr/bin"})
    assert "not supported" in mps.refused("run", "--concurrent", "true", variables={"TEST_MPS_UNSUPPORTED": "1"})
    eventually(lambda: not list(mps.state.glob("mps-*")))
    client(mps, "--name a")
    assert "takes no turns" in mps.refused("set", "a", "--compute", "50%")


@stand_in
@needs_root
def test_each_user_has_a_server_unless_the_policy_forbids_it(public, mps):
    (mps.home / "policy").write_text("users: {4002: {concurrent: No}}")
    mps.environment["GPUSLICE_POLICY"] = str(mps.home / "policy")
    mps.hold("--concurrent --device 0", **user(4001)), mps.hold("--concurrent --device 0")
    assert sorted(server["uid"] for server in mps.servers()) == [0, 4001]
    assert "concurrent No for user 4002" in mps.refused("run", "--concurrent", "true", **user(4002))


@stand_in
def test_a_client_that_is_not_served_fails_with_the_cause(mps):
    client(mps, "--name a", variables={"TEST_MPS_CLIENTS": "1"})
    extra = mps.start("--device 0 --concurrent", python(CLIENT))
    extra.finish(1)
    assert "as many clients as the device allows" in extra.errors_text

    late = mps.start("--device 0 --concurrent", ["sh", "-c", 'echo; read -r _; exec "$@"', "-", *python(CLIENT)])
    late.line()
    [server], daemon = mps.servers(), mps.daemon()
    shutil.rmtree(mps.pipes().parent)
    late.tell()
    late.finish(1)
    assert "did not connect to the slice's MPS server" in late.errors_text
    mps.gpuslice("stop", "a")
    eventually(lambda: not (alive(server["pid"]) or alive(daemon)))


@stand_in
@pytest.mark.parametrize("trouble", ["server", "daemon", "keeper", "fault"])
def test_the_next_slice_gets_a_sound_server(mps, trouble):
    client(mps)
    [server], daemon = mps.servers(), mps.daemon()
    if trouble == "fault":
        variables = mps.environment | {"CUDA_MPS_PIPE_DIRECTORY": str(mps.pipes())}
        subprocess.run(["nvidia-cuda-mps-control"], input=b"fault\n", env=variables, check=True)
    else:
        victim = {"server": server["pid"], "daemon": daemon}.get(trouble) or mps.helpers("gpuslice-mps")[0]
        os.kill(victim, signal.SIGKILL)
        eventually(lambda: not alive(victim))
    assert client(mps).connected == 1
    assert (mps.servers()[0]["pid"] == server["pid"]) == (trouble == "keeper")
    if trouble == "daemon":
        os.kill(server["pid"], signal.SIGKILL)  # the real one ends with its last client


@stand_in
def test_a_stale_directory_is_cleared(mps):
    job, daemon, stale = client(mps), mps.daemon(), mps.pipes().parent
    os.kill(mps.helpers("gpuslice-mps")[0], signal.SIGKILL)
    job.finish()
    mps.hold("--concurrent --device 1")
    assert (stale.exists(), alive(daemon)) == (False, False)


@stand_in
@pytest.mark.parametrize("flags", ["", "--time 2s", "--idle-timeout 1s"])
def test_a_client_is_terminated_by_its_server_before_it_is_signalled(mps, flags):
    job = client(mps, f"--name a {flags}")
    if not flags:
        mps.gpuslice("stop", "a")
    assert job.wait() == -signal.SIGTERM
    assert (mps.home / "gpus.terminated").read_text() == f"{job.pid}\n"


@stand_in
def test_check_has_a_concurrent_case(mps):
    checks = json.loads(mps.spawn([mps.binary, "check", "--json"]).communicate()[0])["checks"]
    assert [each["result"] for each in checks if each["check"] == "concurrent"] == ["pass"] * 2
