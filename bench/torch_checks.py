"""Caps and weights with real PyTorch jobs. Figures are percent of a job's rate alone."""

from contextlib import ExitStack

from rig import Rig
from workers import Json, Worker, together, warm_up


def pytorch(rig: Rig) -> Json:
    """The workers are slow to start, so the checks share them and change their slices with `gpuslice set`."""
    with ExitStack() as stack:
        sides = {
            side: [stack.enter_context(rig.torch_worker(gpuslice)) for _ in range(4)]
            for side, gpuslice in (("gpuslice", rig.gpuslice), ("bare", None))
        }
        jobs = ("train", "train", "serve", "serve")
        warm_up([pair for workers in sides.values() for pair in zip(workers, jobs, strict=True)])
        warm_up([(worker, "serve") for workers in sides.values() for worker in workers])
        return {"training": _training(rig, sides), "servers": _servers(rig, sides)}


def _training(rig: Rig, sides: dict[str, list[Worker]]) -> Json:
    alone = together([(sides["bare"][0], "train")], 2)[0].rate()
    first = sides["gpuslice"][0]
    rows: Json = {
        "steps_per_s": round(alone, 2),
        "uncapped": round(100 * together([(first, "train")], 2)[0].rate() / alone, 1),
    }
    first.set(compute="30%")
    rows["capped at 30"] = round(100 * together([(first, "train")], 1.5 * rig.seconds)[0].rate() / alone, 1)
    first.set(compute="100%", weight=75)
    sides["gpuslice"][1].set(weight=25)
    for side in rig.sides():
        runs = together([(worker, "train") for worker in sides[side][:2]], rig.seconds)
        rows[f"{side} 75:25"] = [round(100 * run.rate() / alone, 1) for run in runs]
    return rows


def _servers(rig: Rig, sides: dict[str, list[Worker]]) -> Json:
    alone = together([(sides["bare"][0], "serve")], 1)[0].rate()
    for worker, weight in zip(sides["gpuslice"], (100, 200, 300, 400), strict=True):
        worker.set(weight=weight)
    return {
        side: round(100 * sum(run.rate() for run in together([(w, "serve") for w in workers], rig.seconds)) / alone, 1)
        for side, workers in sides.items()
    }
