"""Programs that do GPU work on request, in a slice or on the bare driver.

A worker reads lines of "JOB END", repeats that job's step until the CLOCK_MONOTONIC time END (at least
once), and answers with one line of JSON: its CPU time, and when each step began and ended. A PyTorch
worker takes a third word, the least number of steps.
"""

import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import Any

Json = dict[str, Any]
SETTLE_S = 0.6
_numbers = itertools.count(1)


@dataclass
class Run:
    """What one worker did in a measuring window."""

    steps: list[tuple[float, float]]
    cpu_s: float
    start: float
    end: float
    #: Percent of the window that its slice was charged for.
    charged: float | None = None

    def rate(self, start: float | None = None, end: float | None = None) -> float:
        """Steps a second, counting those that straddle the window's ends in part."""
        start, end = start or self.start, end or self.end
        return sum(max(0.0, min(to, end) - max(begin, start)) / (to - begin) for begin, to in self.steps) / (
            end - start
        )

    def timeline(self, interval: float) -> list[float]:
        count = int((self.end - self.start) / interval + 1e-6)
        return [self.rate(self.start + i * interval, self.start + (i + 1) * interval) for i in range(count)]

    def _spans(self) -> list[float]:
        return sorted(to - begin for begin, to in self.steps if begin >= self.start and to <= self.end)

    def latency_ms(self, quantile: float) -> float:
        spans = self._spans()
        return 1e3 * spans[int(quantile * (len(spans) - 1))]

    def mean_ms(self) -> float:
        return 1e3 * statistics.mean(self._spans())

    def cpu_percent(self) -> float:
        return 100 * self.cpu_s / (self.steps[-1][1] - self.steps[0][0])


class Worker:
    """With `gpuslice`, the command runs in a slice with these settings.

    With the setting `alone`, the slice has a state directory of its own, so it does not know of the others.
    """

    def __init__(self, command: Sequence[object], gpuslice: str | None = None, **settings: object) -> None:
        self.gpuslice = gpuslice
        self.name = f"bench-{os.getpid()}-{next(_numbers)}"
        words = [str(word) for word in command]
        self.state = tempfile.TemporaryDirectory(dir="/dev/shm") if settings.pop("alone", False) else None
        self.environment = os.environ | ({"GPUSLICE_STATE_DIR": self.state.name} if self.state else {})
        if gpuslice:
            words = [gpuslice, "run", "--name", self.name, *_flags(settings), "--", *words]
        self.words = words
        self.process = subprocess.Popen(
            words, env=self.environment, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: BaseException | TracebackType | None) -> None:
        if kind and "--concurrent" not in self.words and "CUDA_MPS_PIPE_DIRECTORY" not in self.environment:
            self.process.kill()
        self.close()

    def close(self) -> None:
        if self.process.returncode is None:
            self.process.communicate()
        if self.state:
            self.state.cleanup()

    def ask(self, job: str, end: float, least: int | None = None) -> None:
        assert self.process.stdin
        self.process.stdin.write(f"{job} {end} {least}\n" if least else f"{job} {end}\n")
        self.process.stdin.flush()

    def answer(self) -> Json:
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith("{"):
                return dict(json.loads(line))
        raise ChildProcessError(f"{self.process.args!r} ended with status {self.process.wait()}")

    def pin(self) -> None:
        """Keeps its main thread on the core that every pinned worker uses. Threads that exist stay free."""
        os.sched_setaffinity(self.process.pid, {max(os.sched_getaffinity(0))})

    def set(self, **settings: object) -> None:
        if self.gpuslice:
            subprocess.run([self.gpuslice, "set", self.name, *_flags(settings)], env=self.environment, check=True)

    def ps(self) -> Json:
        """What `gpuslice ps` says of this slice's device."""
        assert self.gpuslice
        slices = json.loads(subprocess.check_output([self.gpuslice, "ps", "--json"], env=self.environment))["slices"]
        return dict(next(entry for entry in slices if entry["name"] == self.name)["devices"][0])


def _flags(settings: dict[str, object]) -> list[str]:
    return [f"--{name.replace('_', '-')}" + ("" if value is None else f"={value}") for name, value in settings.items()]


def kill(workers: Sequence[Worker]) -> None:
    """All at once: a process with pinned memory takes a second to end."""
    for worker in workers:
        worker.process.kill()


def warm_up(jobs: Sequence[tuple[Worker, str]]) -> None:
    for worker, job in jobs:
        worker.ask(job, 0)
    for worker, _ in jobs:
        worker.answer()


def begin(jobs: Sequence[tuple[Worker, str]], seconds: float, settle: float = SETTLE_S) -> tuple[float, float]:
    """Starts the jobs, and returns a measuring window that opens once they have settled."""
    start = time.monotonic() + settle
    for worker, job in jobs:
        worker.ask(job, start + seconds)
    return start, start + seconds


def collect(worker: Worker, window: tuple[float, float]) -> Run:
    answer = worker.answer()
    return Run(answer["steps"], answer["cpu_s"], *window)


def together(jobs: Sequence[tuple[Worker, str]], seconds: float, settle: float = SETTLE_S) -> list[Run]:
    window = begin(jobs, seconds, settle)
    return [collect(worker, window) for worker, _ in jobs]


def accounted(jobs: Sequence[tuple[Worker, str]], seconds: float, settle: float = SETTLE_S) -> list[Run]:
    """The same, and notes by how much each slice's `device_seconds` grew."""
    window = begin(jobs, seconds, settle)
    readings = []
    for moment in window:
        time.sleep(max(0, moment - time.monotonic()))
        readings.append([worker.ps()["device_seconds"] if worker.gpuslice else None for worker, _ in jobs])
    runs = [collect(worker, window) for worker, _ in jobs]
    for run, before, after in zip(runs, *readings, strict=True):
        run.charged = None if before is None or after is None else 100 * (after - before) / seconds
    return runs


def in_turn(workers: Sequence[Worker], job: str, seconds: float, rounds: int) -> list[float]:
    """Each worker's median rate, over short rounds that they take in turn on one core, so that drift touches all."""
    warm_up([(worker, job) for worker in workers])
    for worker in workers:
        worker.pin()
    rates = [[together([(worker, job)], seconds, seconds / 4)[0].rate() for worker in workers] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*rates, strict=True)]
