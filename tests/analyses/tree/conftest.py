import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def patients():
    """Three levels from a number with gaps, a category with gaps and an ordered scale."""
    random, rows = np.random.default_rng(0), 600
    age, site = random.uniform(20, 80, rows), random.choice(list("abcde"), rows)
    stages = ["I", "II", "III", "IV"]
    stage = random.integers(4, size=rows)
    level = np.where(age > 55, 1 + np.isin(site, ["a", "d"]), 2 * (stage == 3))
    level = np.where(random.random(rows) < 0.1, random.integers(3, size=rows), level)
    age[(age > 55) & (random.random(rows) < 0.3)] = np.nan
    return pl.DataFrame(
        {
            "age": pl.Series(age, nan_to_null=True),
            "site": pl.Series(site).scatter(np.arange(0, rows, 17), None),
            "stage": pl.Series(np.array(stages)[stage], dtype=pl.Enum(stages)),
            "noise": random.normal(size=rows),
            "state": np.array(["well", "ill", "worse"])[level],
        }
    )
