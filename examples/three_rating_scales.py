"""The three examples of Yarnold, Bryant and Soltysik (2013), on SIMULATED data of the same shape.

The paper's rows are not published with it. Each set here has its number of cases at each level, its
predictors in the proportions of its equation, and nearly its R (which it prints as R²).
"""

from typing import NamedTuple

import numpy as np
import polars as pl

import unioda


class Example(NamedTuple):
    outcome: str
    cases: dict[int, int]
    slopes: dict[str, float]
    r: float
    published_ess: tuple[float, float]


EXAMPLES = [
    Example(
        "vacation_enjoyment",
        dict(enumerate([12, 13, 20, 36, 79, 183, 444], 1)),
        {
            "sharing": 0.23,
            "congratulation": 0.15,
            "awareness": 0.14,
            "blessings": 0.14,
            "kill_joy": -0.39,
        },
        0.70,
        (15.8, 39.3),
    ),
    Example(
        "benefit_finding",
        dict(enumerate([16, 61, 316, 269, 112])),
        {"savoring": 0.15, "self_esteem": 0.21, "positive_affect": 0.24},
        0.36,
        (2.4, 21.9),
    ),
    Example(
        "looking_forward",
        dict(enumerate([42, 45, 52, 60, 70, 92, 89, 69, 60, 50], 1)),
        {"frequency": 0.12, "expectancy": 0.15, "duration": 0.19, "desirability": 0.31},
        0.33,
        (0.9, 11.2),
    ),
]


def simulate(example: Example, seed: int = 0) -> pl.DataFrame:
    """Ranks a noisy sum of normal predictors into the levels, with the noise that gives R."""
    rng = np.random.default_rng(seed)
    levels = np.repeat(list(example.cases), list(example.cases.values()))
    predictors = pl.DataFrame({name: rng.normal(size=len(levels)) for name in example.slopes})
    signal = predictors.to_numpy() @ list(example.slopes.values())
    noise = rng.normal(size=len(levels))

    def rated(spread: float) -> pl.DataFrame:
        ranks = (signal + spread * noise).argsort().argsort()
        return predictors.hstack([pl.Series(example.outcome, levels[ranks])])

    low, high = 0.0, 10.0
    for _ in range(16):
        middle = (low + high) / 2
        too_strong = unioda.ols(f"{example.outcome} ~ .", rated(middle)).r > example.r
        low, high = (middle, high) if too_strong else (low, middle)
    return rated(low)


def main(permutations: int | str = "auto") -> list[unioda.Model]:
    models = []
    for number, example in enumerate(EXAMPLES, 1):
        formula = f"{example.outcome} ~ {' + '.join(example.slopes)}"
        models.append(unioda.fit(formula, simulate(example), permutations=permutations))
        standard, optimised = example.published_ess
        print(f"EXAMPLE {number}, ON SIMULATED DATA\n\n{models[-1]}\n")
        print(f"On its own data the paper reports a training ESS of {standard} and {optimised}.\n")
    return models


if __name__ == "__main__":
    main()
