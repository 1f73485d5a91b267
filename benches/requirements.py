"""What requirements cost: the search beside the plain one, and the test beside the baseline's.

All is on one thread, in processor time. Name `search`, `leave_one_out` or `test` to run a part.
"""

import sys
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import unioda
from harness import baseline, least_time, row

PERMUTATIONS = 25_000
REQUIREMENTS: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        "sensitivity": {"at_least": {"sensitivity": 90}},
        "share": {"at_most": {"share": 10}},
        "predictive value": {"at_least": {"predictive_value": 80}},
    },
    5: {
        "sensitivity": {"at_least": {"sensitivity": {4: 80}}},
        "every share": {"at_least": {"share": 15}},
        "middle predictive value": {"at_least": {"predictive_value": {2: 25}}},
    },
}


def sample(rows: int, levels: int, r: float) -> tuple[np.ndarray, np.ndarray]:
    """A normal score, and equal levels cut from a variable that has correlation `r` with it."""
    score, noise = np.random.default_rng(rows).normal(size=(2, rows))
    return score, (r * score + np.sqrt(1 - r * r) * noise).argsort().argsort() * levels // rows


def search() -> None:
    for levels, variants in REQUIREMENTS.items():
        for rows in 1000, 10_000, 100_000, 1_000_000:
            job = partial(unioda.cutpoints, *sample(rows, levels, 0.6), threads=1)
            plain = least_time(job, 9)
            for name, options in variants.items():
                ours = least_time(partial(job, **options), 9)
                row(
                    f"{rows:,} rows, {levels} levels: {name}",
                    ours,
                    note=f"({ours / plain:.1f} plain)",
                )


def leave_one_out() -> None:
    for levels, variants in REQUIREMENTS.items():
        for rows in 10_000, 100_000:
            options = {"direction": "ascending", "permutations": 0, "validate": "loo", "threads": 1}
            job = partial(unioda.oda, *sample(rows, levels, 0.6), **options)
            plain = least_time(job, 2)
            for name, required in variants.items():
                ours = least_time(partial(job, **required), 1)
                label = f"leave one out, {rows:,} rows, {levels} levels: {name}"
                row(label, ours, note=f"({ours / plain:.1f} plain)")


def test() -> None:
    """With two levels `oda` counts its p-value exactly, and draws only for the chance ESS."""
    if not (peer := baseline()):
        return
    for levels, variants in REQUIREMENTS.items():
        for rows, r in (1000, 0.6), (1000, 0.1), (1000, 0.0), (10_000, 0.6), (10_000, 0.0):
            x, y = sample(rows, levels, r)
            predictors = np.column_stack([x, np.random.default_rng(0).normal(size=(rows, 2))])
            frame = pl.DataFrame(predictors).with_columns(y=y)
            calls = {
                "oda": (partial(unioda.oda, x, y, direction="ascending"), peer.fixed_score_null, x),
                "fit": (partial(unioda.fit, "y ~ .", frame), peer.refit_null, predictors),
            }
            permutations = PERMUTATIONS if rows <= 1000 else PERMUTATIONS // 5
            for call, (ours, theirs, scores) in calls.items():
                count = 1_000_000 // rows
                their_time = least_time(partial(theirs, scores, y, count), 2) * permutations / count
                job = partial(ours, permutations=permutations, validate=None, threads=1)
                label = f"{call}, {rows:,} rows, R = {r}, {levels} levels"
                for name, options in variants.items():
                    try:
                        our_time = least_time(partial(job, **options), 2)
                    except unioda.InputError:
                        print(f"{label}: no rule has the {name}")
                    else:
                        row(f"{label}: {name}", our_time, "baseline", their_time)


if __name__ == "__main__":
    for part in search, leave_one_out, test:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
