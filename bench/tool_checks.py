"""What watching a slice costs."""

import statistics
import tempfile
from pathlib import Path

from rig import Rig
from workers import Json, together, warm_up


def trace_cost(rig: Rig) -> Json:
    """A traced training job's rate, as a percent of an untraced one's, in interleaved rounds."""
    with (
        tempfile.TemporaryDirectory() as directory,
        rig.torch_worker(rig.gpuslice) as plain,
        rig.torch_worker(rig.gpuslice, trace=Path(directory, "trace.json")) as traced,
    ):
        warm_up([(plain, "train"), (traced, "train")])
        rounds = [[together([(worker, "train")], 2)[0].rate() for worker in (plain, traced)] for _ in range(3)]
    return {"percent": round(statistics.median(100 * ours / theirs for theirs, ours in rounds), 1)}
