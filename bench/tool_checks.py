"""What watching a slice costs."""

import tempfile
from pathlib import Path

from rig import Rig
from workers import Json, in_turn


def trace_cost(rig: Rig) -> Json:
    """A training job's rate in a traced slice and in an untraced one, as percents of the bare driver's."""
    with (
        tempfile.TemporaryDirectory() as directory,
        rig.torch_worker(rig.gpuslice, alone=True, trace=Path(directory, "trace.json")) as traced,
        rig.torch_worker(rig.gpuslice, alone=True) as plain,
        rig.torch_worker(None) as bare,
    ):
        on, off, whole = in_turn([traced, plain, bare], "train", 0.5, 5)
    return {"on": round(100 * on / whole, 1), "off": round(100 * off / whole, 1)}
