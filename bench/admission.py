#!/usr/bin/env python3
"""Measure admission and the history at scale, on any device, in a state directory of its own.

Prints one line of JSON a check.
"""

import argparse
import json
import os
import resource
import sqlite3
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

COUNT = 1000
LOWERED = 20
ANOTHER_USER = 65534
JOB_COLUMNS = """name, program, devices, boot, state_dir, started_ms - i * 1000, seen_ms, reason, queued_ms, device_ms,
    peak_bytes, limit_bytes, refusals, mps_server_bytes"""
Process = subprocess.Popen[bytes]


@contextmanager
def started(gpuslice: str, count: int, *flags: str) -> Iterator[list[Process]]:
    """Each prints a line when it starts or has to wait, and runs until its input ends."""
    processes = []
    try:
        for _ in range(count):
            command = [gpuslice, "run", "--device", "0", *flags, "--", "sh", "-c", "echo; exec cat"]
            pipe = subprocess.PIPE
            processes.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT))
            next_line(processes[-1])
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def next_line(process: Process) -> None:
    if process.stdout is None or not process.stdout.readline():
        raise SystemExit("a command ended early")


def cpu_seconds(processes: list[Process]) -> float:
    return sum(int(Path(f"/proc/{each.pid}/schedstat").read_text().split()[0]) for each in processes) / 1e9


def waiters(gpuslice: str) -> dict[str, float]:
    with (
        started(gpuslice, 1, "--memory", "100%") as first,
        started(gpuslice, COUNT, "--memory", "60%", "--wait") as queue,
    ):
        time.sleep(2)
        before = cpu_seconds(queue)
        time.sleep(20)
        percent = (cpu_seconds(queue) - before) * 100 / 20
        # A lowered limit raises no event, as an end does. Its time includes that of `set`.
        lowered: list[float] = []
        ended: list[float] = []
        for number, (running, waiting) in enumerate(zip(first + queue, queue, strict=False)):
            time.sleep(0.3 + 0.007 * number if number < 2 * LOWERED else 0)
            began = time.monotonic()
            if number < LOWERED:
                subprocess.run([gpuslice, "set", f"sh-{number + 1}", "--memory", "1M"], check=True)
            else:
                running.kill()
            next_line(waiting)
            (lowered if number < LOWERED else ended).append(1000 * (time.monotonic() - began))
    return {
        "cpu_percent": percent,
        "after_end_median_ms": statistics.median(ended),
        "after_end_longest_ms": max(ended),
        "after_set_median_ms": statistics.median(lowered),
        "after_set_longest_ms": max(lowered),
    }


def run_ms(gpuslice: str, repeats: int = 30, user: int | None = None, launcher: Sequence[str] = ()) -> float:
    command = [*launcher, gpuslice, "run", "--device", "0", "--memory", "1M", "--", "true"]
    times = []
    for _ in range(repeats):
        began = time.monotonic()
        subprocess.run(command, check=True, user=user)
        times.append(1000 * (time.monotonic() - began))
    return statistics.median(times)


def recording(gpuslice: str) -> dict[str, float]:
    """A `run` that may not fork has no watcher, and so no history. Root may always fork."""
    user = ANOTHER_USER if os.geteuid() == 0 else None
    history = Path(os.environ["GPUSLICE_HISTORY"])
    history.chmod(0o1777)
    run_ms(gpuslice, 1, user, ["env", "GPUSLICE_HISTORY=/dev/null"])  # finding the devices needs a fork
    without = run_ms(gpuslice, 100, user, ["prlimit", "--nproc=0"])
    unrecorded = not any(history.iterdir())
    recorded = run_ms(gpuslice, 100, user, ["prlimit", "--nproc=10000"])
    if not unrecorded or not any(history.iterdir()):
        raise SystemExit("the limit on processes did not decide whether a history was kept")
    return {"with_ms": recorded, "without_ms": without}


def slices(gpuslice: str) -> dict[str, float]:
    figures = {"none_ms": run_ms(gpuslice)}
    with started(gpuslice, COUNT, "--memory", "1M"):
        subprocess.run([gpuslice, "history"], check=True, stdout=subprocess.DEVNULL)
        figures["live_ms"] = run_ms(gpuslice)
    subprocess.run([gpuslice, "history"], check=True, stdout=subprocess.DEVNULL)  # waits for their watchers
    if os.geteuid() == 0:
        figures["ended_of_another_user_ms"] = run_ms(gpuslice, user=ANOTHER_USER)
    return figures | {"ended_ms": run_ms(gpuslice, repeats=5)}


def unlimited(gpuslice: str) -> dict[str, float]:
    """A reservation counts what slices with no limit use, so it reads their ledgers too."""
    with started(gpuslice, COUNT):
        subprocess.run([gpuslice, "history"], check=True, stdout=subprocess.DEVNULL)
        return {"live_ms": run_ms(gpuslice)}


def history(gpuslice: str) -> dict[str, float]:
    """Queries over 100,000 jobs, which are copies of a real one."""
    run_ms(gpuslice, 1)
    subprocess.run([gpuslice, "history"], check=True, stdout=subprocess.DEVNULL)
    for table, columns in (("jobs", JOB_COLUMNS), ("commands", "command")):
        [path] = Path(os.environ["GPUSLICE_HISTORY"]).glob(f"*/{table}.db")
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            numbers = "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n LIMIT 100000)"
            database.execute(
                f"{numbers} INSERT INTO {table} SELECT i, {columns} FROM n, (SELECT * FROM {table} LIMIT 1)"
            )
    figures = {}
    for form in ("table", "json", "csv"):
        began = time.monotonic()
        subprocess.run(
            [gpuslice, "history", *([] if form == "table" else [f"--{form}"])], check=True, stdout=subprocess.DEVNULL
        )
        figures[f"{form}_ms"] = 1000 * (time.monotonic() - began)
    return figures


CHECKS = {check.__name__: check for check in (recording, history, slices, unlimited, waiters)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpuslice", default="build/bin/gpuslice")
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"of {', '.join(CHECKS)}; by default, all")
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"no such check: {', '.join(sorted(unknown))}")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for check in options.checks or CHECKS:
        with (
            tempfile.TemporaryDirectory(dir="/dev/shm", ignore_cleanup_errors=True) as state,
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as kept,
        ):
            os.chmod(state, 0o1777)
            os.environ |= {"GPUSLICE_STATE_DIR": state, "GPUSLICE_HISTORY": kept}
            figures = {name: round(value, 2) for name, value in CHECKS[check](options.gpuslice).items()}
        print(json.dumps({"check": check, **figures}), flush=True)


if __name__ == "__main__":
    main()
