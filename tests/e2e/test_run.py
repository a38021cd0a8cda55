"""`gpuslice run`: flags, reservations, and passing a command through."""

import os
import pty
import shutil
import signal
import time

import pytest
from harness import GIB, MIB, eventually, python

pytestmark = pytest.mark.test_driver_only


@pytest.mark.parametrize(
    ("text", "size"),
    [
        *[(text, 512 * MIB) for text in ("512M", "512mb", "512Mi", ".5GiB", "0.5g", " 512 MiB\r\n", "\ufeff512M")],
        *[("4Gi", 4 * GIB), ("4GB", 4 * GIB), ("1.5g", 1536 * MIB), ("25%", 4 * GIB), ("100 %", 16 * GIB)],
    ],
)
def test_sizes(cuda, text, size):
    process = cuda.spawn([cuda.binary, "run", "--name", "a", "--memory", text, "--", "sh", "-c", "echo; exec cat"])
    process.line()
    assert cuda.use("a")["memory_limit_bytes"] == size


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        *[("--memory", "512", "no unit"), ("--memory", "1,5G", "comma"), ("--memory", "0G", "more than zero")],
        *[("--memory", "-1G", "more than zero"), ("--memory", "17G", "16 GiB"), ("--memory", "101%", "more than 100%")],
        *[
            ("--memory", "", "not a number"),
            ("--memory", "1e9B", "unknown unit"),
            ("--memory", "9" * 9999 + "G", "digits"),
        ],
        *[("--compute", "25", "25%"), ("--compute", "0%", "more than zero"), ("--compute", "150%", "more than 100%")],
        *[
            ("--device", "2", "no such device"),
            ("--device", "GPU-616", "matches 2"),
            ("--device", "", "no such device"),
        ],
        *[
            ("--name", "a/b", "letters"),
            ("--name", "x" * 64, "63"),
            ("--name", "", "letters"),
            ("--name", "\x1b[2J", "?[2J"),
        ],
        *[("--weight", "0", "more than zero"), ("--weight", "10001", "1 to 10000"), ("--weight", "1.5", "whole")],
        ("--priority", "urgent", "high, normal or low"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_a_bad_value_is_refused_by_name_and_nothing_runs(cuda, flag, value, cause):
    message = cuda.refused("run", flag, value, "--", "touch", cuda.home / "ran")
    assert flag in message
    assert cause in message
    assert len(message) < 300
    assert not (cuda.home / "ran").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "needs a command"),
        ("frobnicate", "frobnicate"),
        ("run --memory 1G", "needs a command"),
        ("run --memroy 1G -- true", "--memroy"),
        ("run --memory 1 G -- true", "'G'"),
        ("run --memory 1G --memory 2G -- true", "--memory"),
        ("run --device 0 --device GPU-6161 -- true", "second time"),
    ],
)
def test_bad_usage(cuda, words, cause):
    assert cause in cuda.refused(*words.split())


def test_the_commands_words_arrive_untouched(cuda):
    words = ["--help", "", "a b", "--", "[1,2]", "$HOME", "ps"]
    assert cuda.run("", ["printf", "%s\n", *words]).splitlines() == words
    assert cuda.gpuslice("run", "--memory", "1G", "echo", "-n", "--name", "ps") == "--name ps"


def test_streams_and_exit_status_pass_through(cuda):
    process = cuda.start("", ["sh", "-c", "cat; echo problem >&2; exit 42"])
    process.tell("hello")
    assert (process.finish(42), process.errors_text) == ("hello\n", "problem\n")


def test_the_terminal_and_signals_pass_through_and_the_usual_descriptors_are_free(cuda):
    _, terminal = pty.openpty()
    program = """
        import os, signal
        print(os.isatty(0), sum(int(fd) < 256 for fd in os.listdir("/proc/self/fd")), oct(os.umask(0)))
        signal.pause()
    """
    process = cuda.start("", python(program), stdin=terminal, umask=0o027)
    assert process.line() == "True 4 0o27"
    process.send_signal(signal.SIGTERM)
    assert process.wait() == -signal.SIGTERM


def test_our_failures_exit_as_envs_do(cuda):
    for command, status in (("no-such-command", 127), ("/etc/passwd", 126), ("/tmp", 126)):
        process = cuda.start("--memory 100%", [command])
        process.finish(status)
        assert command in process.errors_text


def test_programs_that_guests_cannot_enter_are_refused(cuda):
    program = cuda.home / "old"
    program.write_bytes(b"\x7fELF\x01" + bytes(100))
    assert "32-bit" in cuda.refused("run", "--", program)


def test_the_default_device_respects_an_outer_cuda_visible_devices(cuda):
    command = python("from gpu import *; print(uuids()[0][-2:])")
    assert cuda.run("", command, variables={"CUDA_VISIBLE_DEVICES": "1"}) == "62\n"
    assert "CUDA_VISIBLE_DEVICES" in cuda.refused("run", "--", "true", variables={"CUDA_VISIBLE_DEVICES": "-1"})


@pytest.mark.parametrize("selector", ["1", "GPU-61626262-6262-6262-6262-626262626262", "gpu-6162", "6162"])
def test_selectors(cuda, selector):
    cuda.hold(f"--name a --device {selector}")
    assert cuda.use("a")["name"] == "Test GPU B"


def test_what_does_not_fit_is_refused_with_the_figures(cuda):
    cuda.hold("--device 1 --memory 6G")
    message = cuda.refused("run", "--device", "0", "--device", "1", "--memory", "3G", "--", "true")
    assert "--memory 3G: device 1 (Test GPU B) has 8 GiB, 2 GiB unreserved; ask for less, or add --wait" in message
    assert cuda.devices()[0]["memory_reserved_bytes"] == 0


def test_racing_commands_never_reserve_more_than_there_is(cuda):
    racers = [cuda.start("--device 1 --memory 1G", ["sh", "-c", "echo in; exec cat"]) for _ in range(24)]
    assert sum(racer.stdout.readline() == "in\n" for racer in racers) == 8
    assert sorted(cuda.slices()) == [f"sh-{number}" for number in range(1, 9)]


def test_a_slice_lasts_as_long_as_any_of_its_processes_and_no_longer(cuda):
    program = "from subprocess import *; print(Popen(['sleep', '100'], stdout=DEVNULL, stderr=DEVNULL).pid)"
    orphan = int(cuda.run("--name a --memory 100%", python(program)))
    try:
        eventually(lambda: cuda.slices()["a"]["processes"] == [orphan])
        [files] = cuda.state.glob("slice.*")
    finally:
        os.kill(orphan, signal.SIGKILL)
    killed = time.monotonic()
    cuda.run("--name b --device 0 --memory 100% --wait", ["true"])
    assert time.monotonic() - killed < 1
    assert not files.exists()


def test_a_slice_survives_every_exec(cuda):
    script = cuda.home / "again"
    script.write_text('[ "$1" = 0 ] && { echo done; exec cat; }; exec sh "$0" $(($1 - 1))')
    process = cuda.start("--name a --memory 1G", ["sh", script, 300])
    eventually(cuda.slices)
    for _ in range(30):
        cuda.run("", ["true"])  # which removes any slice that it finds empty
        assert "a" in cuda.slices()
    assert process.line() == "done"


def test_names(cuda):
    cuda.hold("--name job.1_a-B")
    assert "--name job.1_a-B: a running slice has that name" in cuda.refused("run", "--name", "job.1_a-B", "--", "true")
    odd = cuda.home / "my prog\n"
    odd.symlink_to(shutil.which("sh"))
    cuda.start("", [odd, "-c", "echo; exec cat"]).line()
    assert sorted(cuda.slices()) == ["job.1_a-B", "my_prog_-1"]


@pytest.mark.parametrize("flags", ["--memory 3G", "--compute 60%", "--device 1", "--weight 200", "--priority high"])
def test_a_slice_inside_a_slice_cannot_widen(cuda, flags):
    outer = ["run", "--device", "1", "--memory", "2G", "--compute", "50%", "--"]
    assert flags in cuda.refused(
        *outer, "env", "-u", "GPUSLICE_STATE_DIR", cuda.binary, "run", *flags.split(), "--", "true"
    )


def test_a_slice_inside_a_slice_inherits_and_reserves_nothing_more(cuda):
    inner = [cuda.binary, "run", "--name", "inner", "--compute", "10%", "--", "sh", "-c", "echo; exec cat"]
    process = cuda.start("--name outer --device 1 --memory 2G --weight 7", inner)
    process.line()
    slices = cuda.slices()
    assert [slices["inner"][key] for key in ("parent", "compute_cap_percent", "weight")] == ["outer", 10, 7]
    assert slices["inner"]["devices"][0]["memory_limit_bytes"] == 2 * GIB
    assert process.pid in slices["outer"]["processes"]
    assert cuda.devices()[1]["memory_reserved_bytes"] == 2 * GIB


def test_nesting_has_a_limit(cuda):
    assert "at most 8 deep" in cuda.refused(*(["run", "--", cuda.binary] * 8), "run", "--", "true")
