"""The table of a case: an outcome `y`, numbers `x` and `z`, and a predictor `v` of any type."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
import polars as pl

ROWS = 96


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: pl.Series
    """The distinct values, from low to high."""
    as_categories: bool = False
    """Whether the call is told to take the values as categories."""
    needs_types: bool = False
    """Whether a CSV file or a workbook would read the values as something else."""


@dataclass(frozen=True, eq=False)
class Design:
    name: str
    options: dict = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Gaps:
    name: str
    columns: tuple = ()


@dataclass(frozen=True, eq=False)
class Order:
    name: str
    rows: np.ndarray


_WORDS = ["low", "mid", "high"]
_ORDERED = pl.Series(_WORDS, dtype=pl.Enum(_WORDS))
_LABELLED = pl.Series(_WORDS, dtype=pl.Enum([*_WORDS, '<codes {"low": 0, "mid": 2, "high": 4}>']))
_FRACTIONS = pl.Series([0.1, 0.2, 0.3], dtype=pl.Float32)
_TIMES = pl.Series(
    [datetime(2024, 3, day, hour, tzinfo=UTC) for day, hour in [(1, 0), (2, 9), (31, 23)]]
)

PREDICTORS = [
    Column("integers", pl.Series([1, 2, 3], dtype=pl.Int8)),
    Column("integer categories", pl.Series([10, 20, 30]), as_categories=True),
    Column("Float32", _FRACTIONS),
    Column("Float32 categories", _FRACTIONS, as_categories=True),
    Column("Booleans", pl.Series([False, True])),
    Column("text", pl.Series(["Łódź", "O'Hare", 'a "b", c'])),
    Column("numerals", pl.Series(["01", "1", "1.0"]), as_categories=True, needs_types=True),
    Column("text with NA", pl.Series(["EU", "NA", "SA"]), needs_types=True),
    Column("Categorical", pl.Series(["west", "east", "north"], dtype=pl.Categorical)),
    Column("ordered categories", _ORDERED),
    Column("value labels", _LABELLED),
    Column("dates", _TIMES.dt.date(), as_categories=True),
    Column("datetimes", _TIMES.dt.replace_time_zone(None), as_categories=True),
    Column("zoned datetimes", _TIMES.dt.convert_time_zone("Europe/Warsaw"), as_categories=True),
]

OUTCOMES = [
    Column("integer levels", pl.Series([1, 2, 4])),
    Column("float levels", pl.Series([1.0, 2.0, 3.0], dtype=pl.Float32)),
    Column("two levels", pl.Series([0, 1])),
    Column("Boolean levels", pl.Series([False, True])),
    Column("text levels", pl.Series(_WORDS)),
    Column("ordered levels", _ORDERED),
    Column("labelled levels", _LABELLED),
]

DESIGNS = [
    Design("simple sample"),
    Design("weights", {"weights": "weight"}),
    Design("zero weights", {"weights": "weight_or_zero"}),
    Design("counts", {"counts": "count"}),
    Design("clusters", {"clusters": "site"}),
    Design("strata", {"strata": "stratum"}),
    Design("survey", {"weights": "weight", "clusters": "site", "strata": "stratum"}),
    Design("groups", {"by": "wave"}),
    Design("survey in groups", {"by": "wave", "weights": "weight", "clusters": "site"}),
]

GAPS = [
    Gaps("complete"),
    Gaps("gaps in predictors", ("v", "x")),
    Gaps("gaps in every column", ("v", "x", "y", "weight", "site", "stratum", "wave")),
]

ORDERS = [
    Order("same order", np.arange(ROWS)),
    Order("shuffled", np.random.default_rng(1).permutation(ROWS)),
]


def table(predictor, outcome, gaps):
    """Rows in which `y` follows both `x` and `v`, so that a rule has to read both."""
    random = np.random.default_rng(0)
    row = np.arange(ROWS)
    category = random.permutation(row % len(predictor.values))
    x = random.normal(size=ROWS).round(4)
    latent = x + 1.5 * category + 0.8 * random.normal(size=ROWS)
    level = latent.argsort().argsort() * len(outcome.values) // ROWS
    frame = pl.DataFrame(
        {
            "y": outcome.values.gather(level),
            "x": x,
            "z": random.normal(size=ROWS).round(4),
            "v": predictor.values.gather(category),
            "weight": random.uniform(0.5, 3, ROWS).round(2),
            "count": random.integers(1, 3, ROWS),
            "site": row // 4,
            "stratum": np.where(row < ROWS / 2, "urban", "rural"),
            "wave": np.where(row // 4 % 2, "first", "second"),
            "fold": row % 3,
            "rater": row % 32,
        }
    )
    frame = frame.with_columns(weight_or_zero=pl.col("weight") * pl.Series(row % 11 != 5))
    for name in gaps.columns:
        # A missing key forms a group, which has to be large enough to analyse.
        absent = row % 3 == 0 if name == "wave" else np.isin(row, random.choice(ROWS, 3))
        frame = frame.with_columns(pl.when(pl.Series(~absent)).then(name).alias(name))
    return frame
