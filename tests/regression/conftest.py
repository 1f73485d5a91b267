import json

import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def published(reference):
    """Looks up a case of R's results, and gives it with its data."""
    folder = reference / "regression"
    sections = json.loads((folder / "cases.json").read_text())

    def find(section, name=None):
        if name is None:
            return sections[section]
        case = next(case for case in sections[section] if case["id"] == name)
        return case, pl.read_csv(folder / case["file"], infer_schema_length=None)

    return find


@pytest.fixture(scope="session")
def survey():
    """Makes seeded data with numeric and categorical predictors, weights and counts."""

    def make(rows=200, seed=0):
        rng = np.random.default_rng(seed)
        a, b, c, d, noise = rng.normal(size=(5, rows))
        group = rng.integers(3, size=rows)
        return pl.DataFrame(
            {
                "y": 10 + a + 0.5 * b + 0.6 * a * b + 0.7 * (group == 1) + noise,
                "a": a,
                "b": b,
                "c": c + 0.5 * a,
                "d": d,
                "g": np.array(["east", "north", "south"])[group],
                "w": rng.uniform(0.2, 5, rows),
                "k": rng.integers(1, 4, rows),
            }
        )

    return make
