"""Caps on Vulkan jobs, and what a submission costs. It needs wgpu, and the tests' Vulkan client."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from rig import Rig
from workers import Json, Worker, together, warm_up

HERE = Path(__file__).parent
PROCESSES = 6
ROUNDS = 5


def _worker(gpuslice: str | None, **settings: object) -> Worker:
    client = os.environ.get("TEST_VULKAN_CLIENT", "build/tests/vk-client.so")
    variables = [f"PYTHONPATH={HERE.parent}/tests/clients:{os.pathsep.join(sys.path)}", f"TEST_VULKAN_CLIENT={client}"]
    return Worker(["env", *variables, sys.executable, HERE / "vulkan_jobs.py"], gpuslice, **settings)


def _capped(rig: Rig, job: str) -> Json:
    with _worker(None) as bare, _worker(rig.gpuslice, compute="25%") as capped:
        warm_up([(bare, job), (capped, job)])
        alone, run = together([(bare, job)], rig.seconds / 2, 0.2)[0], together([(capped, job)], rig.seconds)[0]
    return {"step_ms": round(alone.mean_ms(), 2), "percent": round(100 * run.rate() / alone.rate(), 1)}


def vulkan(rig: Rig) -> Json:
    rows = {job: _capped(rig, job) for job in ("compute", "render", "mixed")}
    with ExitStack() as stack:
        workers = [stack.enter_context(_worker(side, alone=True)) for side in (None, rig.gpuslice) * PROCESSES]
        warm_up([(worker, "submit") for worker in workers])
        for worker in workers:
            worker.pin()
        for job, calls in (("submit", 100), ("round-trip", 1)):
            times = [
                [together([(worker, job)], 0.04, 0.01)[0].latency_ms(0.5) for worker in workers] for _ in range(ROUNDS)
            ]
            each = [1e3 * median(own) / calls for own in zip(*times, strict=True)]
            bare = median(each[::2])
            noise = median(each[::4]) / median(each[2::4])
            rows[job] = {
                "bare_us": round(bare, 2),
                "ratio": round(median(each[1::2]) / bare, 3),
                "noise": round(noise, 3),
            }
    return rows
