"""`cutpoints` against a sort, `fit` against statsmodels, and `fit` on Parquet files.

Give a number to scale the rows by it, such as 0.1 for a quick run. The full run needs about 8 GB
of memory and 2 GB of temporary disk. Memory is measured on Linux only.
"""

import importlib.util
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import unioda
from harness import baseline, best_time, least_time, megabytes, peak_memory, row
from unioda.arrays import Floats, Ints

EDGES = np.array([-1.5, -0.9, -0.3, 0.3, 0.9, 1.5])
BARE: dict[str, Any] = {"permutations": 0, "validate": None}


def levels_for(scores: Floats, random: np.random.Generator) -> Ints:
    """Seven levels of a latent variable that correlates 0.6 with standard normal scores."""
    return np.searchsorted(EDGES, 0.6 * scores + 0.8 * random.normal(size=len(scores))) + 1


def scored(rows: int) -> tuple[Floats, Ints]:
    random = np.random.default_rng(0)
    scores = random.normal(size=rows)
    return scores, levels_for(scores, random)


def table(rows: int, predictors: int, seed: int = 0) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    x = random.normal(size=(predictors, rows))
    y = levels_for(x.sum(axis=0) / np.sqrt(predictors), random)
    return pl.DataFrame({"y": y} | {f"x{j}": column for j, column in enumerate(x)})


def in_new_process(job: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def extra_memory(rows: int) -> float:
    """As a share of the input."""
    scores, outcome = scored(rows)
    unioda.cutpoints(scores[:50_000], outcome[:50_000])
    with peak_memory() as memory:
        unioda.cutpoints(scores, outcome)
    return memory() * 1e6 / (scores.nbytes + outcome.nbytes)


def against_sort(name: str, scores: Any, outcome: Ints, **options: Any) -> float:
    ours = best_time(partial(unioda.cutpoints, scores, outcome, **options))
    job = f"cutpoints, {len(scores):,} rows, {name}"
    row(job, ours, "numpy.sort", best_time(partial(np.sort, scores)))
    return ours


def searches(rows: int) -> None:
    scores, outcome = scored(rows)
    usual = against_sort("normal", scores, outcome)
    if peer := baseline():
        theirs = best_time(partial(peer.optimal_ess, scores, outcome - 1), 1)
        row("  the same", usual, "baseline", theirs)
    print(f"  extra memory: {in_new_process(extra_memory, rows):.0%} of the input")
    random, order = np.random.default_rng(1), np.argsort(scores)
    against_sort("one thread", scores, outcome, threads=1)
    against_sort("float32", scores.astype(np.float32), outcome)
    against_sort("skewed", np.exp(3 * scores), outcome)
    against_sort("heavy tails", np.sinh(scores**3), outcome)
    against_sort("50 values", np.round(5 * scores), outcome)
    against_sort("half zeros", np.maximum(scores, 0), outcome)
    against_sort("sorted", scores[order], outcome[order])
    against_sort("pure noise", random.normal(size=rows), outcome)
    against_sort("weights", scores, outcome, weights=random.lognormal(size=rows))
    against_sort("min_size", scores, outcome, min_size=rows // 8)
    against_sort("any order", scores, outcome, direction="any")
    for objective in "accuracy", "mae", "kappa":
        against_sort(objective, scores, outcome, objective=objective)
    ranks = np.argsort(np.argsort(0.6 * scores + 0.8 * random.normal(size=rows)))
    against_sort("any order of 10 levels", scores, ranks * 10 // rows, direction="any")
    against_sort("200 levels", scores, ranks * 200 // rows)
    against_sort("200 levels, 900 values", np.round(scores, 2), ranks * 200 // rows)
    scores, outcome = scored(10 * rows)
    tenfold = best_time(partial(unioda.cutpoints, scores, outcome))
    row(f"cutpoints, {10 * rows:,} rows", tenfold, note=f"{tenfold / usual:.1f} times as long")


def fits(rows: int) -> None:
    data, job = table(rows, 10), f"fit without resampling, {rows:,} x 10"
    ours = best_time(lambda: unioda.fit("y ~ .", data, **BARE))
    if importlib.util.find_spec("statsmodels"):
        import statsmodels.api as sm

        x, y = sm.add_constant(data.drop("y").to_numpy()), data["y"].to_numpy().astype(float)
        row(job, ours, "statsmodels OLS", best_time(lambda: sm.OLS(y, x).fit()))
    else:
        print("skipped: statsmodels is not installed")
        row(job, ours)
    row("  with the default test and validation", best_time(lambda: unioda.fit("y ~ .", data), 1))


def timed_fit(folder: str, collect: bool, options: dict[str, Any]) -> tuple[float, float, Floats]:
    """Seconds, peak megabytes and cuts."""
    start = time.perf_counter()
    model = unioda.fit("y ~ .", pl.read_parquet(folder) if collect else folder, **options)
    return time.perf_counter() - start, megabytes("VmHWM"), np.array(model.rule.cutpoints)


def files(rows: int, parts: int = 10) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for part in range(parts):
            table(rows // parts, 5, part).write_parquet(Path(folder, f"{part}.parquet"))
        seconds, peak, expected = in_new_process(timed_fit, folder, True, BARE)
        row(f"fit on Parquet, {rows:,} x 5, read whole", seconds, note=f"peak {peak:,.0f} MB")
        for name, options in ("streamed", BARE), ("with the default test and validation", {}):
            seconds, peak, cuts = in_new_process(timed_fit, folder, False, options)
            note = f"peak {peak:,.0f} MB, cuts differ by {abs(cuts - expected).max():.0e}"
            row(f"  {name}", seconds, note=note)


def text_in_stream(rows: int) -> None:
    """Processor times of a streamed fit, with and without a text column of four categories."""
    data = table(rows, 5)
    numbers = " + ".join(data.drop("y").columns)
    regions = pl.Series(["north", "south", "east", "west"])
    data = data.with_columns(region=regions.gather(np.random.default_rng(0).integers(4, size=rows)))
    with tempfile.TemporaryDirectory() as folder:
        data.write_parquet(path := Path(folder, "rows.parquet"))
        without, with_text = (
            least_time(partial(unioda.fit, formula, path, **BARE), 2)
            for formula in (f"y ~ {numbers}", f"y ~ {numbers} + region")
        )
    row(f"streamed fit, {rows:,} x 5 and text", with_text, note=f"{with_text / without:.2f} times")


def main(scale: float = 1.0) -> None:
    searches(int(10_000_000 * scale))
    fits(int(1_000_000 * scale))
    files(int(50_000_000 * scale))
    text_in_stream(5_000_000)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
