"""Commands that wait, on the test driver's second GPU of 8 GiB."""

import fcntl
import os
import random
import select
import shutil
import signal
import time

import pytest
from harness import GIB, ROOT, eventually, python

pytestmark = pytest.mark.test_driver_only


def run(machine, flags):
    return machine.spawn([machine.binary, "run", "--device", "1", *flags.split(), "--", "true"])


def test_waiters_start_in_order_of_arrival(cuda):
    holder = cuda.hold("--device 1 --memory 6G")
    queue = [cuda.queue(f"--device 1 --memory {size}") for size in ("7G", "8G", "3G", "6G")]
    queue.pop(1).kill()
    cuda.run("--device 0 --memory 1G --wait", ["true"])
    for process in queue:
        assert len(cuda.slices()) == 1
        holder.finish()
        assert process.line() == "started"
        holder = process
    assert "8 GiB in all" in cuda.refused("run", "--device", "1", "--memory", "9G", "--wait", "--", "true")


def test_a_later_command_passes_only_if_that_cannot_delay_the_waiter(cuda):
    first = cuda.hold("--device 1 --memory 3G")
    large = cuda.queue("--device 1 --memory 6G")
    cuda.hold("--device 1 --memory 1500M --name small")
    hasty = run(cuda, "--memory 1G")
    hasty.finish(125)
    assert "could delay an earlier command that is waiting for 6 GiB" in hasty.errors_text
    assert "could delay" in cuda.refused("set", "small", "--memory", "3G")
    patient = cuda.queue("--device 1 --memory 1G")
    run(cuda, "--memory 500M --wait").finish()
    run(cuda, "").finish()
    first.finish()
    assert large.line() == "started"
    large.finish()
    assert patient.line() == "started"


def test_minimums_queue_by_the_same_rule(cuda):
    first = cuda.hold("--device 1 --min-compute 40%")
    large = cuda.queue("--device 1 --min-compute 80%")
    run(cuda, "--min-compute 30%").finish(125)
    run(cuda, "--min-compute 15%").finish()
    first.finish()
    assert large.line() == "started"


@pytest.mark.parametrize("elsewhere", [0, 3])
def test_a_waiter_behind_a_blocked_one_starts_when_its_own_room_appears(cuda, elsewhere):
    """Jobs that end elsewhere keep waking the first."""
    for _ in range(elsewhere):
        cuda.spawn(["sh", "-c", f"while {cuda.binary} run --device 0 -- true; do :; done"])
    cuda.hold("--device 1 --memory 4G")
    other = cuda.hold("--device 1 --memory 4G")
    cuda.queue("--device 1 --memory 6G")
    small = cuda.queue("--device 1 --memory 2G")
    other.finish()
    eventually(lambda: len(cuda.waiters()) == 1)
    assert small.line() == "started"


def test_a_stopped_waiter_can_be_passed_and_keeps_its_place(cuda):
    first = cuda.hold("--device 1 --memory 4G")
    stopped, second = cuda.queue("--device 1 --memory 8G"), cuda.queue("--device 1 --memory 5G")
    third = cuda.queue("--device 1 --memory 8G")
    stopped.send_signal(signal.SIGSTOP)
    eventually(lambda: [each["stopped"] for each in cuda.waiters()] == [True, False, False])
    first.finish()
    assert second.line() == "started"
    stopped.send_signal(signal.SIGCONT)
    eventually(lambda: [each["stopped"] for each in cuda.waiters()] == [False, False])
    second.finish()
    assert stopped.line() == "started"
    stopped.finish()
    assert third.line() == "started"


@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP])
def test_a_slices_end_wakes_the_waiter_behind_a_sweep_that_was_killed_or_stopped(cuda, harm):
    holder = cuda.hold("--device 1 --memory 8G")
    *sweep, last = [cuda.queue("--device 1 --memory 8G") for _ in range(25)]
    time.sleep(0.5)  # until the last sleeps, which it then does for 30 s
    for process in sweep:
        process.send_signal(harm)
    holder.finish()
    assert select.select([last.stdout], [], [], 15)[0]
    assert last.line() == "started"


def test_a_waiter_that_is_blocked_on_its_output_holds_up_nobody(cuda):
    first = cuda.hold("--device 1 --memory 4G")
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    cuda.start("--device 1 --memory 8G --wait", ["true"], stderr=writer)
    eventually(cuda.waiters)
    later = cuda.queue("--device 1 --memory 8G")
    first.finish()
    assert later.line() == "started"
    os.close(reader)
    os.close(writer)


def test_commands_that_are_stopped_or_killed_at_any_moment_hold_up_nobody(cuda):
    dice = random.Random(14)
    cuda.hold("--device 1 --memory 1G --name a")
    began = time.monotonic()
    run(cuda, "--memory 1G").finish()
    life = time.monotonic() - began
    for number in range(60):
        victim = run(cuda, "--memory 1M") if number % 2 else cuda.spawn([cuda.binary, "set", "a", "--memory", "2G"])
        time.sleep(dice.uniform(0, life))
        victim.send_signal(dice.choice([signal.SIGSTOP, signal.SIGKILL]))
        run(cuda, "--memory 5G").finish()
        cuda.gpuslice("set", "a", "--memory", "1G")


def test_racing_raises_and_runs_never_reserve_more_than_there_is(cuda):
    for name in "abcd":
        cuda.hold(f"--device 1 --memory 1G --name {name}")
    raises, runs = [], []
    for name in "abcd":
        raises.append(cuda.spawn([cuda.binary, "set", name, "--memory", "2G"]))
        runs.append(cuda.start("--device 1 --memory 1G", ["sh", "-c", "echo in; exec cat"]))
    assert sum(each.wait() == 0 for each in raises) + sum(each.stdout.readline() == "in\n" for each in runs) == 4
    assert cuda.devices()[1]["memory_reserved_bytes"] == 8 * GIB


def test_a_wait_can_time_out(cuda):
    cuda.hold("--device 1 --memory 6G")
    process = run(cuda, "--memory 3G --wait-timeout 0.3s")
    process.finish(125)
    assert "2 GiB unreserved; gave up waiting after 0.3s" in process.errors_text
    assert "--wait-timeout 10: needs a unit" in cuda.refused("run", "--wait-timeout", "10", "--", "true")
    assert cuda.waiters() == []


def test_waiting_inside_a_slice_is_against_its_limit(cuda):
    job = f"{cuda.binary} run --memory 3G --wait -- sh -c 'mkdir busy && sleep 0.3 && rmdir busy && echo done'"
    assert cuda.run("--memory 4G", ["sh", "-c", f"{job} & {job} & {job} & wait"], cwd=cuda.home) == "done\n" * 3


def test_a_waiter_outlives_an_upgrade_and_the_loss_of_its_file(public):
    first = public.hold("--device 1 --memory 8G")
    waiter = public.start(
        "--device 1 --memory 1G --wait", python("from gpu import *; use(); print(free_and_total()[1])")
    )
    eventually(public.waiters)
    next(public.state.glob("wait-*")).unlink()
    eventually(public.waiters)
    for part in ("bin", "lib"):
        shutil.rmtree(public.home / part)
    first.finish()
    assert waiter.finish() == f"{GIB}\n"


def test_ps_and_top_show_each_waiter(cuda):
    cuda.hold("--device 1 --memory 6G")
    first, _ = cuda.queue("--device 1 --memory 7G --name big"), cuda.queue("--device 1 --memory 2G")
    big, small = cuda.waiters()
    assert [big[key] for key in ("name", "place", "pid", "waits_for")] == ["big", 1, first.pid, "memory"]
    assert big["devices"][0]["memory_limit_bytes"] == 7 * GIB
    assert [small[key] for key in ("name", "place", "waits_for")] == ["sh-2", 2, "earlier_waiter"]
    assert "2 GiB unreserved" in cuda.gpuslice("ps", "big")
    assert "2 in the queue: waiting for an earlier waiter" in cuda.gpuslice("top")


@pytest.mark.plain_build_only
def test_a_long_queue_loses_nobody_and_keeps_its_order(cuda):
    holder, log = cuda.hold("--device 1 --memory 8G"), cuda.home / "log"
    queue = []
    for number in range(150):
        command = ["sh", "-c", f"echo {number} >> {log}"]
        queue.append(cuda.start("--device 1 --memory 5G --wait", command, stdin=None, stdout=None))
        queue[-1].stderr.readline()
    for process in queue[:20]:
        process.kill()
    holder.finish()
    assert [process.wait() for process in queue[20:]] == [0] * 130
    assert log.read_text().split() == [str(number) for number in range(20, 150)]


@pytest.mark.plain_build_only
def test_each_of_many_slices_counts_once(cuda):
    """There are enough for two threads to read them."""
    held = [cuda.hold("--device 1 --memory 32M", stderr=None) for _ in range(240)]
    for _ in range(10):
        assert "512 MiB unreserved" in cuda.refused("run", "--device", "1", "--memory", "513M", "--", "true")
    for process in held[::15]:
        process.finish()
    assert "1 GiB unreserved" in cuda.refused("run", "--device", "1", "--memory", "1025M", "--", "true")
    cuda.run("--device 1 --memory 1G", ["true"])


def test_the_recipe_for_a_sweep(cuda):
    recipe = (ROOT / "docs/recipes.md").read_text().split("## A sweep")[1].split("```sh")[1].split("```")[0]
    (cuda.home / "train.py").write_text(
        "import sys, time, gpu; time.sleep(0.5); print(gpu.uuids()[0][-2:], *sys.argv[1:])"
    )
    variables = {"PATH": f"{cuda.binary.parent}:{ROOT}/build/venv/bin:{os.environ['PATH']}", "HOME": str(cuda.home)}
    lines = cuda.spawn(["bash", "-c", recipe], variables, cwd=cuda.home).finish().splitlines()
    assert len({line.split(maxsplit=1)[1] for line in lines}) == 9
    assert {line.split()[0] for line in lines} == {"61", "62"}
