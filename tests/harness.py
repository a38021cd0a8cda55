"""Runs gpuslice as a user would."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PTX = ROOT / "tests/clients/kernels.ptx"
MIB, GIB = 2**20, 2**30
GPU_A, GPU_B = "GPU-61616161-6161-6161-6161-616161616161", "GPU-61626262-6262-6262-6262-626262626262"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


def user(number):
    return {"user": number, "group": number, "extra_groups": [], "cwd": "/", "umask": 0o077}


def python(code, *arguments):
    """A command that runs `code`, which may import the modules in tests/clients."""
    return [sys.executable, "-uc", textwrap.dedent(code), *map(str, arguments)]


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


#: For a shell: prints the size that it sees and how many blocks it is given, in GiB.
FILL = (
    "/usr/bin/python3 -c 'from gpu import *; use(); "
    "print(free_and_total()[1] / 2**30, sum(bool(allocate(2**30)) for _ in range(20)))'"
)


def parts(values):
    """Each as a percent of their sum, which a loaded machine changes less than it changes the values."""
    return [100 * value / sum(values) for value in values]


class Metrics:
    """A page of metrics, as Prometheus's own client reads it."""

    def __init__(self, text):
        from prometheus_client.parser import text_string_to_metric_families

        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def all(self, name, **labels):
        return [each.value for each in self.samples if each.name == name and labels.items() <= each.labels.items()]

    def one(self, name, **labels):
        [value] = self.all(name, **labels)
        return value


class Process(subprocess.Popen):
    def line(self):
        line = self.stdout.readline()
        assert line, f"ended with status {self.wait()}: {self.stderr.read()}"
        return line.strip()

    def tell(self, text=""):
        self.stdin.write(f"{text}\n")
        self.stdin.flush()

    def ask(self, text=""):
        self.tell(text)
        return self.line()

    def finish(self, status=0):
        """What it printed. `errors_text` then holds its stderr."""
        output, self.errors_text = self.communicate()
        assert self.returncode == status, self.errors_text + output
        return output


class Machine:
    def __init__(self, build, home, cache, environment):
        self.build, self.home, self.cache, self.environment = build, home, cache, environment
        self.binary = build / "bin/gpuslice"
        self.state = home / "state"
        self._started = []

    def spawn(self, command, variables=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = self.environment | (variables or {})
        process = Process(
            list(map(str, command)), env=environment, text=True, start_new_session=True, **pipes | options
        )
        self._started.append(process)
        return process

    def start(self, flags, command, **options):
        """`gpuslice run FLAGS -- COMMAND`, in the background."""
        return self.spawn([self.binary, "run", *flags.split(), "--", *command], **options)

    def run(self, flags, command, **options):
        return self.start(flags, command, **options).finish()

    def hold(self, flags, **options):
        """A slice that exists until it is finished."""
        process = self.start(flags, ["sh", "-c", "echo started; exec cat"], **options)
        process.line()
        return process

    def gpuslice(self, *words, **options):
        return self.spawn([self.binary, *words], **options).finish()

    def refused(self, *words, **options):
        """The message with which gpuslice refuses."""
        process = self.spawn([self.binary, *words], **options)
        assert process.finish(125) == ""
        assert process.errors_text.startswith("gpuslice: ")
        return process.errors_text

    def devices(self, *flags, **options):
        return json.loads(self.gpuslice("devices", "--json", *flags, **options))["devices"]

    def slices(self):
        return {entry["name"]: entry for entry in json.loads(self.gpuslice("ps", "--json"))["slices"]}

    def waiters(self):
        return json.loads(self.gpuslice("ps", "--json"))["waiters"]

    def history(self, *flags, **options):
        return json.loads(self.gpuslice("history", "--json", *flags, **options))["jobs"]

    def queue(self, flags, **options):
        """A command that has to wait, and then is like that of `hold`."""
        process = self.start(f"--wait {flags}", ["sh", "-c", "echo started; exec cat"], **options)
        process.notice = process.stderr.readline()
        assert process.notice.endswith("; waiting\n")
        return process

    def use(self, name, device=0):
        return self.slices()[name]["devices"][device]

    def loads(self, *jobs, seconds=3):
        """Runs (flags, kernel microseconds, sync every, how) on device 0. The percent of the time that each got."""
        self.devices()
        start = time.monotonic() + 2
        running = [
            self.start(f"--device 0 {flags}", self.client("load", *job, start, start + seconds)) for flags, *job in jobs
        ]
        return [100 * sum(map(float, process.finish().split())) / seconds for process in running]

    def helpers(self, title):
        """The PIDs of its detached processes with that name."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):  # it has ended
                named = (process / "comm").read_text() == f"{title}\n"
                if named and bytes(self.state) in (process / "environ").read_bytes():
                    found.append(int(process.name))
        return found

    def example(self, name):
        """A file that the package ships, for this installation."""
        text = (ROOT / "packaging/examples" / name).read_text()
        return text.replace("/usr/bin/gpuslice", str(self.binary)).replace(
            "/usr/lib/", f"{self.binary.parents[1]}/lib/"
        )

    def own_variables(self):
        """Those that lead a program to this machine's state and drivers."""
        changed = {name: value for name, value in self.environment.items() if os.environ.get(name) != value}
        return {name: value for name, value in changed.items() if name != "PYTEST_CURRENT_TEST"}

    def compile(self, name, source, *flags):
        """From C."""
        command = ["cc", "-w", "-xc", "-", "-xnone", "-o", self.cache / name, *flags]
        subprocess.run(command, input=source, text=True, check=True)
        return self.cache / name

    def client(self, *words):
        return [self.build / "tests/cuda_client", PTX, *words]

    def close(self):
        for process in reversed(self._started):  # a debugger must go before the process that it holds
            with contextlib.suppress(ProcessLookupError):
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(BrokenPipeError), process:
                pass
        for watcher in self.helpers("gpuslice-watch"):  # or it would make the history's directory again
            with contextlib.suppress(ProcessLookupError):
                os.kill(watcher, signal.SIGKILL)
