"""The headline: permutation tests and the default fit, beside the NumPy and Numba baseline.

The baseline has no options, so each ratio is against its plain test of the same size. Every
permutation is decided, on one thread. Name `paper`, `options`, `large`, `noise` or `weak` to run a
part.
"""

import sys
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import polars as pl

import unioda
from harness import baseline, best_time, row

PERMUTATIONS, LEVELS, PREDICTORS = 25_000, 7, 5
BASELINE_CASES = 20_000_000
"""The baseline is timed on about this many rows times permutations, and scaled up."""


class Sample:
    """Data with the baseline's time on it. `oda` gets the first predictor, and `fit` them all."""

    def __init__(self, peer: ModuleType, call: str, x: np.ndarray, y: np.ndarray) -> None:
        count = min(PERMUTATIONS, BASELINE_CASES // len(y))
        if call == "oda":
            self.ours = partial(unioda.oda, x[:, 0], y, direction="ascending")
            theirs = partial(peer.fixed_score_null, x[:, 0], y, count)
        else:
            self.ours = partial(unioda.fit, "y ~ .", pl.DataFrame(x).with_columns(y=y))
            theirs = partial(peer.refit_null, x, y, count)
        self.name, self.theirs = (
            f"{call}, {len(y):,} rows",
            best_time(theirs) * PERMUTATIONS / count,
        )

    def time(self, label: str, threads: int = 1, **options: Any) -> None:
        test = partial(self.ours, permutations=PERMUTATIONS, validate=None, threads=threads)
        row(
            f"{self.name}: {label}", best_time(partial(test, **options), 5), "baseline", self.theirs
        )


def even(peer: ModuleType, call: str, rows: int, r: float = 0.6) -> Sample:
    shape = [rows // LEVELS] * LEVELS, 1 if call == "oda" else PREDICTORS, r
    return Sample(peer, call, *peer.simulate(*shape, np.random.default_rng(rows)))


def paper(peer: ModuleType) -> None:
    random = np.random.default_rng(0)
    for name, shape in peer.PAPER_SHAPES.items():
        x, y = peer.simulate(*shape, random)
        for call in "oda", "fit":
            sample = Sample(peer, call, x, y)
            sample.time(name)
            sample.time(f"{name}, two threads", 2)
        row(f"{name}: default fit", best_time(sample.ours, 7), "baseline's test", sample.theirs)


def options(peer: ModuleType, r: float = 0.6) -> None:
    for rows in 1001, 3003, 10_003:
        even(peer, "oda", rows, r).time("any order", direction="any")
    random, rows = np.random.default_rng(1), 10_003
    variants: dict[str, dict[str, Any]] = {
        "plain": {},
        "kappa": {"objective": "kappa"},
        "MAE": {"objective": "mae"},
        "min_size": {"min_size": 50},
        "weights": {"weights": random.lognormal(0, 0.5, rows)},
        "strata": {"strata": random.integers(0, 10, rows)},
        "1,429 clusters of 7": {"clusters": random.permutation(rows) // 7},
        "100 unequal clusters": {"clusters": (100 * random.random(rows) ** 2).astype(int)},
    }
    for sample in even(peer, "oda", rows, r), even(peer, "fit", rows, r):
        for label, own in variants.items():
            sample.time(label, **own)


def many_rows(peer: ModuleType, r: float) -> None:
    even(peer, "oda", 300_006, r).time("plain")
    even(peer, "fit", 150_003, r).time("plain")


def large(peer: ModuleType) -> None:
    many_rows(peer, 0.6)
    x, y = peer.simulate([1_428_572] * LEVELS, 1, 0.6, np.random.default_rng(2))
    ours, sort = (
        best_time(partial(unioda.oda, x[:, 0], y, direction="ascending"), 1),
        best_time(partial(np.sort, x[:, 0])),
    )
    row("default oda, ten million rows, all cores", ours, note=f"({ours / sort:.0f} sorts)")


def noise(peer: ModuleType) -> None:
    """The same work where the data do no better than most permutations."""
    print("On pure noise:")
    random = np.random.default_rng(3)
    for name, (counts, predictors, _) in peer.PAPER_SHAPES.items():
        x, y = peer.simulate(counts, predictors, 0, random)
        for call in "oda", "fit":
            Sample(peer, call, x, y).time(name)
    options(peer, 0)
    many_rows(peer, 0)


def weak(peer: ModuleType) -> None:
    """Effects near the edge of significance, and other work of which the bounds settle little."""
    for label, r in ("R = 0.08", 0.08), ("noise", 0):
        even(peer, "oda", 3003, r).time(f"any order, {label}", direction="any")
    sample = even(peer, "oda", 10_003, 0)
    for size in 50, 500:
        sample.time(f"min_size={size}, noise", min_size=size)
    random = np.random.default_rng(4)
    for name, (counts, predictors, r) in peer.PAPER_SHAPES.items():
        strong = Sample(peer, "fit", *peer.simulate(counts, predictors, r, random))
        strong.time(name)
        strong.time(f"{name}, weights", weights=random.lognormal(0, 0.5, sum(counts)))
        faint = Sample(peer, "fit", *peer.simulate(counts, predictors, 0.15, random))
        faint.time(f"{name}, R = 0.15")
    for label, r in ("R = 0.3", 0.3), ("noise", 0):
        x, y = peer.simulate([10_000] * 5, 4, r, random)
        Sample(peer, "fit", (x > 0).astype(float), y).time(f"four flags, {label}")


def main(names: list[str]) -> None:
    if peer := baseline():
        for part in paper, options, large, noise, weak:
            if part.__name__ in names or not names:
                part(peer)


if __name__ == "__main__":
    main(sys.argv[1:])
