"""`evaluate` against `predict`, and `balance` and logistic regression against other programs.

Times are processor times over all threads, so that a ratio does not depend on the number of cores.
"""

import importlib.util
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import unioda
from harness import least_time, row
from large import BARE

PREDICTORS = [f"x{place}" for place in range(10)]
FORMULA = f"y ~ {' + '.join(PREDICTORS)}"


def cohort(rows: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    x = random.standard_normal((len(PREDICTORS), rows))
    columns = {
        "y": (0.4 * x.sum(axis=0) + random.logistic(size=rows) > 1).astype(np.int64),
        "site": random.integers(100, size=rows),
        "weight": random.lognormal(0, 0.5, rows),
        "cluster": random.integers(rows // 20, size=rows),
    }
    return pl.DataFrame(dict(zip(PREDICTORS, x, strict=True)) | columns)


def evaluate(data: pl.DataFrame, repeats: int) -> None:
    training = cohort(5000)
    for estimator in "logistic", "ols":
        model = unioda.fit(FORMULA, training, estimator=estimator, **BARE)
        predict = least_time(partial(model.predict, data), 3)
        cases: dict[str, Any] = {"in 100 groups": {"by": "site"}}
        if estimator == "logistic":
            cases["as a whole"] = {}
            cases["in 100 groups, with weights"] = {"by": "site", "weights": "weight"}
            cases["as a whole, with clusters"] = {"clusters": "cluster"}
        for name, options in cases.items():
            seconds = least_time(partial(_table, model, data, options), repeats)
            note = f"{seconds / predict:.1f} times predict ({predict:.3g} s)"
            row(f"evaluate {estimator}, {len(data):,} rows {name}", seconds, note=note)


def _table(model: unioda.Model, data: pl.DataFrame, options: dict[str, Any]) -> object:
    return model.evaluate(data, **options).table()


def balance(data: pl.DataFrame, repeats: int) -> None:
    job = partial(unioda.balance, data, "y", PREDICTORS, weights="weight")
    row(f"balance, {len(data):,} x 10, with weights", least_time(job, repeats))


def logistic(data: pl.DataFrame, repeats: int) -> None:
    job = partial(unioda.fit, FORMULA, data, estimator="logistic", **BARE)
    ours = least_time(lambda: job().regression.coefficients, repeats)
    theirs = None
    if importlib.util.find_spec("statsmodels"):
        import statsmodels.api as sm

        y = data["y"].to_numpy()
        x = sm.add_constant(data[PREDICTORS].to_numpy())
        theirs = least_time(lambda: sm.Logit(y, x).fit(disp=False).bse, repeats)
    row(f"logistic fit with its cut, {len(data):,} x 10", ours, "statsmodels", theirs)


def main() -> None:
    for rows, repeats in (1000, 5), (1_000_000, 2):
        data = cohort(rows)
        balance(data, repeats)
        logistic(data, repeats)
    evaluate(cohort(1000), 3)
    evaluate(cohort(10_000_000), 2)


if __name__ == "__main__":
    main()
