"""Swap, with real PyTorch jobs. A plain allocation fills the card but for what a check leaves free."""

import statistics
import time
from contextlib import ExitStack

import pynvml
from rig import Rig
from workers import Json, Worker, in_turn, kill, together, warm_up

GIB = 2**30


def _free() -> int:
    pynvml.nvmlInit()
    return int(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).free)


def _leave(filler: Worker, free: float) -> None:
    filler.ask(f"fill:{int(_free() - free)}", 0)
    filler.answer()


def oversubscribed(rig: Rig) -> Json:
    """Three training jobs need 1.5 times what is free. Their total rate is a percent of one's rate alone."""
    job = "train:128"
    with ExitStack() as stack:
        filler, single, *bare = (stack.enter_context(rig.torch_worker(None)) for _ in range(5 if rig.compare else 2))
        sliced = [stack.enter_context(rig.torch_worker(rig.gpuslice, memory="10G", swap=None)) for _ in range(3)]
        stack.callback(kill, [filler, single, *sliced])
        warm_up([(filler, "fill:0")])
        before = _free()
        warm_up([(single, job)])
        need, alone = before - _free(), together([(single, job)], 1.5, 0.2)[0].rate()
        _leave(filler, 3 * need / 1.5)
        died = 0
        for worker in bare:
            worker.ask(job, 0)
        for worker in bare:
            try:
                worker.answer()
            except ChildProcessError:
                died += 1
        for worker in bare:
            worker.close()

        started = time.monotonic()
        warm_up([(worker, job) for worker in sliced])
        steps, began = round(2 * rig.seconds * alone), time.monotonic()
        for worker in sliced:
            worker.ask(job, 0, steps)
        ended = max(worker.answer()["steps"][-1][1] for worker in sliced)
        moving = [worker.ps()["moving_seconds"] for worker in sliced]
    return {
        "each_needs_gib": round(need / GIB, 1),
        "bare_died": f"{died} of {len(bare)}",
        "start_up_s": round(began - started, 1),
        "steps_each": steps,
        "percent_of_one_after_another": round(100 * 3 * steps / (ended - began) / alone, 1),
        "moving_s": moving,
    }


def wake(rig: Rig) -> Json:
    """Eight servers need 3 times what is free. A wake's rate is what was away, over the whole request's time."""
    job = "layers:3"
    with ExitStack() as stack:
        filler = stack.enter_context(rig.torch_worker(None))
        servers = [stack.enter_context(rig.torch_worker(rig.gpuslice, memory="5G", swap=None)) for _ in range(8)]
        stack.callback(kill, [filler, *servers])
        warm_up([(filler, "upload"), (servers[0], job)])
        link = GIB * together([(filler, "upload")], 0.3, 0.1)[0].rate()
        need = servers[0].ps()["memory_used_bytes"]
        _leave(filler, 8 * need / 3 - need)
        warm_up([(server, job) for server in servers])

        def rates(pause: float) -> Json:
            found = []
            for server in servers:
                time.sleep(pause)
                away = server.ps()["memory_swapped_bytes"]
                server.ask(job, 0)
                [(began, ended)] = server.answer()["steps"]
                found += [100 * away / (ended - began) / link] if away > GIB else []
            return {"wakes": len(found), "median": round(statistics.median(found), 1), "least": round(min(found), 1)}

        rates(0)  # each has then left the device once, and has its host memory
        rows = {"percent_of_link": rates(1), "percent_of_link_with_no_pause": rates(0)}
    return {"each_needs_gib": round(need / GIB, 1), "link_gb_per_s": round(link / 1e9, 1), **rows}


def swap_cost(rig: Rig) -> Json:
    """Each process's rate when everything fits, as a percent of the bare ones' median.

    A host-bound job's rate differs from process to process, so each side has several. Plain slices tell the cost of
    swap from that of a slice.
    """
    sides: dict[str, tuple[str | None, dict[str, object]]] = {
        "swap": (rig.gpuslice, {"swap": None}),
        "plain": (rig.gpuslice, {}),
        "bare": (None, {}),
    }
    rows = {}
    with ExitStack() as stack:
        workers = [
            stack.enter_context(rig.torch_worker(gpuslice, memory="30G", alone=True, **settings))
            for gpuslice, settings in [*sides.values()] * 5
        ]
        stack.callback(kill, workers)
        for job, count, seconds, rounds in (("serve", 5, 0.04, 21), ("train", 1, 0.4, 3)):
            rates = in_turn(workers[: count * len(sides)], job, seconds, rounds)
            by_side = {side: sorted(rates[first :: len(sides)]) for first, side in enumerate(sides)}
            bare = statistics.median(by_side["bare"])
            rows[job] = {side: [round(100 * rate / bare, 1) for rate in own] for side, own in by_side.items()}
    return rows
