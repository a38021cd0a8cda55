#!/usr/bin/env python3
"""Draw the `timeline` check from run.py's output: plot.py RESULTS PICTURE"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def main() -> None:
    results, picture = sys.argv[1:]
    lines = (json.loads(line) for line in Path(results).read_text().splitlines())
    timeline = next(line for line in lines if line["check"] == "timeline")
    figure, axes = plt.subplots(figsize=(9, 3.4), layout="constrained")
    for label, shares in timeline["shares"].items():
        edges = [i * timeline["interval_s"] for i in range(len(shares) + 1)]
        axes.stairs(shares, edges, baseline=None, label=label, linewidth=2)
    for label, second in timeline["events"].items():
        axes.axvline(second, color="grey", linewidth=0.6)
        axes.text(second + 0.06, 94, label, fontsize=9)
    axes.set(xlabel="seconds", ylabel="% of the job's rate alone", xlim=(0, edges[-1]), ylim=(-2, 100))
    axes.legend(loc="upper left", frameon=False)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main()
