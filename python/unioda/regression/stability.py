"""How much of a regression's R² survives on cases that it was not fitted to."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats, Ints
from unioda.checks import check_share
from unioda.data.columns import categories, is_text
from unioda.data.design import Design, design_from_spec
from unioda.data.frames import Data
from unioda.data.matching import positions
from unioda.data.units import Sampling
from unioda.errors import InputError, option
from unioda.presentable import Presentable
from unioda.regression.draws import SampleSplitter
from unioda.regression.linear import LinearModel, Sample, constant_columns, fitted
from unioda.regression.plain import plain, plain_fields
from unioda.regression.power import MEDIUM_F2, detectable_f2, power_of_f
from unioda.regression.reduced import reduce, solve
from unioda.runtime import check_seed

FOLDS = 5
GUIDE = 0.10
"""A model is called stable if its R² on new cases is less than this far below its training R²."""
ENOUGH_CASES = 15
"""The number of cases for each predictor that the usual rule of thumb asks of a regression."""
SHRINKAGE: dict[str, Any] = {
    "method": pl.String,
    "n": pl.Int64,
    **dict.fromkeys(["r2", "validated_r2", "shrinkage", "prediction_r2", "see"], pl.Float64),
    "stable": pl.Boolean,
}


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Presentable):
    """Shrinkage of R² under cross-validation, and whether the sample is large enough.

    Attributes
    ----------
    shrinkage : polars.DataFrame
        One row for each `method`: "press", "folds" after a selection, "split" and any
        "independent" sample. On new cases `validated_r2` is the squared correlation of predicted
        and observed values, and `prediction_r2` is 1 − SSE/SST, which also counts bias. A method
        finds the model `stable` if both are above 0 and less than 0.10 below the training `r2`.
    stable : bool
        Whether every method that could judge finds the model stable.
    cases_per_predictor : float
        The cases for each predictor. The usual guide is 15 to 30.
    power : float
        The power of the model's F test at α = .05, for a medium effect (f² = 0.15) among
        independent cases.
    detectable_f2 : float
        The least effect size f² that the same F test finds four times in five.
    formula : str
        The model that was checked.
    notes : tuple of str
        Cautions about these figures.

    Examples
    --------
    >>> result = unioda.ols("PID ~ selfLR + age", "examples/anes96.csv").stability()
    >>> result.shrinkage["method"].to_list(), result.cases_per_predictor
    (['press', 'split'], 472.0)
    """

    formula: str
    shrinkage: pl.DataFrame
    cases_per_predictor: float | None
    power: float | None
    detectable_f2: float | None
    notes: tuple[str, ...]

    @property
    def stable(self) -> bool | None:
        """Whether every validation method that gave a verdict finds that the model's R² holds up on
        new cases. The value is None if no method gave a verdict."""
        verdicts = self.shrinkage["stable"].drop_nulls()
        return verdicts.all() if len(verdicts) else None

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, *vars(self), "stable")


def assess(
    fit: LinearModel, holdout: Data | None, share: float, seed: int, sampling: Sampling
) -> Stability:
    """Measures how much a regression's R² shrinks on cases that were not fitted, and the power of
    its F test. This is the implementation of `Regression.stability`.

    `share` is the part of the cases that the random split holds out. `holdout` is an optional
    independent sample, and `sampling` gives that sample's weights and counts.
    """
    share = check_share("share", share)
    seed = check_seed(seed)
    rank = len(fit.least_squares_geometry().kept)
    sample = fit.sample
    notes: list[str] = []
    rows = [_row("press", fit.n, fit.r2, fit.r2_press, fit.r2_press, fit.see_press)]
    if sample:
        splitter = SampleSplitter(sample, seed)
        if sample.reselect:
            rows[0][-1] = None
            folds = splitter.parts(np.linspace(0, 1, FOLDS + 1))
            parts = [_refitted(sample, splitter.cases - held, held, notes)[1] for held in folds]
            rows += _validated("folds", fit, np.hstack(parts), fit.r2)
            notes.append(
                "The terms were chosen on these rows, which flatters PRESS. The folds and the "
                "split choose them again from their own training rows."
            )
        (held,) = splitter.parts(np.array([0, share]))
        if held.sum() < 3 or fit.n - held.sum() <= rank:
            notes.append("There are too few cases to split the sample.")
        else:
            r2, predictions = _refitted(sample, splitter.cases - held, held, notes)
            rows += _validated("split", fit, predictions, fit.r2 if r2 is None else r2)
    if holdout is not None:
        rows += _validated("independent", fit, _independent(fit, holdout, sampling, notes), fit.r2)
    elif sampling.given:
        raise InputError(
            f"{option('weights')} and {option('counts')} describe an independent sample. "
            "Pass its data too."
        )
    if fit.selection and not (sample and sample.reselect):
        for row in rows[: 1 + bool(sample)]:
            row[-1] = None
        notes.append("The terms were chosen on these rows, so only new data can judge the model.")
    ratio = power = detectable = None
    if fit.df_model and (df := fit.n - rank):
        ratio = fit.n / fit.df_model
        if not fit.clusters:
            power = power_of_f(fit.df_model, df, MEDIUM_F2)
            detectable = detectable_f2(fit.df_model, df)
    frame = pl.DataFrame(plain(rows), schema=SHRINKAGE, orient="row")
    return Stability(fit.formula, frame, ratio, power, detectable, tuple(dict.fromkeys(notes)))


def _row(method: str, n: int, *figures: float | None) -> list[Any]:
    """Builds one validation method's row of the table `Stability.shrinkage`.

    The `figures` are the training R², the validated R², the prediction R² and the standard error of
    estimate. The row's last entry says whether the model is stable, or is None if that is unknown.
    """
    r2, validated, prediction, see = (math.nan if value is None else value for value in figures)
    kept = min(validated, prediction)
    stable = None if math.isnan(r2 + prediction) else kept > 1e-12 and r2 - kept < GUIDE
    return [method, n, r2, validated, r2 - validated, prediction, see, stable]


def _predictions(sample: Sample, estimates: Floats) -> Floats:
    """Predicts a sample's rows with the given coefficients, and returns four stacked arrays with an
    entry for each row: the outcome, the prediction, the count and the weight."""
    design = sample.design
    given = [sample.y, fitted(design.x, estimates), design.counts, design.weights]
    return np.array([np.ones(len(sample.y)) if values is None else values for values in given])


def _validated(
    method: str, fit: LinearModel, predictions: Floats, r2: float | None
) -> list[list[Any]]:
    """Scores a validation method's predictions of new cases, for the table `Stability.shrinkage`.

    `predictions` has the four arrays that `_predictions` returns, and `r2` is the training R² with
    which they are compared. The result is a list of one table row, or is empty if no case was
    predicted.
    """
    y, predicted, counts, weights = predictions
    if not len(y):
        return []

    def mean(values: Floats) -> float:
        return float(np.average(values, weights=counts * weights))

    error = mean((y - predicted) ** 2)
    n = int(counts.sum())
    if y.min() == y.max():
        return [_row(method, n, r2, None, None, math.sqrt(error))]
    # A model that cannot fit a constant is measured against zero, here as in training.
    if constant_columns(fit.spec):
        y = y - mean(y)
        predicted = predicted - mean(predicted)
    spread = math.sqrt(mean(y**2) * mean(predicted**2))
    correlation = max(mean(y * predicted) / spread, 0) if spread else 0
    return [_row(method, n, r2, correlation**2, 1 - error / mean(y**2), math.sqrt(error))]


def _refitted(
    sample: Sample, training: Ints, held: Ints, notes: list[str]
) -> tuple[float | None, Floats]:
    """Refits the regression to part of its sample, and predicts a held-out part.

    `training` and `held` say how many cases of each row belong to each part. Any selection of terms
    is repeated on the training part. Returns the new fit's R² and the `_predictions` of the
    held-out cases, or None and no predictions if either part is empty.
    """
    if not (held.any() and training.any()):
        return None, np.empty((4, 0))
    design = sample.reselect(training) if sample.reselect else sample.design
    whole = Sample(design.with_units(clusters=None, strata=None), sample.y)
    part = whole.part(training)
    reduced = reduce([(part.design, part.y)], _core.Runner())
    solution = solve(reduced)
    if aliases := reduced.aliases(solution.geometry.kept):
        unknown = aliases.broken_by(design.x).any(axis=1) & (held > 0)
        held = np.where(unknown, 0, held)
        if unknown.any():
            notes.append("Held-out rows with a category that the training part lacks are left out.")
    r2 = reduced.figures(solution.rss, len(solution.geometry.kept))["r2"]
    return r2, _predictions(whole.part(held), solution.estimates) if held.any() else np.empty(
        (4, 0)
    )


def _independent(fit: LinearModel, data: Data, sampling: Sampling, notes: list[str]) -> Floats:
    """Predicts the rows of an independent sample, and returns the arrays of `_predictions`.

    Where the `sampling` has no weights or counts, the columns that the fit used are taken.
    """
    if fit.sample is not None:
        used = vars(fit.sample.design.sampling)
        inherited = {
            name: used[name] for name in ("weights", "counts") if name not in sampling.given
        }
        sampling = Sampling(**Sampling(**inherited).for_holdout().given, **sampling.given)
    design = design_from_spec(fit.spec, data, sampling)
    fit.check_estimable(design.x, design.rows)
    if design.dropped:
        notes.append(f"Dropped from the independent sample as incomplete: {design.dropped:,}.")
    return _predictions(Sample(design, _outcome(design, fit.sample)), fit.estimates)


def _fitted_as_given(sample: Sample) -> bool:
    """Whether the fit's outcome was the column's numbers, and not text or levels put in order."""
    design = sample.design
    return not is_text(design.response) and np.array_equal(design.response_floats(), sample.y)


def _outcome(design: Design, training: Sample | None) -> Floats:
    """An independent sample's outcome as numbers. Each label gets the number it had in training."""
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
    labels, index = categories(design.response)
    places = positions(labels, known)
    if None in places:
        raise InputError(
            f"Column {design.response.name!r} has the level {labels[places.index(None)]!r}, which "
            "the model never saw. Recode it or make it missing."
        )
    return np.asarray(values[np.array(places, np.intp)[index]])
