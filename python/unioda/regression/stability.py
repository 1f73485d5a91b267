"""How much of a regression's R² survives on cases that it was not fitted to."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from unioda.arrays import Floats, Ints
from unioda.checks import check_share
from unioda.data.columns import categories, is_text, positions
from unioda.data.design import Design, design_from_spec
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.presentable import Presentable
from unioda.regression.geometry import plain
from unioda.regression.least_squares import least_squares
from unioda.regression.power import MEDIUM_F2, detectable_f2, power_of_f
from unioda.regression.reduced import row_weights
from unioda.regression.result import Regression, Sample, fitted
from unioda.runtime import check_seed

GUIDE = 0.10
ENOUGH_CASES = 15
SHRINKAGE: dict[str, Any] = {
    "method": pl.String,
    "n": pl.Int64,
    **dict.fromkeys(["r2", "validated_r2", "shrinkage", "prediction_r2", "see"], pl.Float64),
    "stable": pl.Boolean,
}


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Presentable):
    """Shrinkage of R² under cross-validation, and whether the sample is large enough."""

    formula: str
    shrinkage: pl.DataFrame
    """One row for each `method`: "press", "split" and, if given, "independent".

    On new cases `validated_r2` is the squared correlation of predicted and observed values, and
    `prediction_r2` is 1 − SSE/SST, which also counts bias. A method finds the model `stable` if
    neither is 0.10 or more below the training `r2`.
    """
    cases_per_predictor: float | None
    power: float | None
    """Of the F test at α = .05, for a medium effect (f² = 0.15)."""
    detectable_f2: float | None
    """The least effect that the test finds four times in five."""
    notes: tuple[str, ...]

    @property
    def stable(self) -> bool | None:
        """Whether every method that could judge finds the model stable."""
        verdicts = self.shrinkage["stable"].drop_nulls()
        return verdicts.all() if len(verdicts) else None

    def to_dict(self) -> dict[str, Any]:
        fields = vars(self) | {"shrinkage": self.shrinkage.to_dicts(), "stable": self.stable}
        return {name: plain(value) for name, value in fields.items()}


def assess(
    fit: Regression, holdout: Data | None, share: float, seed: int, weights: Any, counts: Any
) -> Stability:
    share, seed = check_share("share", share), check_seed(seed)
    fit.least_squares_geometry()
    notes: list[str] = []
    rows = [_row("press", fit.n, fit.r2, fit.r2_press, fit.r2_press, fit.see_press)]
    if fit.sample is not None:
        rows += _split(fit.sample, share, seed, notes)
    if holdout is not None:
        design = design_from_spec(fit.spec, holdout, Sampling(weights, counts))
        rows.append(_validated("independent", fit, Sample(design, _outcome(design, fit.sample))))
        if design.dropped:
            notes.append(f"Dropped from the independent sample as incomplete: {design.dropped:,}.")
    elif weights is not None or counts is not None:
        raise InputError("weights= and counts= describe an independent sample. Pass its data too.")
    if fit.selection:
        notes.append(
            "The terms were chosen on these rows, so PRESS and the split sample flatter the model. "
            "Only an independent sample does not."
        )
    ratio = power = detectable = None
    if fit.df_model and fit.df_residual:
        ratio, power = fit.n / fit.df_model, power_of_f(fit.df_model, fit.df_residual, MEDIUM_F2)
        detectable = detectable_f2(fit.df_model, fit.df_residual)
    frame = pl.DataFrame(plain(rows), schema=SHRINKAGE, orient="row")
    return Stability(fit.formula, frame, ratio, power, detectable, tuple(notes))


def _row(method: str, n: int, *figures: float | None) -> list[Any]:
    r2, validated, prediction, see = (math.nan if value is None else value for value in figures)
    stable = None if math.isnan(r2 + prediction) else r2 - min(validated, prediction) < GUIDE
    return [method, n, r2, validated, r2 - validated, prediction, see, stable]


def _validated(method: str, fit: Regression, sample: Sample) -> list[Any]:
    y, weights = sample.y, row_weights(sample.design)
    predicted = fitted(sample.design.x, fit.estimates)

    def mean(values: Floats) -> float:
        return float(np.average(values, weights=weights))

    error = mean((y - predicted) ** 2)
    if y.min() == y.max():
        return _row(method, sample.design.n, fit.r2, None, None, math.sqrt(error))
    # Without an intercept R² is measured against zero, here as in training.
    y, predicted = (values - mean(values) * fit.spec.intercept for values in (y, predicted))
    spread = math.sqrt(mean(y**2) * mean(predicted**2))
    correlation = max(mean(y * predicted) / spread, 0) if spread else 0
    figures = correlation**2, 1 - error / mean(y**2), math.sqrt(error)
    return _row(method, sample.design.n, fit.r2, *figures)


def _split(sample: Sample, share: float, seed: int, notes: list[str]) -> list[list[Any]]:
    design, rng = sample.design, np.random.default_rng(seed)
    counts = np.ones(len(sample.y), np.int64) if design.counts is None else design.counts
    size = round(share * design.n)
    if size < 3 or design.n - size <= design.x.shape[1]:
        notes.append("There are too few cases to split the sample.")
        return []
    if design.counts is None:
        held = (rng.permutation(design.n) < size).astype(np.int64)
    else:
        held = rng.binomial(counts, share).astype(np.int64)
    exploring, confirming = _part(sample, counts - held), _part(sample, held)
    if not (len(exploring.y) and len(confirming.y)):
        return []
    unseen = np.zeros(len(confirming.y), np.bool_)
    for seen, new in zip(
        exploring.design.term_cells(), confirming.design.term_cells(), strict=True
    ):
        if (absent := ~np.isin(new.cells, seen.cells)).any():
            means = np.average(exploring.design.x[:, new.columns], 0, row_weights(exploring.design))
            confirming.design.x[np.ix_(np.flatnonzero(absent), np.array(new.columns))] = means
            unseen |= absent
    if unseen.any():
        notes.append(
            f"Rows of the split with a category that its training part lacks: {unseen.sum():,}. "
            "They got the term's mean."
        )
    return [_validated("split", least_squares(exploring.design, exploring.y), confirming)]


def _part(sample: Sample, counts: Ints) -> Sample:
    rows = np.flatnonzero(counts)
    return Sample(sample.design.take(rows).with_units(counts=counts[rows]), sample.y[rows])


def _fitted_as_given(sample: Sample) -> bool:
    """Not so for text, or for numbers that `levels` put in another order."""
    design = sample.design
    return not is_text(design.response) and np.array_equal(design.response_floats(), sample.y)


def _outcome(design: Design, training: Sample | None) -> Floats:
    """The outcome as numbers. Labels get those they had in training."""
    if training is None and isinstance(design.response.dtype, pl.Enum):
        raise InputError(
            "Without its rows, this regression cannot tell what number each level of "
            f"{design.response.name!r} had. Give that column as the numbers it was fitted to."
        )
    if training is None or _fitted_as_given(training):
        return np.ascontiguousarray(design.response_floats())
    known, codes = categories(training.design.response)
    values = np.zeros(len(known))
    values[codes] = training.y
    found, index = categories(design.response)
    places = positions(found, known)
    if None in places:
        raise InputError(
            f"Column {design.response.name!r} has the level {found[places.index(None)]!r}, which "
            "the model never saw. Recode it or make it missing."
        )
    outcome: Floats = values[np.array(places, np.intp)[index]]
    return outcome
