"""PyTorch servers beside PyTorch training. Times are over the same job's alone on the bare driver."""

from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from rig import Rig
from workers import Json, Run, Worker, accounted, together, warm_up

Settings = dict[str, object]
Pair = tuple[str, str]
GRAPHS: list[Pair] = [
    ("llm-graph", "resnet50-train"),
    ("resnet50-serve", "transformer-train"),
    ("llm-graph", "transformer-train"),
]
MAIN = [("gpt2-eager", "resnet50-train"), *GRAPHS]
MORE: list[Pair] = [("resnet18-pausing", "resnet50-train"), ("llm-prefill", "resnet50-train")]
RESTLESS: list[Pair] = [("resnet18-graph", "resnet50-train")]
HOST_BOUND = ("gpt2-eager", "resnet18-pausing")
#: How many steps a job must queue at once for the host's part in them to vanish.
QUEUED = {server: 50 for server, _ in GRAPHS + RESTLESS} | {training: 6 for _, training in GRAPHS}
HIGH: Settings = {"priority": "high"}
LOW: Settings = {"priority": "low"}
DEFAULTS: Settings = {"priority": "normal", "weight": 100, "compute": "100%", "min_compute": "0%"}
#: The server's settings, training's, and the pairs.
CASES: dict[str, tuple[Settings, Settings, list[Pair]]] = {
    "priority": (HIGH, LOW, MAIN + MORE + RESTLESS),
    "minimum": (HIGH, LOW | {"min_compute": "40%"}, RESTLESS),
    "equal": ({}, {}, MAIN),
    "weight 300": ({"weight": 300}, {}, GRAPHS),
    "server capped at 30": (HIGH | {"compute": "30%"}, LOW, RESTLESS),
    "training capped at 25": (HIGH, LOW | {"compute": "25%"}, MAIN[:1]),
}


def pairs(rig: Rig) -> Json:
    """An eager server's speed differs from process to process, so each round has new ones. Figures are medians."""
    rounds: dict[str, list[Json]] = defaultdict(list)
    for _ in range(rig.rounds):
        for name, row in _round(rig).items():
            rounds[name].append(row)
    return {name: {key: round(median(row[key] for row in rows), 3) for key in rows[0]} for name, rows in rounds.items()}


def headline(rig: Rig) -> Json:
    """Percentiles 1 to 99 of a decoder's time for a token, for plot.py."""
    pair = GRAPHS[0]

    def spread(run: Run) -> list[float]:
        return [round(run.latency_ms(percent / 100), 3) for percent in range(1, 100)]

    with ExitStack() as stack:
        bare = [(stack.enter_context(rig.torch_worker(None)), job) for job in pair]
        sliced = [
            (stack.enter_context(rig.torch_worker(rig.gpuslice, **own)), job)
            for own, job in zip((HIGH, LOW), pair, strict=True)
        ]
        warm_up(bare + sliced)
        server, training = (together([each], rig.seconds, 0.1)[0] for each in bare)
        rows: Json = {"alone": {"ms": spread(server)}}
        for name, jobs in (("bare", bare), ("gpuslice", sliced)):
            runs = together(jobs, 2 * rig.seconds)
            rows[name] = {"ms": spread(runs[0]), "keeps": round(100 * runs[1].rate() / training.rate())}
    return rows


def _round(rig: Rig) -> dict[str, Json]:
    every_pair = list(dict.fromkeys(pair for *_, some in CASES.values() for pair in some))
    with ExitStack() as stack:
        bare, sliced = ([stack.enter_context(rig.torch_worker(side)) for _ in "st"] for side in (None, rig.gpuslice))
        for pair in every_pair:
            warm_up([*zip(bare, pair, strict=True), *zip(sliced, pair, strict=True)])
        workers = {job: worker for pair in every_pair for worker, job in zip(bare, pair, strict=True)}
        alone = {job: together([(worker, job)], rig.seconds / 2, 0.1)[0] for job, worker in workers.items()}
        device_ms = {job: run.mean_ms() for job, run in alone.items() if job not in HOST_BOUND}
        for job, steps in QUEUED.items():
            workers[job].ask(f"{job}:{steps}", 0, least=3)
            device_ms[job] = 1e3 * median(end - began for began, end in workers[job].answer()["steps"]) / steps

        def measure(side: list[Worker], pair: Pair) -> Json:
            return _row(pair, alone, device_ms, *accounted(list(zip(side, pair, strict=True)), rig.seconds))

        rows = {f"alone: {job}": {"ms": run.mean_ms()} for job, run in alone.items()}
        rows |= {f"on the device: {job}": {"ms": ms} for job, ms in device_ms.items()}
        rows |= {f"bare: {' + '.join(pair)}": measure(bare, pair) for pair in every_pair if rig.compare}
        for case, (*settings, some) in CASES.items():
            for worker, own in zip(sliced, settings, strict=True):
                worker.set(**DEFAULTS | own)
            rows |= {f"{case}: {' + '.join(pair)}": measure(sliced, pair) for pair in some}
            if case == "priority":
                rows["priority: an eager server, in turn"] = _eager_means(bare, sliced, MAIN[0], rig.seconds / 5)
    return rows


def _eager_means(bare: list[Worker], sliced: list[Worker], pair: Pair, seconds: float) -> Json:
    """The server's mean, over its mean alone on the bare driver a moment before: a host's speed drifts."""
    ratios: dict[str, list[float]] = defaultdict(list)
    for _ in range(5):
        alone = together([(bare[0], pair[0])], seconds, 0.05)[0].mean_ms()
        for name, workers, settle in (("mean", sliced, 0.3), ("mean_alone", sliced[:1], 0.1), ("mean_bare", bare, 0.1)):
            ratios[name].append(together(list(zip(workers, pair, strict=False)), seconds, settle)[0].mean_ms() / alone)
    return {name: median(each) for name, each in ratios.items()}


def _row(pair: Pair, alone: dict[str, Run], device_ms: dict[str, float], server: Run, training: Run) -> Json:
    """A job's own count is its steps times a step's time on the device alone. An eager server has no such count."""
    row = {
        "mean": server.mean_ms() / alone[pair[0]].mean_ms(),
        "p99": server.latency_ms(0.99) / alone[pair[0]].latency_ms(0.99),
        "keeps": 100 * training.rate() / alone[pair[1]].rate(),
    }
    for side, job, run in zip(("server", "training"), pair, (server, training), strict=True):
        if run.charged is not None and job in device_ms:
            row[f"{side}_counted"] = run.rate() * device_ms[job] / 10
            row[f"{side}_charged"] = run.charged
    return row
