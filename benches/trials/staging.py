"""How often the intervals of a tree's staging table cover the leaves' true shares.

A leaf's true share is that of many new cases which the fitted tree sends to it. Each run gives the
percentage of its leaves that are covered, and runs without a split are left out.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

import unioda
from unioda.classify.predictions import wilson

ATTRIBUTES = 6
NEW_CASES = 20_000
EXACT = {"search": "exact", "depth": 2, "permutations": 0}


@dataclass
class Staging:
    """An outcome that is cut from a latent scale, which two of the attributes move by `signal`."""

    rows: int
    signal: float
    cuts: tuple[float, ...] = (0.0,)
    is_stepped: bool = False
    weighted: bool = False
    clusters: int = 0
    held_out: int = 0
    options: dict[str, Any] = field(default_factory=dict)

    def draw(self, random: np.random.Generator, rows: int, clusters: int = 0) -> pl.DataFrame:
        values = random.normal(size=(rows, ATTRIBUTES + 1))
        cluster = np.arange(rows)
        if clusters:
            sizes = np.exp(random.normal(size=clusters) / 2)
            cluster = random.choice(clusters, rows, p=sizes / sizes.sum())
            values = 0.8 * values + 0.6 * random.normal(size=(clusters, ATTRIBUTES + 1))[cluster]
        x = np.sign(values) if self.is_stepped else values
        latent = self.signal * (x[:, 0] + 0.7 * x[:, 1]) + values[:, -1]
        return pl.DataFrame(values[:, :-1]).with_columns(
            y=np.digitize(latent, self.cuts), c=cluster
        )

    def __call__(self, seed: int) -> dict[str, float | None]:
        random = np.random.default_rng(seed)
        options = {"validate": 5, "seed": seed, "threads": 1} | self.options
        data = self.draw(random, self.rows * (3 if self.weighted else 1), self.clusters)
        if self.weighted:
            chance = np.where(data["y"] > 0, 0.2, 0.5) * np.where(data["column_0"] > 0, 1.4, 0.6)
            data = data.with_columns(w=1 / chance).filter(random.random(len(data)) < chance)
            options["weights"] = "w"
        if self.clusters:
            options["clusters"] = "c"
        if self.held_out:
            options["validate"] = self.draw(random, self.held_out)
        tree = unioda.tree(data, "y", data.columns[:ATTRIBUTES], **options)
        if tree.leaves.height == 1:
            return {"covered": None, "by Wilson alone": None}
        new = self.draw(random, NEW_CASES)
        reached = tree.predict_leaf(new).to_numpy()
        covered = []
        for leaf in tree.leaves.to_dicts():
            level = 1 if len(self.cuts) == 1 else leaf["level"]
            truth = np.mean(new["y"].to_numpy()[reached == leaf["node"]] == level)
            _, lower, upper = wilson(leaf["shares"][level] / 100, leaf["n"], 1.96)
            covered.append([leaf["lower"] <= 100 * truth <= leaf["upper"], lower <= truth <= upper])
        return dict(
            zip(["covered", "by Wilson alone"], 100 * np.mean(covered, axis=0), strict=True)
        )


TRIALS = {
    "grow, weak": Staging(200, 0.3),
    "grow, strong": Staging(200, 0.7),
    "grow, steps": Staging(300, 0.6, is_stepped=True),
    "grow, weights": Staging(200, 0.7, weighted=True),
    "grow, 30 clusters": Staging(300, 0.7, clusters=30),
    "exact": Staging(200, 0.7, options=EXACT),
    "exact, noise": Staging(200, 0, options=EXACT),
    "exact, a rare level": Staging(400, 0.6, (1.6,), options=EXACT),
    "exact, three levels": Staging(200, 0.7, (-0.6, 0.6), options=EXACT),
    "exact, three levels of noise": Staging(200, 0, (-0.6, 0.6), options=EXACT),
    "exact, five levels": Staging(300, 0.9, (-1.2, -0.4, 0.4, 1.2), options=EXACT),
    "exact, weights": Staging(200, 0.7, weighted=True, options=EXACT),
    "exact, 30 clusters": Staging(300, 0.7, clusters=30, options=EXACT),
    "exact, a hold-out sample": Staging(200, 0.7, held_out=200, options=EXACT),
    "cta": Staging(
        200, 0.5, options={"search": "cta", "depth": 3, "search_options": {"loo": None}}
    ),
}
