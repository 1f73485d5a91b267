"""The main calls over sizes and options that nothing was tuned to, to show any slow path.

The baseline has no options, so each ratio is against its plain job at the same rows and levels.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType

import numpy as np
import polars as pl

import unioda
from harness import baseline, best_time, peak_memory, row

SHAPES = [(50, 2), (1000, 2), (1000, 7), (1000, 24), (10_000, 7), (10_000, 200), (200_000, 7)]
LARGE = [(1_000_000, 24), (10_000_000, 7), (10_000_000, 200)]
VARIANTS: dict[str, dict[str, object]] = {
    "plain": {},
    "noise": {"score": "noise"},
    "heavy ties": {"score": "tied"},
    "weights": {"weights": "w"},
    "counts": {"counts": "count"},
    "rare levels": {"outcome": "rare"},
    "min_size": {"min_size": 2},
    "kappa": {"objective": "kappa"},
    "mae": {"objective": "mae"},
    "any order": {"direction": "any"},
    "categorical": {"score": "group"},
}


@cache
def table(rows: int, levels: int) -> pl.DataFrame:
    random = np.random.default_rng(rows + levels)
    x = random.standard_t(5, rows)
    place = np.argsort(np.argsort(x + random.normal(0, 1.5, rows)))
    columns = {
        "x": x,
        "z": random.exponential(size=rows),
        "noise": random.normal(size=rows),
        "tied": (x * levels).round(),
        "group": (x * levels).round().clip(-levels, levels).astype(np.int16),
        "w": random.lognormal(size=rows),
        "count": 1 + (random.uniform(size=rows) < 0.2),
        "y": place * levels // rows,
        "rare": np.minimum(place // 3, levels - 1),  # Three cases in each level but the last.
    }
    return pl.DataFrame(columns)


def call(job: str, data: pl.DataFrame, options: dict[str, object]) -> Callable[[], object] | None:
    options = {"direction": "ascending"} | options
    score, outcome = options.pop("score", "x"), options.pop("outcome", "y")
    if options["direction"] == "any" and (job == "fit" or data["y"].max() > 7):
        return None
    if job == "cutpoints":
        return (
            None
            if score == "group"
            else partial(unioda.cutpoints, score, outcome, data=data, **options)
        )
    if job == "oda":
        options |= {"categorical": True, "direction": "any"} if score == "group" else {}
        return partial(unioda.oda, score, outcome, data=data, **options)
    del options["direction"]
    right = {"x": "x + z + noise", "noise": "noise + z", "tied": "tied", "group": "C(group) + z"}[
        score
    ]
    return partial(unioda.fit, f"{outcome} ~ {right}", data, **options)


def one_shape(peer: ModuleType, rows: int, levels: int, jobs: list[str]) -> None:
    data = table(rows, levels)
    x, y = data.select("x", "z", "noise").to_numpy(), data["y"].to_numpy(writable=True)
    draws = max(208, min(25_000, 20_000_000 // rows))
    peers = {
        "cutpoints": partial(peer.optimal_ess, x[:, 0], y),
        "oda": partial(peer.fixed_score_null, x[:, 0], y, draws),
        "fit": partial(peer.refit_null, x, y, draws),
    }
    for job in jobs:
        theirs = best_time(peers[job], 1)
        for name, options in VARIANTS.items():
            if ours := call(job, data, options):
                ours = partial(
                    ours,
                    **{}
                    if job == "cutpoints"
                    else {"permutations": draws, "validate": None, "threads": 1},
                )
                with peak_memory() as memory:
                    time = best_time(ours, 1)
                row(
                    f"{job}, {rows:,} rows, {levels} levels, {name}",
                    time,
                    "baseline",
                    theirs,
                    f"+{memory():.0f} MB",
                )


def defaults(rows: int, levels: int) -> None:
    for job in "oda", "fit":
        with peak_memory() as memory:
            time = best_time(call(job, table(rows, levels), {}), 1)
        row(f"default {job}, {rows:,} rows, {levels} levels", time, note=f"+{memory():.0f} MB")


def main(jobs: list[str]) -> None:
    peer = baseline()
    for shape in SHAPES + LARGE:
        chosen = [
            job for job in jobs if job == "cutpoints" or (job != "defaults" and shape in SHAPES)
        ]
        if peer and chosen:
            one_shape(peer, *shape, chosen)
        if "defaults" in jobs:
            defaults(*shape)
        table.cache_clear()


if __name__ == "__main__":
    main(sys.argv[1:] or ["cutpoints", "oda", "fit", "defaults"])
