"""How often intervals cover what the fitted rule achieves in the population, and how wide they are.

Coverage of the figures of single levels is the mean over the levels.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import unioda
from surveys import SURVEYS, Survey
from unioda.classify.objectives import OBJECTIVES

MEASURES = ("ess", "accuracy", "mae", "kappa", "sensitivity", "predictive_value")
EFFECTS = (0.0, 0.3, 0.7)


def _truth(
    model: unioda.Model, rule: unioda.Rule, survey: Survey, effect: float
) -> unioda.Performance:
    population, levels = survey.population(effect), len(survey.shares)
    cells = population["y"].to_numpy() * levels + rule.classify(model.scores(population))
    confusion = np.bincount(cells, minlength=levels**2).reshape(levels, levels)
    return replace(model.training, confusion=1.0 * confusion, cases=None)


def _covers(found: unioda.Performance, truth: unioda.Performance) -> dict[str, Any]:
    true = np.hstack([np.array(getattr(truth, name), np.float64) for name in MEASURES])
    frame = found.intervals.with_columns(true=true).fill_nan(None).drop_nulls(["lower", "true"])
    frame = frame.with_columns(
        covers=frame["true"].is_between(frame["lower"] - 1e-9, frame["upper"] + 1e-9)
    )
    shares = dict(frame.group_by("measure").mean().select("measure", "covers").rows())
    return {name[:11]: shares.get(name) and 100 * shares[name] for name in MEASURES}


def _needed(interval: Any, true: float) -> float:
    """The share of its reach that the interval needed, on the side of the truth."""
    limit = interval.lower if true < interval.estimate else interval.upper
    return (
        (true - interval.estimate) / (limit - interval.estimate)
        if limit != interval.estimate
        else np.inf
    )


def folds(survey: Survey, effect: float, seed: int, **options: Any) -> dict[str, Any]:
    options = survey.options | {"permutations": 0, "threads": 1, "seed": seed} | options
    model = unioda.fit("y ~ x + z", survey.draw(seed, effect), **options)
    truth, rounded = (
        _truth(model, rule, survey, effect) for rule in (model.rule, model.standard.rule)
    )
    goal = OBJECTIVES[model.gain.measure]
    gain = goal.sign * (truth.measure(goal) - rounded.measure(goal))
    needed = _needed(model.validation.ess_interval, truth.ess)
    return _covers(model.validation, truth) | {
        "gain": 100.0 * (model.gain.lower <= gain <= model.gain.upper),
        # An interval that still covers 95% when it is this much narrower is too wide.
        "ESS at 1/1.35": 100.0 * (needed <= 1 / 1.35),
        "ESS error": model.validation.ess - truth.ess,
    }


def hold_out(survey: Survey, seed: int) -> dict[str, Any]:
    options = survey.options | {"permutations": 0, "threads": 1}
    model = unioda.fit(
        "y ~ x + z", survey.draw(seed, 0.5), validate=survey.draw(10**6 + seed, 0.5), **options
    )
    truth, rounded = (
        _truth(model, rule, survey, 0.5) for rule in (model.rule, model.standard.rule)
    )
    covers_gain = model.gain.lower <= truth.ess - rounded.ess <= model.gain.upper
    return _covers(model.validation, truth) | {"gain": 100.0 * covers_gain}


def bootstrap(survey: Survey, effect: float, seed: int) -> dict[str, Any]:
    model = unioda.fit(
        "y ~ x + z", survey.draw(seed, effect), permutations=0, validate=None, **survey.options
    )
    found, truth = (
        model.bootstrap(100, seed=seed, threads=1),
        _truth(model, model.rule, survey, effect),
    )
    true = np.array(truth.sensitivity)
    covers = (found.sensitivity["lower"].to_numpy() <= true) & (
        true <= found.sensitivity["upper"].to_numpy()
    )
    return {
        "ess": found.ess and 100.0 * (found.ess.lower <= truth.ess <= found.ess.upper),
        "sensitivity": 100 * covers.mean(),
    }


SOME = (
    "plain",
    "two levels",
    "rare levels",
    "weights by both",
    "12 unequal clusters",
    "50 unequal clusters",
)

TRIALS = {
    **{
        f"folds: {name}, r = {effect}": partial(folds, survey, effect)
        for name, survey in SURVEYS.items()
        for effect in EFFECTS
    },
    **{
        f"folds: plain, {name}, r = {effect}": partial(
            folds, SURVEYS["plain"], effect, objective=name
        )
        for name in ("kappa", "mae", "accuracy")
        for effect in EFFECTS
    },
    **{
        f"leave one out: plain, r = {effect}": partial(
            folds, SURVEYS["plain"], effect, validate="loo"
        )
        for effect in EFFECTS
    },
    **{f"hold-out: {name}": partial(hold_out, SURVEYS[name]) for name in SOME},
    **{
        f"bootstrap: {name}, r = {effect}": partial(bootstrap, SURVEYS[name], effect)
        for name in SOME
        for effect in EFFECTS[1:]
    },
}
