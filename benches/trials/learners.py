"""The ordinal logit, the flexible score and a scikit-learn estimator, on hard data."""

import functools
from collections.abc import Callable

import numpy as np
import polars as pl
from sklearn.tree import DecisionTreeRegressor

import unioda

ALPHA = 0.05
FORMULA = "y ~ a + b + c + rare"
QUICK = {"permutations": 0, "validate": None, "threads": 1}
TWELVE = np.geomspace(1, 30, 12)
"""The relative sizes of twelve clusters."""
SETTINGS = {
    "plain": {},
    "rare levels": {},
    "heavy tails": {},
    "weights from predictors": {"weights": "by_x"},
    "weights from the outcome": {"weights": "by_y"},
    "20 unequal clusters": {"clusters": "site"},
    "12 unequal clusters": {"clusters": "site"},
}


def sample(
    setting: str, seed: int, slope: float, *, rows: int = 300, drift: float = 0.0
) -> pl.DataFrame:
    """A proportional-odds outcome, unless `drift` makes its spread depend on `a`."""
    random = np.random.default_rng([seed, rows])
    site = random.choice(20, rows, p=np.arange(5, 25) / 290)
    if setting == "12 unequal clusters":
        site = random.choice(12, rows, p=TWELVE / TWELVE.sum())
    a, b, c = (
        random.standard_t(3, (3, rows)) if "tails" in setting else random.normal(size=(3, rows))
    )
    error = random.logistic(size=rows)
    if "clusters" in setting:
        a = (a + random.normal(size=20)[site]) / 2**0.5
        if setting == "12 unequal clusters":
            c = random.normal(size=20)[site]
        # A row shares its cluster's error or has its own, so each error is still logistic.
        error = np.where(random.random(rows) < 0.5, random.logistic(size=20)[site], error)
    cuts = [-4, -1, 1, 3.8] if setting == "rare levels" else [-2, -0.5, 0.5, 2]
    y = np.digitize(slope * (a + b / 2) + error * np.exp(drift * np.tanh(a)), cuts)
    columns = {"y": y, "a": a, "b": b, "c": c, "rare": random.random(rows) < 0.03, "site": site}
    data = pl.DataFrame(columns).with_columns(by_x=np.exp(a.clip(-3, 3) / 2), by_y=1 + y % 4 / 1.5)
    data[0, "rare"] = True
    if setting == "weights from the outcome":
        # Rows are kept in inverse proportion to their weight, so the weights undo the selection.
        return data.filter(
            (random.random(rows) * data["by_y"].to_numpy() < 1) | (np.arange(rows) < 1)
        )
    return data


def coefficients(setting: str, seed: int, covariance: str = "auto") -> dict[str, bool | None]:
    def fitted(**options: float) -> unioda.Regression:
        data = sample(setting, seed, 0.8, **options)
        return unioda.fit(
            FORMULA, data, estimator="ordinal", covariance=covariance, **QUICK, **SETTINGS[setting]
        ).regression

    fit = fitted()
    a, b, c, rare = fit.coefficients.to_dicts()
    return {
        "covers": a["lower"] < 0.8 < a["upper"],
        "rejects noise": (c["p_value"] or 1) <= ALPHA,
        "rejects a rare category": (rare["p_value"] or 1) <= ALPHA,
        "power": b["p_value"] <= ALPHA,
        "check rejects": fit.proportional_odds_p <= ALPHA,
        "its power": fitted(drift=0.4).proportional_odds_p <= ALPHA,
    }


def permutation(estimator: object, setting: str, seed: int) -> dict[str, bool]:
    def rejects(slope: float) -> bool:
        options = QUICK | SETTINGS[setting] | {"permutations": 19, "seed": seed}
        data = sample(setting, seed, slope, rows=200)
        return (
            unioda.fit(FORMULA, data, estimator=estimator, **options).significance.p_value <= ALPHA
        )

    return {"rejects noise": rejects(0.0), "power": rejects(0.7)}


@functools.cache
def population(setting: str) -> pl.DataFrame:
    return pl.concat(sample(setting, 10**6 + part, 1.0, rows=100) for part in range(200))


def intervals(estimator: object, setting: str, seed: int) -> dict[str, bool | float]:
    """Against what the fitted models achieve on many new rows."""
    options = QUICK | SETTINGS[setting] | {"validate": 5, "seed": seed}
    data = sample(setting, seed, 1.0)
    new = population(setting)
    model, line = (unioda.fit(FORMULA, data, estimator=e, **options) for e in (estimator, "ols"))
    weights = options.get("weights")
    own, other = (
        unioda.evaluate(new["y"], one.predict(new), weights=weights and new[weights]).ess
        for one in (model, line)
    )
    interval = model.validation.ess_interval
    lead = unioda.compare(line, model, threads=1)
    return {
        "ESS covers": interval.lower <= own <= interval.upper,
        "comparison covers": lead.lower <= own - other <= lead.upper,
    }


def chances(estimator: object, seed: int) -> dict[str, float]:
    """On new rows, the points by which a level occurs more often than its chance says."""
    model = unioda.fit(FORMULA, sample("plain", seed, 1.0), estimator=estimator, **QUICK)
    new = sample("plain", 10**6 + seed, 1.0, rows=3000)
    given = model.predict_proba(new).to_numpy()
    errors = (new["y"].to_numpy()[:, None] == np.arange(5)) - given
    ranges = {"to 10%": given <= 0.1, "10% to 35%": (given > 0.1) & (given <= 0.35)}
    ranges["above"] = given > 0.35
    return {f"excess {name}": 100 * errors[at].mean() for name, at in ranges.items() if at.any()}


ESTIMATORS = {
    "ordinal": "ordinal",
    "flexible": "flexible",
    "scikit-learn": DecisionTreeRegressor(max_depth=4, min_samples_leaf=5),
}
TRIALS: dict[str, Callable] = {
    **{f"ordinal coefficients, {one}": functools.partial(coefficients, one) for one in SETTINGS},
    "ordinal coefficients, as svyolr in 12 clusters": functools.partial(
        coefficients, "12 unequal clusters", covariance="survey"
    ),
    **{
        f"{name} {trial.__name__}, {setting}": functools.partial(trial, estimator, setting)
        for trial in (permutation, intervals)
        for name, estimator in ESTIMATORS.items()
        for setting in SETTINGS
        if name != "scikit-learn" or setting in ("plain", "20 unequal clusters")
    },
    **{
        f"{name} chances": functools.partial(chances, estimator)
        for name, estimator in ({"ols": "ols"} | ESTIMATORS).items()
    },
}
