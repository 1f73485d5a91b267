"""The default tests, intervals and verdicts of the regression toolbox, on hard noise.

Each setting draws y = effect × x + error, beside a noise predictor z and a noise category g. A
`level` is how often noise is rejected or flagged, and `power` is the same with a real effect.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import unioda

ALPHA = 0.05
FORMULA = "y ~ x + z + g"

Figures = Mapping[str, bool | float | None]


@dataclass(frozen=True)
class Setting:
    rows: int = 200
    effect: float = 0.2
    heavy_tails: bool = False
    unequal: bool = False
    """The error's standard deviation is 0.3 + |x|."""
    skewed: bool = False
    """x is lognormal, so that a few rows have most of the leverage."""
    rare: int = 0
    """If not 0, x is a category with so many rows."""
    weights: str = ""
    """The variables whose sum decides who is sampled, at ten times the rate if it is high."""
    clusters: int = 0
    """Half of the variance of x, and a third of that of the error, lies between them."""
    uneven: bool = False
    strata: int = 0

    def draw(self, seed: int, effect: float = 0.0) -> pl.DataFrame:
        random = np.random.default_rng(seed)
        rows = self.rows * (12 if self.weights else 1)
        x, z, error = random.normal(size=(3, rows))
        cluster = np.zeros(rows, int)
        if self.clusters:
            sizes = np.geomspace(1, 30 if self.uneven else 1, self.clusters)
            cluster = random.choice(self.clusters, rows, p=sizes / sizes.sum())
            between = random.normal(size=(2, self.clusters))[:, cluster]
            x, error = (x + between[0]) / 2**0.5, (2**0.5 * error + between[1]) / 3**0.5
        if self.heavy_tails:
            error /= np.sqrt(random.chisquare(3, rows))
        if self.skewed:
            x = np.exp(x) / 2
        if self.unequal:
            error *= 0.3 + np.abs(x)
        if self.rare:
            x = 1.0 * (np.arange(rows) < self.rare)
        columns = {"y": effect * x + error, "x": x, "z": z}
        weight = np.where(sum(columns[name] for name in self.weights) > 1, 1.0, 10.0)
        data = pl.DataFrame(columns).with_columns(
            g=pl.Series(random.choice(list("abc"), rows)),
            weight=np.broadcast_to(weight, rows).copy(),
            cluster=cluster,
            stratum=cluster % max(self.strata, 1),
        )
        data = data.with_columns(pl.col("x").cast(pl.Boolean)) if self.rare else data
        return data.filter(random.random(rows) < 1 / weight)[: self.rows] if self.weights else data

    @property
    def options(self) -> dict[str, Any]:
        named = {"weights": "weight", "clusters": "cluster", "strata": "stratum"}
        return {option: name for option, name in named.items() if getattr(self, option)}


SETTINGS = {
    "30 rows": Setting(30, 0.5),
    "200 rows": Setting(),
    "heavy tails": Setting(heavy_tails=True),
    "unequal variance": Setting(effect=0.35, unequal=True),
    "unequal variance, 40 rows": Setting(40, 0.8, unequal=True),
    "skewed predictor": Setting(100, 0.4, skewed=True),
    "skewed predictor, unequal variance": Setting(200, 0.8, skewed=True, unequal=True),
    **{f"a category of {size}": Setting(60, 2.0, rare=size) for size in (1, 2, 3, 6)},
    "weights by predictor": Setting(weights="x"),
    "weights by outcome": Setting(weights="y"),
    "weights by both": Setting(weights="xy"),
    "12 clusters": Setting(240, 0.35, clusters=12),
    "12 uneven clusters": Setting(240, 0.35, clusters=12, uneven=True),
    "50 uneven clusters": Setting(500, 0.2, clusters=50, uneven=True),
    "200 uneven clusters": Setting(1000, 0.12, clusters=200, uneven=True),
    "60 clusters, strata, weights": Setting(600, 0.2, weights="xy", clusters=60, strata=20),
}


def rejects(p_value: float | None) -> bool:
    return p_value is not None and p_value <= ALPHA


def covers(lower: float | None, upper: float | None, truth: float) -> bool | None:
    return None if lower is None or upper is None else bool(lower <= truth <= upper)


def slope(fit: unioda.Regression, effect: float) -> Figures:
    """Of a fit with a real effect. Its interval misses the truth as often as noise is rejected."""
    row = fit.coefficients.row(1, named=True)
    return {
        "tested": row["p_value"] is not None,
        "covers": covers(row["lower"], row["upper"], effect),
        "power": rejects(row["p_value"]),
    }


def least_squares(setting: Setting, seed: int, **options: Any) -> Figures:
    options |= setting.options
    noise = unioda.ols(FORMULA, setting.draw(seed), **options)
    fit = unioda.ols(FORMULA, setting.draw(seed, setting.effect), **options)
    mean = fit.predict({"x": [True if setting.rare else 1.0], "z": [0.0], "g": ["a"]}).row(
        0, named=True
    )
    # New cases come from the population, which weights do not distort.
    cases = replace(setting, weights="").draw(seed + 10**6, setting.effect)
    new = fit.predict(cases)
    return {
        "t level": rejects(noise.coefficients["p_value"][1]),
        **slope(fit, setting.effect),
        "F level": rejects(noise.p_value),
        "F power": rejects(fit.p_value),
        "term level": rejects(noise.term_tests["p_value"][-1]),
        "mean covered": covers(mean["mean_lower"], mean["mean_upper"], setting.effect),
        "% of cases covered": 100 * cases["y"].is_between(new["lower"], new["upper"]).mean(),
    }


def classical(setting: Setting, seed: int) -> Figures:
    """What ignoring unequal variances and the design would give, to set power against."""
    data = setting.draw(seed, setting.effect)
    fit = unioda.ols(FORMULA, data, weights=setting.options.get("weights"), covariance="classical")
    return {**slope(fit, setting.effect), "F power": rejects(fit.p_value)}


def blocks(setting: Setting, seed: int) -> Figures:
    level, power = (
        unioda.hierarchical("y", ["z", "x + g"], setting.draw(seed, effect), **setting.options)
        for effect in (0, setting.effect)
    )
    return {"level": rejects(level.p_value), "power": rejects(power.p_value)}


def diagnostics(setting: Setting, seed: int) -> Figures:
    """A concern is right where the setting breaks that assumption, and false elsewhere."""
    data = setting.draw(seed, setting.effect)
    checks = unioda.ols(FORMULA, data, **setting.options).diagnostics().checks
    bent = data.with_columns(pl.col("y") + setting.effect * pl.col("z") ** 2)
    curve = unioda.ols(FORMULA, bent, **setting.options).diagnostics().check("linearity")
    concerns = dict(checks["check", "concern"].rows())
    shown = ("linearity", "breusch_pagan", "normality", "durbin_watson", "outliers", "influence")
    far = unioda.ols("y ~ z", data, **setting.options).diagnostics().check("mahalanobis")
    found = {"mahalanobis": far["concern"], "curve found": curve["concern"]}
    return {name: concerns[name] for name in shown} | found


def selection(setting: Setting, seed: int) -> Figures:
    """A noise term should enter a walk at p < .20 one time in five, and noise is never stable."""
    noise, real = (setting.draw(seed, effect) for effect in (0, 3 * setting.effect))
    walks = [unioda.stepwise(FORMULA, data, **setting.options) for data in (noise, real)]
    whole = unioda.ols(FORMULA, noise, **setting.options)
    return {
        "noise enters": "x" in walks[0].terms,
        "noise stable": bool(whole.stability().stable),
        "walk on noise stable": bool(walks[0].regression.stability().stable),
        "real walk stable": bool(walks[1].regression.stability().stable),
    }


def built(seed: int) -> Figures:
    values = np.random.default_rng(seed).normal(size=(500, 7))
    noise = unioda.build_model("column_0 ~ .", pl.DataFrame(values))
    values[:, 0] += 0.3 * values[:, 1] * (1 + values[:, 2]) + 0.3 * values[:, 2]
    real = unioda.build_model("column_0 ~ .", pl.DataFrame(values + 50))
    return {
        "noise stable": bool(noise.stability.stable),
        "real model stable": bool(real.stability.stable),
        "collinearity claimed": real.diagnostics.check("vif")["concern"],
    }


def robust(setting: Setting, seed: int, **options: Any) -> Figures:
    data, options = setting.draw(seed, setting.effect), options | setting.options
    return slope(unioda.robust(FORMULA, data, seed=seed, **options), setting.effect)


def robust_check(setting: Setting, seed: int) -> Figures:
    """With a real difference, one row in twenty is a bad leverage point."""
    clean = setting.draw(seed, setting.effect)
    bad = pl.int_range(pl.len()) % 20 == 19
    spoiled = clean.with_columns(pl.col("z") + 8 * bad, pl.col("y") + 8 * bad)
    level, power = (
        unioda.robust_check(FORMULA, data, estimators=["mm", "huber"], **setting.options).differs
        for data in (clean, spoiled)
    )
    return {"level": level, "power": power}


def _each(
    kind: str, trial: Callable[..., Figures], only: Callable[[Setting], object], **options: Any
) -> dict[str, Callable[[int], Figures]]:
    chosen = {name: setting for name, setting in SETTINGS.items() if only(setting)}
    return {f"{kind}: {name}": partial(trial, one, **options) for name, one in chosen.items()}


def _unweighted(setting: Setting) -> bool:
    return not setting.weights


TRIALS = {
    **_each("ols", least_squares, bool),
    **_each("CR3", least_squares, lambda setting: setting.clusters, covariance="CR3"),
    **_each("classical", classical, bool),
    **_each("blocks", blocks, bool),
    **_each("diagnostics", diagnostics, bool),
    **_each("selection", selection, bool),
    "build_model": built,
    **_each("huber", robust, bool, estimator="huber"),
    **_each("bisquare", robust, bool, estimator="bisquare"),
    **_each("mm", robust, bool, estimator="mm", starts=50),
    **_each("lad", robust, bool, estimator="lad", resamples=199),
    **_each("lts", robust, _unweighted, estimator="lts", starts=20, exact=False, resamples=199),
    **_each("winsorized", robust, _unweighted, estimator="winsorized", resamples=199),
    **_each("robust_check", robust_check, bool),
}
