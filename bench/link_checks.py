"""`gpuslice bench` beside a plain loop of pinned copies. Figures are in GB/s."""

import json
import statistics
import subprocess
import sys
import time

from rig import Rig
from workers import Json

MIB = 256
ROUNDS = 5
SAMPLES = 11


def bandwidth(rig: Rig) -> Json:
    """Medians of a few processes a side, because the link's rate depends on where their host memory lies."""
    rounds = [_once(rig) for _ in range(3)]
    return {
        side: {key: statistics.median(each[side][key] for each in rounds) for key in row}
        for side, row in rounds[0].items()
    }


def _once(rig: Rig) -> Json:
    flags = f"bench -s 0,1 -d 0,1 -b 0,1 -r 1,1 -m {MIB} --json".split()
    results = json.loads(subprocess.check_output([rig.gpuslice, *flags]))["results"]
    ours = {(each["operation"], each["from"], each["to"]): round(each["median_gb_per_s"], 1) for each in results}
    [balanced] = (round(each["balanced_gb_per_s"], 1) for each in results if each["operation"] == "both_ways")
    return {
        "bench": {
            "to_device": ours["copy", 0, 1],
            "to_host": ours["copy", 1, 0],
            "both": ours["both_ways", 0, 1],
            "balanced": balanced,
        },
        "loop": json.loads(subprocess.check_output([sys.executable, __file__])),
        "on_device": {"copy": ours["copy", 1, 1], "read": ours["read", 1, 1]},
    }


def _plain_loop() -> Json:
    import torch

    def pair() -> tuple[torch.Tensor, torch.Tensor]:
        host = torch.ones(MIB * 2**20, dtype=torch.uint8).pin_memory()
        return host.cuda(), host

    def rate(*copies: tuple[torch.Tensor, torch.Tensor]) -> float:
        streams = [torch.cuda.Stream() for _ in copies]
        spans = []
        for _ in range(SAMPLES):
            torch.cuda.synchronize()
            began = time.perf_counter()
            for stream, (to, source) in [*zip(streams, copies, strict=True)] * ROUNDS:
                with torch.cuda.stream(stream):
                    to.copy_(source, non_blocking=True)
            torch.cuda.synchronize()
            spans.append(time.perf_counter() - began)
        return round(len(copies) * ROUNDS * MIB * 2**20 / statistics.median(spans) / 1e9, 1)

    inward, outward = pair(), pair()[::-1]
    return {"to_device": rate(inward), "to_host": rate(outward), "both": rate(inward, outward)}


if __name__ == "__main__":
    print(json.dumps(_plain_loop()))
