"""Fits that keep incomplete rows, where gaps follow the outcome or the predictors.

About half of the rows lack a predictor, and one predictor is missing in only about two rows.
"""

import functools
from collections.abc import Callable

import numpy as np
import polars as pl

import unioda

ALPHA = 0.05
FORMULA = "y ~ a + b + c + group"
OPTIONS = {"incomplete": "keep", "threads": 1}
CAUSES = ("the outcome", "the predictors")


def sample(cause: str, seed: int, slope: float, rows: int = 300) -> pl.DataFrame:
    """An outcome of four levels. With a `slope` of 0, it is unrelated to the predictors' values."""
    random = np.random.default_rng([seed, rows])
    a, b, c = random.normal(size=(3, rows))
    group = random.integers(0, 3, rows)
    latent = slope * (a + b / 2 + (group - 1) / 2) + random.logistic(size=rows)
    y = np.digitize(latent, [-1.5, 0, 1.5])
    drivers = [y - 1.5] * 3 if cause == "the outcome" else [1.5 * a, a, b]
    gaps = [random.logistic(size=rows) < driver - 1.4 for driver in drivers]
    return pl.DataFrame(
        {
            "y": y,
            "a": np.where(gaps[0], np.nan, a),
            "b": np.where(gaps[1], np.nan, b),
            "c": np.where(random.random(rows) < 0.007, np.nan, c),
            "group": np.where(gaps[2], "", np.array(["p", "q", "r"])[group]),
        }
    )


def permutation(estimator: str, cause: str, seed: int) -> dict[str, bool]:
    """Gaps that follow the outcome predict it, so there the test should reject without a slope."""

    def rejects(slope: float) -> bool:
        data = sample(cause, seed, slope, 200)
        options = OPTIONS | {"permutations": 19, "validate": None, "seed": seed}
        return (
            unioda.fit(FORMULA, data, estimator=estimator, **options).significance.p_value <= ALPHA
        )

    if cause == "the outcome":
        return {"finds the gaps alone": rejects(0.0)}
    return {"rejects noise": rejects(0.0), "power": rejects(0.7)}


@functools.cache
def population(cause: str) -> pl.DataFrame:
    return sample(cause, 10**6, 1.0, 20_000)


def intervals(estimator: str, cause: str, seed: int) -> dict[str, bool | float]:
    """Against what the fitted model achieves on many new rows, with gaps of the same kind."""
    data = sample(cause, seed, 1.0)
    model = unioda.fit(FORMULA, data, estimator=estimator, permutations=0, seed=seed, **OPTIONS)
    new = population(cause)
    truth = unioda.evaluate(new["y"], model.predict(new))
    assert not truth.dropped
    held_out = model.validation
    ess = held_out.ess_interval
    kappa = held_out.intervals.row(by_predicate=pl.col("measure") == "kappa", named=True)
    return {
        "ESS covers": ess.lower <= truth.ess <= ess.upper,
        "kappa covers": kappa["lower"] <= truth.kappa <= kappa["upper"],
        "ESS bias": held_out.ess - truth.ess,
        "incomplete share": model.provenance.incomplete / model.n,
    }


TRIALS: dict[str, Callable] = {
    f"{estimator} {trial.__name__}, gaps follow {cause}": functools.partial(trial, estimator, cause)
    for estimator in ("ols", "ordinal", "flexible")
    for trial in (permutation, intervals)
    for cause in CAUSES
}
