"""How often intervals cover what the fitted rule achieves in the population, and how wide they are.

Coverage of the figures of single levels is the mean over the levels. "sens error" is the mean
distance of a level's held-out sensitivity from the true one, beside that of its training figure.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeRegressor

import unioda
from populations import POPULATIONS, Population
from surveys import SURVEYS, Survey
from unioda.classify.objectives import OBJECTIVES

MEASURES = ("ess", "accuracy", "mae", "kappa", "sensitivity", "predictive_value")
EFFECTS = (0.0, 0.3, 0.7)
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
        | {
            "ESS width": upper[0] - lower[0],
            "ESS bias": held_out.ess and held_out.ess - truth.ess,
            "sens error": distance(held_out),
            "in training": distance(result.training),
        }
    )


def folds(source: Source, effect: float, seed: int, call: str = "fit", **options: Any) -> Any:
    options = source.options | {"permutations": 0, "threads": 1, "seed": seed} | options
    sample = source.draw(seed, effect)
    if call == "oda":
        result = unioda.oda("x", "y", data=sample, **options)
    elif call == "tree":
        result = unioda.tree(sample, "y", ["x", "z"], **options)
    else:
        result = unioda.fit("y ~ x + z", sample, **options)
    return _judge(result, source.population(effect)[:30_000])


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
    **{f"hold-out: {name}": partial(hold_out, SURVEYS[name]) for name in SOME},
    **{
        f"bootstrap: {name}, r = {effect}": partial(bootstrap, SURVEYS[name], effect)
        for name in SOME
        for effect in EFFECTS[1:]
    },
}
