"""How often a tree is found in noise and in signal."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

import unioda

ROWS, ATTRIBUTES = 200, 20
Draw = Callable[[np.random.Generator, float], tuple[pl.DataFrame, dict[str, Any]]]
"""From the size of one attribute's effect to data, and the options that describe their design."""


def _table(x: Any, y: Any) -> pl.DataFrame:
    return pl.DataFrame(x).with_columns(y=y)


def plain(random: np.random.Generator, effect: float, rows: int = ROWS) -> Any:
    x = random.normal(size=(rows, ATTRIBUTES))
    return _table(x, effect * x[:, 0] + random.normal(size=rows) > 0.3), {}


def mixed(random: np.random.Generator, effect: float, rows: int = ROWS) -> Any:
    """Five levels of which one is rare, with rare flags, many categories and missing values."""
    x = random.normal(size=(rows, ATTRIBUTES))
    latent = (effect * x[:, 0] + random.normal(size=rows)) / np.hypot(effect, 1)
    x[:, 5:10], x[:, 10:14] = x[:, 5:10] > 1.8, (x[:, 10:14] * 4).round()
    x[random.random(x.shape) < 0.1] = np.nan
    options = {"categorical": [f"column_{place}" for place in range(10, 14)]}
    return _table(x, np.digitize(latent, [-1.6, -0.5, 0.2, 0.9])), options


def weighted(on_attributes: float, on_outcome: float) -> Draw:
    """A sample that favours some rows, weighted back to the population."""

    def draw(random: np.random.Generator, effect: float) -> Any:
        population = plain(random, effect, 20 * ROWS)[0]
        x, y = population["column_1"].to_numpy(), population["y"].to_numpy()
        chance = np.exp(on_attributes * x * np.where(y, 1 + on_outcome, 1) + on_outcome * y)
        chosen = random.choice(len(x), ROWS, p=chance / chance.sum())
        return population[chosen], {"weights": 1 / chance[chosen]}

    return draw


def clustered(random: np.random.Generator, effect: float) -> Any:
    """Forty clusters of unequal size, which share much of their attributes and their outcome."""
    members = np.arange(40).repeat(random.integers(2, 14, 40))
    both = random.normal(size=(40, ATTRIBUTES + 1))[members] + random.normal(
        size=(len(members), ATTRIBUTES + 1)
    )
    return _table(both[:, :-1], effect * both[:, 0] + both[:, -1] > 0), {"clusters": members}


def stratified(random: np.random.Generator, effect: float) -> Any:
    """Strata that differ in the outcome and in every attribute."""
    strata = random.integers(4, size=ROWS)
    x = random.normal(size=(ROWS, ATTRIBUTES))
    y = effect * x[:, 0] + strata / 2 + random.normal(size=ROWS) > 0.75
    return _table(x + strata[:, None] / 2, y), {"strata": strata}


def finding(draw: Draw, **search: Any) -> Any:
    def trial(seed: int) -> dict[str, bool]:
        figures = {}
        for name, effect in (("noise", 0.0), ("signal", 0.5)):
            data, options = draw(np.random.default_rng(seed), effect)
            found = unioda.tree(data, "y", validate=None, seed=seed, threads=1, **options, **search)
            figures[f"{name}: tree"] = found.leaves.height > 1
            figures[f"{name}: p"] = found.significance.p_value <= 0.05
        return figures

    return trial


TRIALS = {
    "grow, two classes": finding(plain),
    "grow, five levels, mixed attributes": finding(mixed),
    "grow, weights from an attribute": finding(weighted(0.7, 0)),
    "grow, weights from an attribute and the outcome": finding(weighted(0.4, 1)),
    "grow, unequal clusters": finding(clustered),
    "grow, strata": finding(stratified),
    "cta, two classes": finding(plain, search="cta"),
    "cta without leave-one-out": finding(plain, search="cta", search_options={"loo": None}),
}
