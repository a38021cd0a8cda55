"""Whether memory limits hold, and what a slice costs."""

import random
import resource
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import pynvml
from rig import Rig
from workers import Json, Worker, begin, collect, warm_up

PATHS = (
    *("malloc", "driver", "small", "pitch", "array", "mipmap", "async", "async-per-thread", "pool"),
    *("vmm", "vmm-released", "graph", "stack", "heap", "contexts"),
)
LIMIT_MIB = 2048
FULL = (2, 701)  # out of memory; a launch that is out of resources
ALL_OR_NOTHING = ("heap", "stack", "contexts")  # these grow in steps too large to end near the limit
PROCESSES = 10
ROUNDS = 11
STARTS = 16


def driver_mib() -> float:
    """What NVML says that all processes on the GPU hold. This process is in no slice."""
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    return float(sum(process.usedGpuMemory or 0 for process in processes)) / 2**20


def memory(rig: Rig) -> Json:
    return limits_held(rig)


def limits_held(rig: Rig, **settings: object) -> Json:
    """Ask for three times the limit through each path.

    A path holds if the driver's count stays within the limit, the refusal is the one that a full GPU
    gives, the process works afterwards, and it was not refused while a quarter of the limit was free.
    """
    pynvml.nvmlInit()
    others = driver_mib()
    missed: Json = {}
    worst = 0.0
    for path in PATHS:
        with Worker(
            [rig.probe, "take", path, 3 * LIMIT_MIB], rig.gpuslice, memory=f"{LIMIT_MIB}MiB", **settings
        ) as worker:
            row = worker.answer() | {"driver_mib": driver_mib() - others}
            worst = max(worst, abs(worker.ps()["memory_used_bytes"] / 2**20 - row["driver_mib"]))
        least = 1 if path in ALL_OR_NOTHING else LIMIT_MIB * 3 // 4
        sound = worker.process.returncode == 0 and row["usable"] and row["total_mib"] == LIMIT_MIB
        if not (sound and row["refusal"] in FULL and least <= row["driver_mib"] <= LIMIT_MIB):
            missed[path] = row
    return {"held": len(PATHS) - len(missed), "of": len(PATHS), "ps_off_by_mib": round(worst, 2), "missed": missed}


def calls(rig: Rig) -> Json:
    """Cost of each call over the bare driver's: in a slice that is alone, and in one whose neighbours have just run.

    The noise is one half of the bare processes over the other.
    """
    alone, in_company, bare = _call_costs(rig, [(rig.gpuslice, True), (rig.gpuslice, False), (None, False)])
    return {
        key: _over_bare(own, alone=alone[key], in_company=in_company[key])
        | {"processes": {"bare": own, "alone": alone[key], "in_company": in_company[key]}}
        for key, own in bare.items()
    }


def start(rig: Rig) -> Json:
    """From the command's start to its first context, one process at a time; and what `run` adds with no GPU."""

    def times(mode: str) -> tuple[list[float], ...]:
        rounds = [[rig.start_ms(mode, side) for side in (None, rig.gpuslice)] for _ in range(STARTS)]
        return tuple(map(list, zip(*rounds, strict=True)))

    (bare, sliced), (idle_bare, idle_sliced) = times("calls"), times("idle")
    return {
        "first_context_ms": _over_bare(bare, alone=sliced),
        "run_adds_ms": round(median(idle_sliced) - median(idle_bare), 1),
        "run_adds_mib": round(_resident_mib(rig.gpuslice) - _resident_mib(None), 1),
    }


def _over_bare(bare: list[float], **sides: list[float]) -> Json:
    ratios = {name: round(median(own) / median(bare), 3) for name, own in sides.items()}
    return {"bare": round(median(bare), 2), **ratios, "noise": round(median(bare[::2]) / median(bare[1::2]), 3)}


def _call_costs(rig: Rig, sides: list[tuple[str | None, bool]]) -> list[dict[str, list[float]]]:
    """For each side and call, each process's median.

    Processes differ by more than we cost, so each side has several, which take short rounds in turn on one core.
    The order is shuffled, so that no side always inherits what another has left in the driver.
    """
    found: dict[Worker, list[Json]] = {}
    with ExitStack() as stack:
        for gpuslice, alone in sides * PROCESSES:
            worker = stack.enter_context(Worker([rig.probe, "calls"], gpuslice, memory="2GiB", alone=alone))
            found[worker] = []
            worker.answer()
            warm_up([(worker, "calls")])
            worker.pin()
        for seed in range(ROUNDS):
            for worker in random.Random(seed).sample([*found], len(found)):
                worker.ask("calls", 0)
                found[worker].append(worker.answer())
    processes = [*found.values()]
    return [
        {key: [median(row[key] for row in rows) for rows in processes[first :: len(sides)]] for key in processes[0][0]}
        for first in range(len(sides))
    ]


def _resident_mib(gpuslice: str | None) -> float:
    launcher = [gpuslice, "run", "--"] if gpuslice else []
    pages = subprocess.check_output([*launcher, "cat", "/proc/self/statm"]).split()[1]
    return int(pages) * resource.getpagesize() / 2**20


def _cpu_s(pid: int) -> float:
    """The time on a CPU of the thread that gpuslice adds to a process."""
    tasks = [task for task in Path(f"/proc/{pid}/task").iterdir() if (task / "comm").read_text() == "gpuslice\n"]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def cpu(rig: Rig) -> Json:
    """Percent of a core that pacing adds to a process that sleeps while it waits for the GPU.

    It is the process's CPU time, less what the same amount of work costs on the bare driver.
    """
    bare = rig.share([("short", {})], None, 1, sleepy=True)[0]
    cases: dict[str, list[tuple[str, dict[str, object]]]] = {
        "unheld": [("short", {})],
        "capped": [("short", {"compute": "60%"})],
        "turns": [("short", {"weight": 300}), ("short", {})],
        "outranked": [("short", {"priority": "low"}), ("serve", {"priority": "high"})],
    }
    rows = {}
    for name, jobs in cases.items():
        run = rig.share(jobs, rig.gpuslice, 1.5, sleepy=True)[0]
        rows[name] = round(run.cpu_percent() - bare.cpu_percent() * run.rate() / bare.rate(), 1)
    with Worker([rig.probe, "work"], rig.gpuslice, compute="60%") as worker:
        warm_up([(worker, "short")])
        time.sleep(0.3)
        before = _cpu_s(worker.process.pid)
        time.sleep(1)
        rows["idle"] = round(100 * (_cpu_s(worker.process.pid) - before), 3)
    return rows


def estimate(rig: Rig) -> Json:
    """The compute figure in `ps` for a slice that nothing holds, beside the job's own count and NVML's utilisation."""
    pynvml.nvmlInit()
    rows = {}
    with ExitStack() as stack:
        worker = stack.enter_context(Worker([rig.probe, "work"], rig.gpuslice))
        for job, kernels in (("short", 800), ("gappy", 160)):
            warm_up([(worker, job)])
            window = begin([(worker, job)], 2.4, 0)
            time.sleep(2.3)
            shown = worker.ps()["compute_used_percent"]
            nvml = pynvml.nvmlDeviceGetUtilizationRates(pynvml.nvmlDeviceGetHandleByIndex(0)).gpu
            counted = 100 * collect(worker, window).rate() * kernels / (rig.alone("short") * 800)
            rows[job] = {"ps": shown, "counted": round(counted, 1), "nvml": nvml}
    return rows
