"""The test on a stream's subsample and the intervals on its held-out tenth, in miniature."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import numpy as np
import polars as pl

import unioda
from unioda.analyses.streaming import draws, sources

ROWS, SAMPLED, FRESH_ROWS = 12_000, 600, 100_000

Maker = Callable[[np.random.Generator, int, float], pl.DataFrame]


def plain(random: np.random.Generator, rows: int, effect: float) -> pl.DataFrame:
    x = random.standard_t(4, size=(2, rows))
    y = np.searchsorted([-0.7, 0.5], effect * x[0] + random.normal(size=rows))
    return pl.DataFrame({"y": y, "a": x[0], "b": x[1]})


def rare(random: np.random.Generator, rows: int, effect: float) -> pl.DataFrame:
    """One case in a thousand has a fourth level."""
    data = plain(random, rows, effect)
    return data.with_columns(y=np.where(np.arange(rows) % 1000 == 0, 3, data["y"]))


def weighted(random: np.random.Generator, rows: int, effect: float) -> pl.DataFrame:
    """Weights that depend on the outcome, which the subsample also favours unequally."""
    data = plain(random, rows, effect)
    light = random.random(rows) < np.where(data["y"] == 0, 0.9, 0.1)
    return data.with_columns(w=np.where(light, 1.0, 10.0))


def clustered(sites: int, random: np.random.Generator, rows: int, effect: float) -> pl.DataFrame:
    """Very unequal clusters, each with its own level of the outcome and of both predictors."""
    # Fresh rows give the truth only if they come from very many clusters.
    shares = random.lognormal(size=sites if rows == ROWS else rows)
    site = random.choice(len(shares), rows, p=shares / shares.sum())
    a, b, noise = random.normal(size=(3, len(shares)))[:, site] + random.normal(size=(3, rows))
    y = np.searchsorted([-1, 0.7], effect * a + noise)
    return pl.DataFrame({"y": y, "a": a, "b": b, "site": site})


def streamed(data: pl.DataFrame, seed: int, **options: object) -> unioda.Model:
    roles = {"weights": "w", "clusters": "site"}
    design = {option: name for option, name in roles.items() if name in data}
    with ExitStack() as small:
        small.enter_context(patch.object(sources, "COLLECTED_VALUES", 0))
        small.enter_context(patch.object(draws, "SAMPLE_CASES", SAMPLED))
        return unioda.fit("y ~ a + b", data.lazy(), seed=seed, threads=1, **design, **options)


def test(make: Maker, effect: float, seed: int) -> dict[str, bool]:
    random = np.random.default_rng(seed)
    noise, signal = (
        streamed(make(random, ROWS, own), seed, permutations=99, validate=None).significance
        for own in (0, effect)
    )
    return {"rejects noise": noise.p_value <= 0.05, "power": signal.p_value <= 0.05}


def interval(make: Maker, seed: int) -> dict[str, bool | None]:
    random = np.random.default_rng(seed)
    model = streamed(make(random, ROWS, 0.6), seed, permutations=0)
    fresh = make(random, FRESH_ROWS, 0.6)
    weights = fresh.get_column("w", default=None)
    truth = unioda.evaluate(fresh["y"], model.predict(fresh), weights=weights).ess
    found = model.validation.ess_interval
    return {
        "has every level": found is not None,
        "covers": found and found.lower <= truth <= found.upper,
    }


SETTINGS: dict[str, tuple[Maker, float]] = {
    "heavy tails": (plain, 0.12),
    "a level of 12": (rare, 0.4),
    "weights that follow the outcome": (weighted, 0.25),
    "12 clusters": (partial(clustered, 12), 0.7),
    "30 clusters": (partial(clustered, 30), 0.5),
    "100 clusters": (partial(clustered, 100), 0.4),
    "600 clusters": (partial(clustered, 600), 0.4),
}
TRIALS = {f"test, {name}": partial(test, *setting) for name, setting in SETTINGS.items()}
TRIALS |= {f"tenth, {name}": partial(interval, make) for name, (make, _) in SETTINGS.items()}
