"""How often the intervals of diagnostic accuracy cover the truth."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
import polars as pl

import unioda
from unioda.classify.roc import Roc

POPULATION = 600_000


@dataclass
class Study:
    """A marker whose mean rises by `shift` with each level, and cuts halfway between the means."""

    rows: int = 200
    shares: tuple[float, ...] = (0.7, 0.3)
    shift: float = 1.2
    spread: float = 1.0
    """The marker's SD in the top level."""
    weighted: bool = False
    """Whether the chance of selection depends on both the level and the marker."""
    clusters: int = 0
    unequal: bool = False
    strata: int = 0

    def draw(self, random: np.random.Generator, rows: int, clusters: int) -> pl.DataFrame:
        cluster = np.arange(rows) % (clusters or rows)
        if self.unequal:
            sizes = np.exp(random.normal(size=clusters))
            cluster = random.choice(clusters, rows, p=sizes / sizes.sum())
        shared = random.normal(size=(3, clusters or rows))[:, cluster] * 0.5 * bool(clusters)
        latent = shared[0] + random.normal(size=rows)
        stratum = cluster % (self.strata or 1)
        bounds = [NormalDist(0, 1.25**0.5 if clusters else 1).inv_cdf(p) for p in self.below]
        level = np.searchsorted(bounds, latent)
        noise = random.normal(size=rows) * np.where(level == len(bounds), self.spread, 1)
        marker = (self.shift + shared[1]) * level + shared[2] + noise + 0.5 * (stratum % 2)
        return pl.DataFrame({"y": level, "x": marker, "cluster": cluster, "stratum": stratum})

    @property
    def below(self) -> np.ndarray:
        return np.cumsum(self.shares)[:-1]

    def analyse(self, data: pl.DataFrame, **design: str) -> Roc:
        levels = range(len(self.shares))
        cuts = [self.shift * (level + 0.5) for level in levels[:-1]]
        return unioda.evaluate("y", "x", data=data, cutpoints=cuts, levels=levels, **design).roc()

    @cached_property
    def truth(self) -> Roc:
        random = np.random.default_rng(10**9)
        return self.analyse(self.draw(random, POPULATION, self.clusters and POPULATION // 4))

    def __call__(self, seed: int) -> dict[str, bool | None]:
        random = np.random.default_rng(seed)
        data = self.draw(random, self.rows * (4 if self.weighted else 1), self.clusters)
        design = {"clusters": "cluster"} if self.clusters else {}
        design |= {"strata": "stratum"} if self.strata else {}
        if self.weighted:
            chance = np.where(data["y"] > 0, 0.5, 0.2) * np.where(data["x"] > 0.5, 1.4, 0.5)
            data = data.with_columns(w=1 / chance).filter(random.random(len(data)) < chance)
            design["weights"] = "w"
        return coverage(self.analyse(data, **design), self.truth)


def coverage(found: Roc, truth: Roc) -> dict[str, bool | None]:
    """At the top cut, and for the AUC or concordance index over all."""
    top = found.cuts.with_columns(truth=truth.cuts["estimate"]).tail(7)
    covered = top.select("measure", pl.col("truth").is_between("lower", "upper"))
    overall = found.auc_interval
    return dict(covered.rows()) | {
        "overall": overall and overall.lower <= truth.auc <= overall.upper
    }


@dataclass
class HeldOut:
    """Held-out intervals, against what the rule that was fitted achieves on new cases."""

    rows: int
    levels: int
    signal: float
    predictors: int = 0
    """With none, the first one is analysed by `oda`."""
    validate: str = "auto"
    events: int = 0
    """If not 0, just so many of the training rows are in the upper of two levels."""

    def draw(self, random: np.random.Generator, rows: int) -> pl.DataFrame:
        level, x = random.integers(0, self.levels, rows), random.normal(size=(rows, 6))
        if self.events:
            level = (np.arange(rows) < rows * self.events / self.rows).astype(np.int64)
        x[:, :2] += self.signal * level[:, None]
        return pl.DataFrame(x, [f"x{at}" for at in range(6)]).with_columns(y=level)

    def __call__(self, seed: int) -> dict[str, bool | None]:
        random = np.random.default_rng(seed)
        data, new = self.draw(random, self.rows), self.draw(random, 8000)
        options = {"permutations": 0, "validate": self.validate, "seed": seed, "threads": 1}
        if self.predictors:
            formula = "y ~ " + " + ".join(data.columns[: self.predictors])
            result = unioda.fit(formula, data, **options)
            scores = result.scores(new)
        else:
            result = unioda.oda("x0", "y", data=data, direction="ascending", **options)
            scores = new["x0"]
        truth = unioda.evaluate(new["y"], scores, cutpoints=result.rule.cutpoints).roc()
        roc = result.roc()
        return coverage(roc, truth) | {"AUC bias, points": roc.auc and 100 * (roc.auc - truth.auc)}


TRIALS = {
    "200 cases": Study(),
    "60 cases, a strong marker": Study(60, shift=2),
    "400 cases, 20 ill, unequal variance": Study(400, (0.95, 0.05), spread=2),
    "four levels, a rare one": Study(300, (0.3, 0.4, 0.24, 0.06), shift=0.8),
    "informative weights": Study(weighted=True),
    "informative weights, 60 cases": Study(60, weighted=True),
    "12 equal clusters": Study(360, clusters=12),
    "12 unequal clusters": Study(360, clusters=12, unequal=True),
    "40 unequal clusters, three levels": Study(600, (0.4, 0.4, 0.2), clusters=40, unequal=True),
    "200 clusters of 3": Study(600, clusters=200),
    "weights, 16 strata of 2 clusters": Study(800, weighted=True, clusters=32, strata=16),
    "held out: oda, 200 cases": HeldOut(200, 2, 1.0),
    "held out: fit, 200 cases, four levels": HeldOut(200, 4, 0.5, 6),
    "held out: fit, 100 cases, a weak signal": HeldOut(100, 2, 0.4, 6),
    "held out: fit, noise": HeldOut(150, 3, 0, 3),
    "held out: fit, noise, 15 events": HeldOut(100, 2, 0, 1, events=15),
    "held out: fit, noise, 15 events, leave-one-out": HeldOut(100, 2, 0, 1, "loo", 15),
    "held out: fit, leave-one-out": HeldOut(100, 2, 0.6, 3, "loo"),
}
