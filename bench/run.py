#!/usr/bin/env python3
"""Measure gpuslice from outside, on an otherwise idle NVIDIA GPU. Prints one line of JSON a check."""

import argparse
import json
import os
import time
from collections.abc import Callable

import cost_checks as cost
import sharing_checks as sharing
import swap_checks as swap
from concurrent_checks import concurrent, concurrent_cost, sm_share
from link_checks import bandwidth
from pair_checks import headline, pairs
from rig import Rig
from tool_checks import trace_cost
from torch_checks import pytorch
from vulkan_checks import vulkan
from workers import Json

CHECKS: dict[str, Callable[[Rig], Json]] = {
    check.__name__: check
    for check in (
        *(cost.memory, cost.calls, cost.start, cost.estimate, cost.cpu, sharing.cap, sharing.weights),
        *(sharing.lengths, sharing.crowd, sharing.packing, sharing.latency, sharing.takeover, sharing.timeline),
        *(pytorch, pairs, headline, concurrent, sm_share, concurrent_cost, vulkan),
        *(swap.oversubscribed, swap.wake, swap.swap_cost, bandwidth, trace_cost),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpuslice", default="build/bin/gpuslice")
    parser.add_argument("--probe", default="build/probe")
    parser.add_argument("--seconds", type=float, default=4, help="length of a measuring window")
    parser.add_argument("--rounds", type=int, default=3, help="how often `pairs` is repeated")
    parser.add_argument("--quick", action="store_true", help="leave out bare runs that no target depends on")
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
    args = parser.parse_args()
    for name in set(args.checks) - set(CHECKS):
        parser.error(f"no check is called {name}")

    os.environ["GPUSLICE_QUIET"] = "1"  # checks meet their limits on purpose
    rig = Rig(args.gpuslice, args.probe, args.seconds, compare=not args.quick, rounds=args.rounds)
    if set(args.checks or CHECKS) & {"estimate", "cpu", *vars(sharing)}:
        rig.alone("short")  # now, while nothing else runs
    failed = False
    for name in args.checks or CHECKS:
        began = time.monotonic()
        try:
            result = CHECKS[name](rig)
        except ChildProcessError as error:
            result, failed = {"error": str(error)}, True
        print(json.dumps({"check": name, **result, "took_s": round(time.monotonic() - began)}), flush=True)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
