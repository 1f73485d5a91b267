"""The default `fit`, with its test and validation, for each estimator and each selection.

A default run plans about ten seconds on two cores, so this shows any cost that it misjudges.
Give row counts to run other sizes.
"""

import sys
import time
from typing import Any

import numpy as np
import polars as pl

import unioda
from harness import row
from unioda.regression.robust.spec import ESTIMATORS


def table(rows: int, predictors: int) -> pl.DataFrame:
    """Seven levels that depend on the first three predictors."""
    random = np.random.default_rng(rows)
    x = random.normal(size=(predictors, rows))
    latent = 0.35 * x[:3].sum(axis=0) + 0.8 * random.normal(size=rows)
    y = np.argsort(np.argsort(latent)) * 7 // rows
    return pl.DataFrame({"y": y} | {f"x{j}": column for j, column in enumerate(x)})


def time_fit(label: str, data: pl.DataFrame, **options: Any) -> None:
    job, start = f"default fit, {data.height:,} x {data.width - 1}, {label}", time.perf_counter()
    test = unioda.fit("y ~ .", data, **options).significance
    assert test is not None
    note = f"{test.permutations:,} permutations of {test.tested:,} rows"
    row(job, time.perf_counter() - start, note=note)


def main(sizes: list[int]) -> None:
    for rows in sizes:
        few, many = table(rows, 5), table(rows, 20)
        for estimator in "ols", *ESTIMATORS, "ordinal", "flexible":
            time_fit(estimator, few, estimator=estimator)
        for select in "stepwise", "best_subsets":
            time_fit(select, many, select=select)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [800, 30_000])
