"""`--concurrent`, beside the bare driver and MPS started by hand. No client is killed: that can hang a card."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from statistics import median
from unittest.mock import patch

from cost_checks import limits_held
from rig import Rig
from workers import Json, Worker, together, warm_up

SMALL = ("resnet18-graph", "serve")
COUNTS = (4, 8, 16)
PAIR = ("gpt2-eager", "resnet50-train")
STARTS = 9


@contextmanager
def _plain_mps() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(CUDA_MPS_PIPE_DIRECTORY=directory, CUDA_MPS_LOG_DIRECTORY=directory)
        subprocess.run(["nvidia-cuda-mps-control", "-d"], check=True)
        try:
            yield
        finally:
            subprocess.run(["nvidia-cuda-mps-control"], input=b"quit\n", check=True)
            del os.environ["CUDA_MPS_PIPE_DIRECTORY"], os.environ["CUDA_MPS_LOG_DIRECTORY"]


def _totals(rig: Rig, gpuslice: str | None, alone: dict[str, float]) -> Json:
    """The summed rate of some servers, as a percent of one's alone. The first call fills `alone`."""
    with ExitStack() as stack:
        workers = [stack.enter_context(rig.torch_worker(gpuslice, concurrent=None)) for _ in range(max(COUNTS))]
        rows = {}
        for job in SMALL:
            jobs = [(worker, job) for worker in workers]
            warm_up(jobs)
            if job not in alone:
                alone[job] = together(jobs[:1], rig.seconds / 2, 0.1)[0].rate()
            for count in COUNTS:
                runs = together(jobs[:count], rig.seconds / 2, 0.2)
                rows[f"{count} {job}"] = round(100 * sum(run.rate() for run in runs) / alone[job], 1)
    return rows


def concurrent(rig: Rig) -> Json:
    alone: dict[str, float] = {}
    rows = {"bare": _totals(rig, None, alone)}
    with _plain_mps():
        rows["mps"] = _totals(rig, None, alone)
    return rows | {"gpuslice": _totals(rig, rig.gpuslice, alone)}


def _beside_half(rig: Rig, gpuslice: str | None, training_alone: Callable[[], float]) -> Json:
    with ExitStack() as stack:
        workers = [stack.enter_context(rig.torch_worker(gpuslice, concurrent=None))]
        with patch.dict(os.environ, {} if gpuslice else {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "50"}):
            workers.append(stack.enter_context(rig.torch_worker(gpuslice, concurrent=None, sm_share="50%")))
        jobs = list(zip(workers, PAIR, strict=True))
        warm_up(jobs)
        rounds = []
        for _ in range(rig.rounds):  # in the server's own process, since an eager one's speed differs between them
            [alone], (server, training) = together(jobs[:1], rig.seconds / 2, 0.1), together(jobs, rig.seconds / 2, 0.2)
            p99 = server.latency_ms(0.99) / alone.latency_ms(0.99)
            rounds.append((server.mean_ms() / alone.mean_ms(), p99, 100 * training.rate() / training_alone()))
    return {key: round(median(row[i] for row in rounds), 2) for i, key in enumerate(("mean", "p99", "keeps"))}


def sm_share(rig: Rig) -> Json:
    """A server beside training that has half of the multiprocessors."""
    with rig.torch_worker(None) as bare:

        @cache
        def training_alone() -> float:
            warm_up([(bare, PAIR[1])])
            return together([(bare, PAIR[1])], rig.seconds / 2, 0.1)[0].rate()

        rows = {"gpuslice": _beside_half(rig, rig.gpuslice, training_alone)}
    with _plain_mps():
        return rows | {"mps": _beside_half(rig, None, training_alone)}


def concurrent_cost(rig: Rig) -> Json:
    """What `--concurrent` adds to a start, with no server and with one; and whether limits hold under it."""
    plain = median(rig.start_ms("idle", rig.gpuslice) for _ in range(STARTS))
    first = rig.start_ms("idle", rig.gpuslice, concurrent=None)
    with Worker(["cat"], rig.gpuslice, concurrent=None):
        later = median(rig.start_ms("idle", rig.gpuslice, concurrent=None) for _ in range(STARTS))
        held = limits_held(rig, concurrent=None)
    return {"first_adds_ms": round(first - plain, 1), "later_adds_ms": round(later - plain, 1)} | held
