"""The flexible score beside boosting, and the ordinal logit beside MASS::polr and statsmodels."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
from statsmodels.miscmodels.ordinal_model import OrderedModel
from threadpoolctl import threadpool_limits

import unioda
from harness import best_time, row, run_r

ALONE = {"permutations": 0, "validate": None, "threads": 1}


def ratings(rows: int, columns: int = 10) -> pl.DataFrame:
    """Five levels, from a line, a bend and an interaction."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns))
    latent = x[:, :5] @ [1, 0.7, -0.5, 0.3, 0.2] + x[:, 0] * x[:, 1] / 2 + np.abs(x[:, 2]) - 0.8
    y = np.digitize(latent + random.logistic(size=rows), [-2.5, -0.8, 0.8, 2.5])
    return pl.DataFrame(x).with_columns(y=y)


def polr(data: pl.DataFrame, repeats: int) -> float | None:
    with tempfile.TemporaryDirectory() as folder:
        data.write_csv(path := Path(folder, "ratings.csv"))
        timed = f"system.time(for (i in 1:{repeats}) polr(y ~ ., d, Hess=TRUE))[[1]] / {repeats}"
        found = run_r(
            "MASS", f"d <- read.csv('{path.as_posix()}'); d$y <- factor(d$y); cat({timed})"
        )
    return found[0] if found else None


def one_fit(rows: int) -> None:
    """Whole calls on one thread, with the exact cuts and any standard errors."""
    data = ratings(rows)
    x, y, repeats = data.drop("y").to_numpy(), data["y"].to_numpy(), 1 if rows > 1000 else 5
    flexible, ordinal = (
        best_time(partial(unioda.fit, "y ~ .", data, estimator=name, **ALONE), 7)
        for name in ("flexible", "ordinal")
    )
    boosting = HistGradientBoostingClassifier(class_weight="balanced", random_state=0)
    theirs = best_time(lambda: boosting.fit(x, y), repeats)
    row(f"flexible, {rows:,} rows", flexible, "HistGradientBoostingClassifier", theirs)
    row(f"ordinal, {rows:,} rows", ordinal, "MASS::polr", polr(data, 2 * repeats - 1))
    model = OrderedModel(y, x, distr="logit")
    theirs = best_time(lambda: model.fit(method="bfgs", disp=False).bse, repeats)
    row(f"ordinal, {rows:,} rows", ordinal, "OrderedModel", theirs)


def default_call(estimator: str, rows: int, columns: int) -> None:
    data, models = ratings(rows, columns), []
    seconds = best_time(lambda: models.append(unioda.fit("y ~ .", data, estimator=estimator)), 1)
    test, validation = models[0].significance, models[0].validation
    note = f"{test.permutations:,} permutations of {test.tested:,}; {validation.description}"
    row(f"default call, {estimator}, {rows:,} by {columns}", seconds, note=note)


if __name__ == "__main__":
    with threadpool_limits(1):
        one_fit(1000)
        one_fit(100_000)
    for shape in (1000, 10), (100_000, 10):
        default_call("flexible", *shape)
