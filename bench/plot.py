#!/usr/bin/env python3
"""Draw the checks `timeline` and `headline` from run.py's output: plot.py RESULTS DIRECTORY"""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from workers import Json


def shares(axes: Any, timeline: Json) -> None:
    for label, percents in timeline["shares"].items():
        edges = [i * timeline["interval_s"] for i in range(len(percents) + 1)]
        axes.stairs(percents, edges, baseline=None, label=label, linewidth=2)
    for label, second in timeline["events"].items():
        axes.axvline(second, color="grey", linewidth=0.6)
        axes.text(second + 0.06, 94, label, fontsize=9)
    axes.set(xlabel="seconds", ylabel="% of the job's rate alone", xlim=(0, edges[-1]), ylim=(-2, 100))
    axes.legend(loc="upper left", frameon=False)


def server(axes: Any, headline: Json) -> None:
    for key, label, colour in (
        ("bare", "beside training, on the bare driver", "tab:red"),
        ("gpuslice", "beside training, with gpuslice", "tab:blue"),
        ("alone", "alone", "grey"),
    ):
        row = headline[key]
        axes.plot(range(1, 100), row["ms"], color=colour, linewidth=2)
        keeps = f"; training keeps {row['keeps']}%" if "keeps" in row else ""
        at = (50, row["ms"][49])
        where = {"xytext": (0, 12 if keeps else -16), "textcoords": "offset points", "ha": "center"}
        axes.annotate(f"{label}: p99 {row['ms'][-1]:.1f} ms{keeps}", at, color=colour, **where)
    top = 1.2 * headline["bare"]["ms"][-1]
    axes.set(xlabel="percentile", ylabel="a server's time for a token, ms", xlim=(1, 99), ylim=(0, top))


def main() -> None:
    results, directory = sys.argv[1:]
    for line in map(json.loads, Path(results).read_text().splitlines()):
        if draw := {"timeline": shares, "headline": server}.get(line["check"]):
            figure, axes = plt.subplots(figsize=(9, 3.4), layout="constrained")
            draw(axes, line)
            figure.savefig(Path(directory, f"{draw.__name__}.png"), dpi=100)


if __name__ == "__main__":
    main()
