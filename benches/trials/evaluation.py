"""How often the intervals of `evaluate` and `compare` cover the truth, and the test of a logit with
chosen terms rejects noise.

For `evaluate`, one model is fitted once. It is then evaluated on samples from another population,
in which its probabilities are too extreme, too high and not quite of the right shape.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

import unioda

POPULATION = 600_000
MEASURES = ("accuracy", "auc", "brier", "calibration_slope", "observed_expected")


@dataclass
class Cohort:
    rows: int = 200
    thresholds: tuple[float, ...] = (1.0,)
    """Where the levels divide on the latent scale. At 1, about 30% of the cases are above."""
    weighted: bool = False
    """Whether the chance of selection depends on both the outcome and the predictor."""
    clusters: int = 0
    unequal: bool = False
    strata: int = 0
    grouped: bool = False
    """Whether the figures are those of a group of `by`, which has about half of the rows."""

    def draw(self, random: np.random.Generator, rows: int, clusters: int) -> pl.DataFrame:
        cluster = np.arange(rows) % (clusters or rows)
        if self.unequal:
            sizes = np.exp(random.normal(size=clusters))
            cluster = random.choice(clusters, rows, p=sizes / sizes.sum())
        # A cluster has its own mean of the predictor, its own risk and its own slope.
        shared = random.normal(size=(4, clusters or rows))[:, cluster] * 0.4 * bool(clusters)
        stratum = cluster % (self.strata or 1)
        x = shared[0] + random.normal(size=rows) + 0.5 * (stratum % 2)
        latent = shared[1] + (1.1 + shared[2] / 2) * x + 0.1 * x**2 + random.logistic(size=rows)
        group = 3 * shared[3] + random.normal(size=rows) > 0
        columns = {"x": x, "cluster": cluster, "stratum": stratum, "group": group}
        return pl.DataFrame({"y": np.searchsorted(self.thresholds, latent), **columns})

    @cached_property
    def model(self) -> unioda.Model:
        random = np.random.default_rng(10**9)
        x = random.normal(size=5000)
        y = np.searchsorted(self.thresholds, 0.4 + 1.4 * x + random.logistic(size=len(x)))
        options = {"permutations": 0, "validate": None, "threads": 1}
        return unioda.fit("y ~ x", {"x": x, "y": y}, estimator="ordinal", **options)

    def figures(self, data: pl.DataFrame, **design: str) -> dict[str, np.ndarray]:
        if self.grouped:
            return self.model.evaluate(data, by="group", **design).groups[True].external
        return self.model.evaluate(data, **design).external

    @cached_property
    def truth(self) -> dict[str, np.ndarray]:
        random = np.random.default_rng(10**9 + 1)
        return self.figures(self.draw(random, POPULATION, self.clusters and POPULATION // 3))

    def sample(self, random: np.random.Generator, draw: Any) -> tuple[pl.DataFrame, dict[str, str]]:
        """Returns a sample of the rows that `draw` makes, and the options for its design."""
        data = draw(random, self.rows * (4 if self.weighted else 1), self.clusters)
        design = {"clusters": "cluster"} if self.clusters else {}
        design |= {"strata": "stratum"} if self.strata else {}
        if self.weighted:
            chance = np.where(data["y"] > 0, 0.5, 0.2) * np.where(data["x"] > 0.5, 1.4, 0.5)
            data = data.with_columns(w=1 / chance).filter(random.random(len(data)) < chance)
            design["weights"] = "w"
        return data, design

    def __call__(self, seed: int) -> dict[str, bool | None]:
        data, design = self.sample(np.random.default_rng(seed), self.draw)
        figures = self.figures(data, **design)
        covered = {}
        for name in MEASURES:
            _, lower, upper = figures[name][-1]
            covered[name] = None if np.isnan(lower) else lower <= self.truth[name][-1, 0] <= upper
        return covered


@dataclass
class Rivals:
    """Two results on the same rows. The truth is what the fitted rules achieve on new cases."""

    first: str
    second: str
    cohort: Cohort
    signal: float = 1.0
    """The factor on the predictors' effect, where 0 makes them all noise."""

    def draw(self, random: np.random.Generator, rows: int, clusters: int) -> pl.DataFrame:
        data = self.cohort.draw(random, rows, clusters)
        errors = random.normal(size=(3, rows))
        x = self.signal * data["x"].to_numpy()
        return data.with_columns(a=x + errors[0], b=x + errors[1], noise=errors[2])

    def result(self, kind: str, data: pl.DataFrame, seed: int, **design: str) -> tuple[Any, Any]:
        """Returns a result of this kind, and a function that evaluates its rule on new rows."""
        options = {"permutations": 0, "validate": 5, "seed": seed, "threads": 1, **design}
        if kind.startswith("given"):
            cut = partial(unioda.evaluate, "y", kind[-1], cutpoints=0.3)
            return cut(data=data, **design), lambda new: cut(data=new)
        if kind == "tree":
            fitted = unioda.tree(data, "y", ["a", "b", "noise"], search="exact", depth=2, **options)
        elif kind == "rule":
            fitted = unioda.oda("a", "y", data=data, direction="ascending", **options)
        else:
            fitted = unioda.fit(f"y ~ {kind}", data, estimator="logistic", **options)
        return fitted, partial(fitted.evaluate, weights=False, clusters=False)

    def __call__(self, seed: int) -> dict[str, bool | None]:
        random = np.random.default_rng(seed)
        data, design = self.cohort.sample(random, self.draw)
        new = self.draw(random, 12_000, self.cohort.clusters and 4000)
        sides = [self.result(kind, data, seed, **design) for kind in (self.first, self.second)]
        (first, one), (second, other) = ((result, judge(new)) for result, judge in sides)
        both = unioda.compare(first, second, threads=1)
        lead = both.auc_difference
        area = second.roc().auc_interval
        return {
            "ESS lead": both.lower <= other.ess - one.ess <= both.upper,
            "AUC lead": lead.lower <= other.roc().auc - one.roc().auc <= lead.upper,
            "AUC lead found": lead.lower > 0,
            "second's AUC": area.lower <= other.roc().auc <= area.upper,
        }


@dataclass
class SelectedLogit:
    """The permutation test of a logistic regression whose terms were chosen among six."""

    select: str
    signal: float = 0.0
    weighted: bool = False

    def __call__(self, seed: int) -> dict[str, bool | float]:
        random = np.random.default_rng(seed)
        x = random.normal(size=(100, 6))
        y = self.signal * x[:, 0] + random.logistic(size=100) > 0.8
        weights = np.where(y, 1, 3) * random.lognormal(0, 0.5, 100) if self.weighted else None
        options = {"permutations": 19, "validate": None, "seed": seed, "threads": 1}
        data = pl.DataFrame(x).with_columns(y=y)
        model = unioda.fit(
            "y ~ .", data, estimator="logistic", select=self.select, weights=weights, **options
        )
        terms = float(len(model.regression.terms))
        return {"rejected": model.significance.p_value <= 0.05, "terms": terms}


TRIALS = {
    "200 cases": Cohort(),
    "60 cases": Cohort(60),
    "400 cases, 20 events": Cohort(400, (3.8,)),
    "four levels, a rare one": Cohort(300, (-1, 1, 3.5)),
    "informative weights": Cohort(weighted=True),
    "informative weights, 60 cases": Cohort(60, weighted=True),
    "12 equal clusters": Cohort(360, clusters=12),
    "12 unequal clusters": Cohort(360, clusters=12, unequal=True),
    "40 unequal clusters, 30 events": Cohort(600, (3.8,), clusters=40, unequal=True),
    "200 clusters of 3": Cohort(600, clusters=200),
    "weights, 16 strata of 2 clusters": Cohort(800, weighted=True, clusters=32, strata=16),
    "a group of that design": Cohort(800, weighted=True, clusters=32, strata=16, grouped=True),
    "compare: two given cuts": Rivals("given a", "given b", Cohort()),
    "compare: two given cuts, weights": Rivals("given a", "given b", Cohort(weighted=True)),
    "compare: two given cuts, 20 clusters": Rivals("given a", "given b", Cohort(400, clusters=20)),
    "compare: a given cut, a model": Rivals("given a", "a + b", Cohort()),
    "compare: a rule, a model, weights": Rivals("rule", "a + b", Cohort(weighted=True)),
    "compare: a rule, a model, 20 clusters": Rivals("rule", "a + b", Cohort(400, clusters=20)),
    "compare: a model, with noise added": Rivals("a", "a + noise", Cohort()),
    "compare: two models of noise": Rivals("a", "b + noise", Cohort(), signal=0),
    "compare: a rule, a tree": Rivals("rule", "tree", Cohort()),
    "compare: a rule, a tree, weights": Rivals("rule", "tree", Cohort(weighted=True)),
    "compare: a rule, a tree, 20 clusters": Rivals("rule", "tree", Cohort(400, clusters=20)),
    "compare: a rule, a tree of noise": Rivals("rule", "tree", Cohort(), signal=0),
    "select: stepwise, noise": SelectedLogit("stepwise"),
    "select: stepwise, noise, weights": SelectedLogit("stepwise", weighted=True),
    "select: best subsets, noise": SelectedLogit("best_subsets"),
    "select: stepwise, one effect": SelectedLogit("stepwise", 1.0),
}
