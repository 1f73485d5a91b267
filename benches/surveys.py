"""Simulated surveys that are hard on tests and intervals, and the populations behind them.

The outcome `y` is cut from a latent variable. `x` shares `effect` of it, and `z` is noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri

LogWeight = Callable[[np.random.Generator, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Survey:
    rows: int = 200
    shares: tuple[float, ...] = (0.25, 0.25, 0.25, 0.25)
    tails: str = "normal"
    """"heavy" gives the predictors t errors, and "unequal" a spread that follows `z`."""
    log_weight: LogWeight | None = None
    """A row is sampled with a chance inverse to its weight."""
    clusters: int = 0
    unequal: bool = False
    between: float = 0.6
    """The share of the predictors' variance that lies between clusters."""
    strata: int = 0

    @property
    def options(self) -> dict[str, Any]:
        used = {"weights": self.log_weight, "clusters": self.clusters, "strata": self.strata}
        return {option: option for option, value in used.items() if value}

    def draw(self, seed: int, effect: float = 0.0) -> pl.DataFrame:
        random = np.random.default_rng([seed, self.rows, self.clusters])
        while True:
            frame = self._sample(random, effect)
            if frame["y"].unique_counts().gt(1).sum() == len(self.shares):
                return frame

    def _sample(self, random: np.random.Generator, effect: float) -> pl.DataFrame:
        if self.clusters:
            sizes = np.exp(self.unequal * random.normal(size=self.clusters))
            sizes = np.maximum(1, np.rint(self.rows * sizes / sizes.sum())).astype(int)
            columns = self._columns(random, effect, np.arange(self.clusters).repeat(sizes))
            if self.log_weight:
                columns["weights"] = np.exp(0.5 * random.normal(size=len(columns["y"])))
            return pl.DataFrame(columns)
        columns = self._columns(
            random, effect, np.arange(self.rows * (25 if self.log_weight else 1))
        )
        if self.log_weight is None:
            return pl.DataFrame(columns)
        weights = np.exp(self.log_weight(random, columns["x"].clip(-2, 2), columns["y"]))
        chosen = np.flatnonzero(random.random(len(weights)) * weights < weights.min())[: self.rows]
        return pl.DataFrame(columns | {"weights": weights})[chosen]

    def _columns(
        self, random: np.random.Generator, effect: float, cluster: np.ndarray
    ) -> dict[str, np.ndarray]:
        def variable(between: float) -> np.ndarray:
            between *= self.clusters > 0
            shared = random.normal(size=cluster[-1] + 1)[cluster]
            return between**0.5 * shared + (1 - between) ** 0.5 * random.normal(size=len(cluster))

        latent, noise, z = variable(0.4), variable(self.between), variable(self.between)
        if self.tails == "heavy":
            noise /= np.sqrt(random.chisquare(2, len(z)) / 2)
        elif self.tails == "unequal":
            noise *= 0.3 + abs(z)
        y = np.searchsorted(ndtri(np.cumsum(self.shares)[:-1]), latent)
        x = effect * latent + (1 - effect**2) ** 0.5 * noise
        return {
            "y": y,
            "x": x,
            "z": z,
            "clusters": cluster,
            "strata": cluster % max(self.strata, 1),
        }

    @cache  # noqa: B019 (there are few surveys, and they last as long as the study)
    def population(self, effect: float) -> pl.DataFrame:
        return pl.DataFrame(self._columns(np.random.default_rng(1), effect, np.arange(60_000)))


def _unrelated(random: np.random.Generator, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return 0.6 * random.normal(size=len(x)).clip(-2.5, 2.5)


def _by_outcome(random: np.random.Generator, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Nine in ten sampled rows of the first level, and one in ten of the others, have weight 1."""
    return np.log(np.where(random.random(len(y)) < np.where(y == 0, 0.474, 0.011), 1, 10))


THREE = (0.15, 0.35, 0.5)

SURVEYS = {
    "plain": Survey(),
    "two levels": Survey(100, (0.3, 0.7)),
    "seven levels": Survey(700, (0.05, 0.1, 0.15, 0.3, 0.2, 0.15, 0.05)),
    "3,000 rows": Survey(3000, THREE),
    "rare levels": Survey(200, (0.03, 0.07, 0.4, 0.5)),
    "heavy tails": Survey(tails="heavy"),
    "unequal variance": Survey(tails="unequal"),
    "weights by nothing": Survey(400, THREE, log_weight=_unrelated),
    "weights by outcome": Survey(400, THREE, log_weight=_by_outcome),
    "weights by predictor": Survey(400, THREE, log_weight=lambda _, x, y: 0.7 * x),
    "weights by both": Survey(400, THREE, log_weight=lambda _, x, y: 0.6 * (x + y)),
    "weights by their product": Survey(400, THREE, log_weight=lambda _, x, y: 0.5 * x * (y - 1)),
    "12 equal clusters": Survey(360, THREE, clusters=12),
    "12 unequal clusters": Survey(360, THREE, clusters=12, unequal=True),
    "50 unequal clusters": Survey(600, THREE, clusters=50, unequal=True),
    "50 clusters, predictor between": Survey(600, THREE, clusters=50, unequal=True, between=1),
    "50 clusters, predictor within": Survey(600, THREE, clusters=50, unequal=True, between=0),
    "200 equal clusters": Survey(800, THREE, clusters=200),
    "200 unequal clusters": Survey(800, THREE, clusters=200, unequal=True),
    "15 strata of 2 clusters, weights": Survey(
        750, THREE, log_weight=_unrelated, clusters=30, unequal=True, strata=15
    ),
}
