"""`run --user`, `exec`, `env` and `login`, on GPUs of 16 and 8 GiB."""

import os
import signal

import pytest
from harness import FILL, GIB, eventually, needs_root, python, user

pytestmark = pytest.mark.test_driver_only

A, B = user(4001), user(4002)
HOLDER = """
    import sys
    from gpu import *
    use()
    for line in sys.stdin: print(eval(line))
"""


def holder(machine, *start, **who):
    return machine.spawn([machine.binary, *start, "--", "/usr/bin/python3", *python(HOLDER)[1:]], **who)


def test_exec_shares_the_slices_limit_and_keeps_it_alive(cuda):
    first = holder(cuda, "run", "--name", "a", "--device", "1", "--memory", "4G")
    assert first.ask("bool(allocate(2 * 2**30))") == "True"
    script = f"echo $GPUSLICE_NAME; {FILL}"
    assert cuda.gpuslice("exec", "a", "--", "sh", "-c", script, variables={"CUDA_VISIBLE_DEVICES": "1"}) == "a\n4.0 1\n"
    second = holder(cuda, "exec", "a")
    second.ask("0"), first.finish()
    assert cuda.slices()["a"]["processes"] == [second.pid]
    second.finish()
    assert "none has that name" in cuda.refused("exec", "a", "--", "true")


def test_env_puts_a_shells_programs_into_the_slice(cuda):
    cuda.hold("--name a --device 1 --memory 3G")
    odd = {"LD_LIBRARY_PATH": cuda.environment["LD_LIBRARY_PATH"] + ":/it's $(false)", "CUDA_VISIBLE_DEVICES": "0"}
    script = f'eval "$({cuda.binary} env a)"; echo "$GPUSLICE_NAME ${{LD_LIBRARY_PATH##*:}}"; {FILL}'
    assert cuda.spawn(["sh", "-c", script], odd).finish() == "a /it's $(false)\n3.0 2\n"


@pytest.mark.parametrize("words", [["exec", "a", "true"], ["env", "a"]])
def test_neither_leads_out_of_a_slice(cuda, words):
    cuda.hold("--name a")
    assert "in slice b, which its programs cannot leave" in cuda.refused(
        "run", "--name", "b", "--", cuda.binary, *words
    )


@needs_root
def test_run_as_a_user_is_under_that_users_policy(people):
    (people.home / "policy").write_text("users: {ann: {default-memory: 2G}}")
    people.environment["GPUSLICE_POLICY"] = str(people.home / "policy")
    command = [people.binary, "run", "--user", "Ann", "--name", "a", "--", "sh", "-c", "echo $(id -un) $HOME; exec cat"]
    assert people.spawn([*people.namespace, *command], cwd="/").line() == f"ann {people.cache}/ann"
    assert (people.slices()["a"]["uid"], people.use("a")["memory_limit_bytes"]) == (4001, 2 * GIB)
    assert "only its owner or root" in people.refused("exec", "a", "true", **B)
    assert "only root can" in people.refused("run", "--user", "4001", "--", "true", **B)
    assert "no such user" in people.refused("run", "--user", "nobody-at-all", "--", "true")


@needs_root
class TestLogin:
    @pytest.fixture
    def lab(self, people):
        people.environment["GPUSLICE_POLICY"] = str(people.home / "policy")
        (people.home / "policy").write_text("everyone: {default-memory: 4G, max-memory: 6G}")
        return people

    def test_many_at_once_make_one_slice(self, lab):
        shells = [lab.spawn([lab.binary, "login", "sh", "-c", "echo $GPUSLICE_NAME; exec cat"], **A) for _ in range(12)]
        assert {shell.line() for shell in shells} == {"login-4001"}
        assert lab.slices()["login-4001"]["processes"] == sorted(shell.pid for shell in shells)

    def test_it_reserves_nothing_and_keeps_to_others_reservations(self, lab):
        login = holder(lab, "login", **A)
        assert login.ask("free_and_total()[1]") == str(4 * GIB)
        lab.hold("--device 0 --memory 13G")
        assert login.ask("free_and_total()[1], sum(bool(allocate(2**30)) for _ in range(9))") == f"({3 * GIB}, 2)"

    def test_its_use_and_the_users_jobs_share_one_quota(self, lab):
        login = holder(lab, "login", **A)
        assert login.ask("bool(allocate(3 * 2**30))") == "True"
        assert "max-memory 6G" in lab.refused("run", "--memory", "3G", "--", "true", **A)
        lab.hold("--device 0 --memory 1G", **A)
        assert login.ask("use(1) and sum(bool(allocate(2**30)) for _ in range(9))") == "1"
        login.finish()
        assert "of the policy's max-memory of 6 GiB" in login.errors_text

    def test_stop_and_time_limits_spare_what_uses_no_gpu(self, lab):
        (lab.home / "policy").write_text("everyone: {max-time: 1s}\nusers: {4002: {max-time: none}}")
        program = "/usr/bin/python3 -c 'from gpu import *; use(); print(flush=True); input()'"
        timed, stopped = (
            lab.spawn(
                [lab.binary, "login", "sh", "-c", f"sleep 1.2; {program} 2> ~/errors; echo $?"],
                {"HOME": f"{lab.cache}/{name}"},
                **who,
            )
            for name, who in (("ann", A), ("bob", B))
        )
        timed.line(), stopped.line()
        lab.gpuslice("stop", "login-4002")
        assert [shell.line() for shell in (timed, stopped)] == ["143"] * 2
        assert "for the time limit of 1s" in (lab.cache / "ann/errors").read_text()

    def test_only_a_login_that_used_a_gpu_is_in_the_history(self, lab):
        lab.gpuslice("login", "true", **A), lab.gpuslice("login", "sh", "-c", FILL, **B)
        assert [job["name"] for job in lab.history()] == ["login-4002"]

    def test_a_crash_or_a_hang_costs_only_the_gpu(self, lab):
        os.mkfifo(lab.home / "vendors/hangs.icd")
        shell = lab.spawn(
            [lab.binary, "login", "/usr/bin/python3", "-c", "import gpu; print(gpu.cuda.cuInit(0) != 0)"], **A
        )
        eventually(lambda: lab.state.exists())
        shell.send_signal(signal.SIGALRM)
        assert (shell.line(), shell.stderr.readline().endswith("does not answer\n")) == ("True", True)
        os.killpg(shell.pid, signal.SIGKILL)
