"""Measures how often tests reject, intervals cover and verdicts are claimed, on simulated data.

`python benches/calibration.py [runs] [file [words]]` runs every file in `trials/`, or one, and of
its `TRIALS` those whose name has the words. A trial takes a seed and returns named figures, such
as whether noise was rejected. Their means are printed, and a figure that is None is left out.
Seeds count from 0, or `runs` is a range of them, such as `5000:5300`.
"""

import importlib
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

Trial = Callable[[int], Mapping[str, bool | float | None]]


def summary(trial: Trial, seeds: range) -> str:
    figures = defaultdict(list)
    for seed in seeds:
        for name, value in trial(seed).items():
            figures[name] += [] if value is None else [value]
    parts = []
    for name, values in figures.items():
        mean = np.mean(values) if values else math.nan
        is_rate = all(isinstance(value, bool | np.bool_) for value in values)
        parts.append(f"{name} {mean:.1%}" if is_rate else f"{name} {mean:.2f}")
    return "  ".join(parts)


def main(runs: str = "1000", file: str = "*", words: str = "") -> None:
    seeds = range(*map(int, runs.split(":")))
    margin = 1.96 * (0.0475 / len(seeds)) ** 0.5
    print(f"{len(seeds)} runs: a rate of 5% or 95% is good to ±{margin:.1%}")
    for path in sorted(Path(__file__).with_name("trials").glob(f"{file}.py")):
        for name, trial in importlib.import_module(f"trials.{path.stem}").TRIALS.items():
            if words in name:
                print(f"{path.stem}: {name:<52}{summary(trial, seeds)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
