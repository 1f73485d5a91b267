"""How often intervals cover what the fitted rule achieves in the population, and how wide they are.

Coverage of the figures of single levels is the mean over the levels. "sens error" is the mean
distance of a level's held-out sensitivity from the true one, beside that of its training figure.
"""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl
from sklearn.tree import DecisionTreeRegressor

import unioda
from populations import POPULATIONS, Population
from surveys import SURVEYS, Survey
from unioda.classify.objectives import OBJECTIVES

MEASURES = ("ess", "accuracy", "mae", "kappa", "sensitivity", "predictive_value")
EFFECTS = (0.0, 0.3, 0.7)
NOISE = [f"n{number}" for number in range(10)]
Source = Survey | Population


def _truth(result: unioda.Analysis, actual: Any, predicted: Any) -> unioda.Performance:
    levels = len(result.rule.levels)
    cells = actual.to_numpy() * levels + np.asarray(predicted, np.int64)
    confusion = np.bincount(cells, minlength=levels**2).reshape(levels, levels)
    return replace(result.training, confusion=1.0 * confusion, cases=None)


def _judge(result: unioda.Analysis, population: Any) -> dict[str, Any]:
    """Compares a result's held-out figures with what its rule does in the population."""
    held_out, figures = result.validation, {}
    if isinstance(result, unioda.Model):
        scores = result.scores(population)
        truth = _truth(result, population["y"], result.rule.classify(scores))
        rounded = _truth(result, population["y"], result.standard.rule.classify(scores))
        goal = OBJECTIVES[result.gain.measure]
        gain = goal.sign * (truth.measure(goal) - rounded.measure(goal))
        figures["gain"] = 100.0 * (result.gain.lower <= gain <= result.gain.upper)
    else:
        truth = _truth(result, population["y"], result.predict(population))
    true = np.hstack([np.array(getattr(truth, name), np.float64) for name in MEASURES])
    lower, upper = held_out.limits.T
    covers = np.where(
        np.isnan(true + lower), np.nan, (lower - 1e-9 <= true) & (true <= upper + 1e-9)
    )
    parts = [*covers[:4, None], *np.split(covers[4:], 2)]
    coverage = {
        name[:4]: None if np.isnan(part).all() else 100 * np.nanmean(part)
        for name, part in zip(MEASURES, parts, strict=True)
    }

    def distance(side: unioda.Performance) -> float:
        return np.nanmean(abs(np.array(side.sensitivity, np.float64) - truth.sensitivity))

    return (
        coverage
        | figures
        | (_diagnostic(result, population) if len(truth.levels) == 2 else {})
        | {
            "ESS width": upper[0] - lower[0],
            "ESS bias": held_out.ess and held_out.ess - truth.ess,
            "sens error": distance(held_out),
            "in training": distance(result.training),
        }
    )


def _diagnostic(result: unioda.Analysis, population: Any) -> dict[str, float | None]:
    """Coverage of the figures that suit two levels: both likelihood ratios, the AUC and F1."""
    truth = result.evaluate(population)
    cuts = result.roc().cuts.with_columns(truth=truth.roc().cuts["estimate"])
    covers = cuts.select(100.0 * pl.col("truth").is_between("lower", "upper")).to_series()
    f1 = result.validation.f1_interval
    return {
        "LR": covers.filter(cuts["measure"].str.starts_with("lr")).mean(),
        "AUC": covers[-1],
        "F1": f1 and 100.0 * (f1.lower <= truth.f1 <= f1.upper),
    }


def _with_extras(data: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Adds `group`, which is `x` in seven categories, and the columns of `NOISE`."""
    noise = np.random.default_rng([seed, len(data), 1]).normal(size=(len(NOISE), len(data)))
    group = (2 * data["x"]).round().clip(-3, 3).cast(pl.Int8)
    return data.with_columns(group=group, **dict(zip(NOISE, noise, strict=True)))


@cache
def _population(source: Source, effect: float) -> pl.DataFrame:
    """The whole of a real population, which may be sorted. Of a simulated one, enough rows that the
    error of the truth is small beside that of a sample."""
    whole = source.population(effect)
    rows = len(whole) if isinstance(source, Population) else max(30_000, 20 * source.rows)
    return _with_extras(whole[:rows], 0)


def folds(source: Source, effect: float, seed: int, call: str = "fit", **options: Any) -> Any:
    options = source.options | {"permutations": 0, "threads": 1, "seed": seed} | options
    sample = _with_extras(source.draw(seed, effect), seed)
    if call == "oda":
        attribute = "group" if options.get("categorical") else "x"
        result = unioda.oda(attribute, "y", data=sample, **options)
    elif call == "tree":
        result = unioda.tree(sample, "y", ["x", "z"], **options)
    else:
        result = unioda.fit(options.pop("formula", "y ~ x + z"), sample, **options)
    return _judge(result, _population(source, effect))


def hold_out(survey: Survey, seed: int) -> dict[str, Any]:
    return folds(survey, 0.5, seed, validate=survey.draw(10**6 + seed, 0.5))


def bootstrap(survey: Survey, effect: float, seed: int) -> dict[str, Any]:
    model = unioda.fit(
        "y ~ x + z", survey.draw(seed, effect), permutations=0, validate=None, **survey.options
    )
    spread, population = model.bootstrap(100, seed=seed, threads=1), survey.population(effect)
    truth = _truth(model, population["y"], model.rule.classify(model.scores(population)))
    lower, upper = spread.sensitivity.select("lower", "upper").to_numpy().T
    return {
        "ess": spread.ess and 100.0 * (spread.ess.lower <= truth.ess <= spread.ess.upper),
        "sens": 100 * np.mean((lower <= truth.sensitivity) & (truth.sensitivity <= upper)),
        "ESS width": spread.ess and spread.ess.upper - spread.ess.lower,
    }


SOME = (
    "plain",
    "two levels",
    "rare levels",
    "weights by outcome",
    "weights by both",
    "12 unequal clusters",
    "50 unequal clusters",
)
LEARNERS: dict[str, dict[str, Any]] = {
    "oda": {"call": "oda"},
    "kappa": {"objective": "kappa"},
    "mae": {"objective": "mae"},
    "accuracy": {"objective": "accuracy"},
    "leave-one-out": {"validate": "loo"},
    "ordinal": {"estimator": "ordinal", "validate": 10},
    "flexible": {"estimator": "flexible", "validate": 10},
    "huber": {"estimator": "huber", "validate": 10},
    "grown tree": {"call": "tree", "permutations": 99, "validate": 10},
    "exact tree": {"call": "tree", "search": "exact", "depth": 2, "validate": 10},
    "scikit-learn": {"estimator": DecisionTreeRegressor(min_samples_leaf=10), "validate": 5},
}
FEW_STARTS = {"starts": 10, "exact": False}
ROBUST = {
    **{name: {} for name in ("bisquare", "lad", "winsorized", "theil_sen", "deepest")},
    **dict.fromkeys(["lts", "lta", "lms", "adjusted_m"], FEW_STARTS),
    "mm": {"starts": 10},
}
SMALL = Survey(50, (0.4, 0.6))
FIVE = Survey(300, (0.1, 0.2, 0.4, 0.2, 0.1))
THREE = Survey(150, (0.2, 0.3, 0.5))
WIDE = {"formula": " + ".join(["y ~ x + z", *NOISE])}
VARIANTS: dict[str, tuple[Survey, dict[str, Any]]] = {
    "50 rows": (SMALL, {}),
    "50 rows, oda": (SMALL, {"call": "oda"}),
    "five levels, oda": (FIVE, {"call": "oda"}),
    "categories": (THREE, {"call": "oda", "categorical": True}),
    "12 predictors": (THREE, WIDE),
    "stepwise of 12": (THREE, WIDE | {"select": "stepwise"}),
    "F1": (Survey(200, (0.8, 0.2)), {"objective": "f1"}),
    "5 folds": (FIVE, {"validate": 5}),
    "leave-one-out, oda": (THREE, {"call": "oda", "validate": "loo"}),
    "clusters, oda": (SURVEYS["50 clusters, predictor between"], {"call": "oda"}),
    "weights, oda": (SURVEYS["weights by predictor"], {"call": "oda"}),
}

TRIALS = {
    **{
        f"folds: {name}, r = {effect}": partial(folds, survey, effect)
        for name, survey in SURVEYS.items()
        for effect in EFFECTS
    },
    **{
        f"real: {name}, {call}": partial(folds, population, 0.0, call=call)
        for name, population in POPULATIONS.items()
        for call in ("fit", "oda")
    },
    **{
        f"learner: {name}, {data}, r = {effect}": partial(folds, SURVEYS[data], effect, **options)
        for name, options in LEARNERS.items()
        for data in SOME[:2]
        for effect in (0.0, 0.5)
    },
    **{
        f"robust: {name}": partial(
            folds,
            Survey(120, tails="heavy"),
            0.5,
            estimator=name,
            estimator_options=options,
            validate=5,
        )
        for name, options in ROBUST.items()
    },
    **{
        f"variant: {name}, r = {effect}": partial(folds, survey, effect, **options)
        for name, (survey, options) in VARIANTS.items()
        for effect in (0.0, 0.4)
    },
    **{f"hold-out: {name}": partial(hold_out, SURVEYS[name]) for name in SOME},
    **{
        f"bootstrap: {name}, r = {effect}": partial(bootstrap, SURVEYS[name], effect)
        for name in SOME
        for effect in EFFECTS[1:]
    },
}
