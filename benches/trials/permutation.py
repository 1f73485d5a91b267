"""How often each kind of test rejects pure noise, and how often intervals cover the truth."""

import sys
from collections.abc import Callable
from statistics import NormalDist

import numpy as np
import polars as pl

import unioda

ALPHA = 0.05
SIZES = [11, 17, 29, 37, 53]
TEST = {"permutations": 199, "validate": None}

Trial = Callable[[pl.DataFrame, int], bool]


def noise(random: np.random.Generator) -> pl.DataFrame:
    rows = sum(SIZES)
    columns = {f"x{number}": random.normal(size=rows) for number in range(20)}
    columns["weight"] = np.exp(columns["x0"] / 2 + random.normal(size=rows) / 2)
    columns["group"] = random.integers(0, 8, rows)
    columns["sample"] = np.arange(rows) % 2
    columns["y"] = np.repeat(np.arange(len(SIZES)), SIZES)
    return pl.DataFrame(columns).with_columns(two=pl.col("y") == 3, three=pl.col("y").clip(2))


def attribute(name: str = "x0", outcome: str = "y", **options: object) -> Trial:
    def trial(data: pl.DataFrame, seed: int) -> bool:
        found = unioda.oda(name, outcome, data=data, seed=seed, **TEST | options)
        return found.significance.p_value <= ALPHA

    return trial


def model(predictors: int = 4, **options: object) -> Trial:
    formula = "y ~ " + " + ".join(f"x{number}" for number in range(predictors))

    def trial(data: pl.DataFrame, seed: int) -> bool:
        found = unioda.fit(
            formula, data, seed=seed, degenerate="estimator" in options, **TEST | options
        )
        return found.significance.p_value <= ALPHA

    return trial


def not_refitted(data: pl.DataFrame, seed: int) -> bool:
    scores = unioda.ols("y ~ x0 + x1 + x2 + x3", data).scores(data)
    return attribute(direction="ascending")(data.with_columns(x0=scores), seed)


def claims_a_gain(permutations: int) -> Trial:
    """On one predictor and equal levels, where the interval is least reliable."""

    def trial(data: pl.DataFrame, seed: int) -> bool:
        data = data.with_columns(y=np.arange(len(data)) % 3)
        return unioda.fit("y ~ x0", data, permutations=permutations, seed=seed).gain.holds

    return trial


def family_wise(data: pl.DataFrame, seed: int) -> bool:
    """With unequal ties, and missing values that depend on the outcome."""
    random, columns = np.random.default_rng(seed), {"y": data["y"]}
    for number in range(20):
        lost = random.uniform(size=len(data)) < number / 100 * data["y"].to_numpy()
        columns[f"x{number}"] = np.where(lost, np.nan, data[f"x{number}"].round(number % 3))
    found = unioda.screen(pl.DataFrame(columns), "y", direction="ascending", seed=seed, **TEST)
    return bool((found["p_adjusted"] <= ALPHA).any())


def bootstrap_covers(data: pl.DataFrame, seed: int) -> bool:
    means = 0.4 * np.arange(len(SIZES))
    scores = data["x0"].to_numpy() + means[data["y"]]
    found = unioda.oda(scores, data["y"], direction="ascending", permutations=0, validate=None)
    edges = [-np.inf, *found.rule.cutpoints, np.inf]
    curves = enumerate(map(NormalDist, means))
    hits = sum(curve.cdf(edges[level + 1]) - curve.cdf(edges[level]) for level, curve in curves)
    ess = found.bootstrap(400, seed=seed).ess
    return ess.lower <= 100 * (hits - 1) / (len(SIZES) - 1) <= ess.upper


TRIALS: dict[str, Trial] = {
    "fixed scores": attribute(direction="ascending"),
    "fixed scores, weighted": attribute(direction="ascending", weights="weight"),
    "fixed scores, weighted return": attribute(weights="weight", objective="return"),
    "any order": attribute(),
    "two classes, exact": attribute(outcome="two"),
    "categorical": attribute("group", categorical=True),
    "several samples": attribute(outcome="three", samples="sample", direction="ascending"),
    "early stopping": attribute(direction="ascending", stop_after=10, permutations=999),
    "refitted": model(),
    "refitted, weighted": model(weights="weight"),
    "refitted, kappa": model(objective="kappa"),
    "stepwise, 20 candidates": model(20, select="stepwise"),
    "best subsets, 10 candidates": model(10, select="best_subsets"),
    "robust (Huber)": model(estimator="huber"),
    "robust (least trimmed squares)": model(
        2, estimator="lts", estimator_options={"starts": 10, "exact": False}
    ),
    "family-wise, 20 attributes": family_wise,
    "the gain holds": claims_a_gain(199),
    "the gain holds, without a test": claims_a_gain(0),
    "fitted scores tested as fixed (wrong)": not_refitted,
    "bootstrap interval covers true ESS": bootstrap_covers,
}


def main(runs: int = 2000) -> None:
    for number, (name, trial) in enumerate(TRIALS.items()):
        random = np.random.default_rng(number)
        rate = np.mean([trial(noise(random), seed) for seed in range(runs)])
        print(f"{name:<40}{rate:7.1%} ± {1.96 * (rate * (1 - rate) / runs) ** 0.5:.1%}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
