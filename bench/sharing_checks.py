"""Caps, weights and priorities, with the probe. Figures are percent of a job's rate alone."""

import signal
import time
from contextlib import ExitStack

from rig import Rig
from workers import Json, Worker, begin, collect, warm_up

BATCH_JOBS = ("short", "long", "graph")


def cap(rig: Rig) -> Json:
    """A capped job on an idle GPU. The host-bound job needs a fifth of it, so 40% should not slow it."""
    rows: Json = {}
    with Worker([rig.probe, "work"], rig.gpuslice) as worker:
        warm_up([(worker, "short")])
        for job, percent in [
            *((job, percent) for job in BATCH_JOBS for percent in (25, 60)),
            ("gappy", 40),
            ("short", 30),
        ]:
            alone = rig.alone(job)
            worker.set(compute=f"{percent}%")
            run = collect(worker, begin([(worker, job)], rig.seconds, 0.3))
            rows[f"{job} at {percent}"] = rig.percent(job, run)
        rows["each second at 30"] = [round(100 * rate / alone, 1) for rate in run.timeline(1)]
    return rows


def weights(rig: Rig) -> Json:
    """Three unlike jobs weighted 50:30:20."""
    jobs: list[tuple[str, dict[str, object]]] = [
        (job, {"weight": w}) for job, w in zip(BATCH_JOBS, (50, 30, 20), strict=True)
    ]
    rows = {}
    for side, gpuslice in rig.sides().items():
        runs = rig.share(jobs, gpuslice)
        got = [rig.percent(job, run) for job, run in zip(BATCH_JOBS, runs, strict=True)]
        rows[side] = {"each": got, "total": round(sum(got), 1), "charged": [round(run.charged or 0, 1) for run in runs]}
    return rows


def lengths(rig: Rig) -> Json:
    """Weights of 30:70 between kernels of 25 us and 50 ms, with and without a wait after each."""
    rows = {}
    for pair in (("huge", "short"), ("synced", "huge"), ("synced", "synced")):
        runs = rig.share([(pair[0], {"weight": 30}), (pair[1], {"weight": 70})], rig.gpuslice)
        rows[":".join(pair)] = [rig.percent(job, run) for job, run in zip(pair, runs, strict=True)]
    return rows


def crowd(rig: Rig) -> Json:
    """32 busy slices, weighted 100 and 300 in turn."""
    given = [100, 300] * 16
    jobs: list[tuple[str, dict[str, object]]] = [(BATCH_JOBS[i % 3], {"weight": w}) for i, w in enumerate(given)]
    runs = rig.share(jobs, rig.gpuslice, 1.5 * rig.seconds, settle=1.5)
    got = [100 * run.rate() / rig.alone(job) for (job, _), run in zip(jobs, runs, strict=True)]
    worst = max(abs(share - 100 * weight / sum(given)) for share, weight in zip(got, given, strict=True))
    return {"worst_error": round(worst, 2), "total": round(sum(got), 1)}


def packing(rig: Rig) -> Json:
    """Four host-bound jobs that fit on the GPU together, summed."""
    jobs: list[tuple[str, dict[str, object]]] = [("gappy", {"weight": weight}) for weight in (100, 100, 200, 200)]
    return {
        side: round(sum(rig.percent("gappy", run) for run in rig.share(jobs, gpuslice)), 1)
        for side, gpuslice in (("gpuslice", rig.gpuslice), ("bare", None))
    }


def latency(rig: Rig) -> Json:
    """A high-priority server beside three low-priority jobs that would each fill the GPU."""
    alone = rig.share([("serve", {})], None, settle=0.1)[0].latency_ms(0.99)
    low: dict[str, object] = {"priority": "low"}
    rows: Json = {"alone_p99_ms": round(alone, 3)}
    for side, gpuslice in rig.sides().items():
        for job in BATCH_JOBS:
            jobs: list[tuple[str, dict[str, object]]] = [
                ("serve", {"priority": "high"}),
                *((job, low) for _ in range(3)),
            ]
            server, *batch = rig.share(jobs, gpuslice, rig.seconds * (2.5 if gpuslice else 0.75))
            rows[f"{side} {job}"] = {
                "p50": round(server.latency_ms(0.5) / alone, 2),
                "p99": round(server.latency_ms(0.99) / alone, 2),
                "batch": round(sum(rig.percent(job, run) for run in batch), 1),
                "batch_charged": round(sum(run.charged or 0 for run in batch), 1),
            }
    return rows


def takeover(rig: Rig) -> Json:
    """How soon a held job finishes its 20 ms step once the slice that has nearly every turn stops or dies."""
    rows = {}
    for how in (signal.SIGSTOP, signal.SIGKILL):
        with ExitStack() as stack:
            victim, other = (
                stack.enter_context(Worker([rig.probe, "work"], rig.gpuslice, weight=w)) for w in (10000, 100)
            )
            jobs = [(victim, "short"), (other, "short")]
            warm_up(jobs)
            window = begin(jobs, 1.2, 0)
            time.sleep(0.7)
            victim.process.send_signal(how)
            sent = time.monotonic()
            done = next(to for _, to in collect(other, window).steps if to > sent)
            victim.process.kill()
        rows[f"{how.name} ms"] = round(1e3 * (done - sent), 1)
    return rows


def timeline(rig: Rig) -> Json:
    """Shares over time, while a slice joins, is reweighted and capped, and leaves. bench/plot.py draws it."""
    interval = 0.25
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker([rig.probe, "work"], rig.gpuslice, weight=w)) for w in (50, 30, 20)]
        jobs = list(zip(workers, BATCH_JOBS, strict=True))
        warm_up(jobs)
        alone = [rig.alone(job) for job in BATCH_JOBS]
        window = begin(jobs[:2], 10, 0.3)
        time.sleep(window[0] + 2 - time.monotonic())
        workers[2].ask("graph", window[0] + 8)
        time.sleep(window[0] + 4 - time.monotonic())
        workers[2].set(weight=120)
        time.sleep(window[0] + 6 - time.monotonic())
        workers[2].set(compute="20%")
        runs = [collect(worker, window) for worker in workers]
    return {
        "interval_s": interval,
        "events": {"C joins, weight 20": 2, "C: --weight 120": 4, "C: --compute 20%": 6, "C ends": 8},
        "shares": {
            label: [round(100 * rate / full, 1) for rate in run.timeline(interval)]
            for label, run, full in zip(("A: weight 50", "B: weight 30", "C"), runs, alone, strict=True)
        },
    }
