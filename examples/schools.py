"""Simulates the tutorial's survey of pupils: python examples/schools.py examples/schools.csv"""

import sys

import numpy as np
import polars as pl

# The chance that a school is sampled, and how many are.
REGIONS = {"city": (0.02, 20), "town": (0.05, 16), "country": (0.10, 12)}
ANSWERS = ["poor", "fair", "good", "excellent"]


def survey(seed: int = 0) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    schools = []
    for region, (chance, count) in REGIONS.items():
        for school in range(1, count + 1):
            pupils = random.integers(15, 40)
            # The pupils of a school share its climate and its support, so they answer alike.
            climate, backing = random.normal(0, 0.6, 2)
            sleep = random.normal(7.5, 1, pupils).round(1)
            support = (10 + 3 * (backing + random.normal(0, 0.8, pupils))).round().astype(int)
            latent = 0.5 * (sleep - 7.5) + 0.15 * (support - 10) + climate
            level = np.searchsorted([-1.4, -0.3, 1.0], latent + random.normal(size=pupils))
            columns = {"region": region, "school": school, "weight": round(1 / chance)}
            answers = {"sleep": sleep, "support": support, "wellbeing": np.take(ANSWERS, level)}
            schools.append(pl.DataFrame(columns | answers))
    return pl.concat(schools)


if __name__ == "__main__":
    survey().write_csv(sys.argv[1] if len(sys.argv) > 1 else "schools.csv")
