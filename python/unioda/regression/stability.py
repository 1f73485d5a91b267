"""How much of a regression's R² survives on cases that it was not fitted to."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats, Ints
from unioda.checks import check_share
from unioda.data.columns import categories, is_text, positions
from unioda.data.design import Design, design_from_spec
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.presentable import Presentable
from unioda.regression.linear import LinearModel, Sample, constant_columns, fitted
from unioda.regression.plain import plain, plain_fields
from unioda.regression.power import MEDIUM_F2, detectable_f2, power_of_f
from unioda.regression.reduced import reduce, solve
from unioda.runtime import check_seed

FOLDS = 5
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
    power : float
        Of the F test at α = .05, for a medium effect (f² = 0.15) among independent cases.
    detectable_f2 : float
        The least effect that the test then finds four times in five.

    Examples
    --------
    >>> found = unioda.ols("PID ~ selfLR + age", "examples/anes96.csv").stability()
    >>> found.shrinkage["method"].to_list(), found.cases_per_predictor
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
        """Whether every method that could judge finds the model stable."""
        verdicts = self.shrinkage["stable"].drop_nulls()
        return verdicts.all() if len(verdicts) else None

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, *vars(self), "stable")


@dataclass(frozen=True, eq=False)
class _Predicted:
    """Rows that a fit did not see."""

    y: Floats
    predicted: Floats
    counts: Ints
    weights: Floats

    @classmethod
    def of(cls, sample: Sample, estimates: Floats) -> "_Predicted":
        design, ones = sample.design, np.ones(len(sample.y))
        counts = ones.astype(np.int64) if design.counts is None else design.counts
        weights = ones if design.weights is None else design.weights
        return cls(sample.y, fitted(design.x, estimates), counts, weights)


def assess(
    fit: LinearModel, holdout: Data | None, share: float, seed: int, sampling: Sampling
) -> Stability:
    share, random = check_share("share", share), np.random.default_rng(check_seed(seed))
    rank, sample = len(fit.least_squares_geometry().kept), fit.sample
    notes: list[str] = []
    rows = [_row("press", fit.n, fit.r2, fit.r2_press, fit.r2_press, fit.see_press)]
    if sample and sample.reselect:
        rows[0][-1] = None
        folds = _held_out(sample, random, np.linspace(0, 1, FOLDS + 1))
        rows += _validated("folds", fit, [_refitted(sample, held, notes)[1] for held in folds])
        notes.append(
            "The terms were chosen on these rows, which flatters PRESS. The folds and the split "
            "choose them again from their own training rows."
        )
    if sample:
        (held,) = _held_out(sample, random, np.array([0, share]))
        if held.sum() < 3 or fit.n - held.sum() <= rank:
            notes.append("There are too few cases to split the sample.")
        else:
            r2, predicted = _refitted(sample, held, notes)
            rows += _validated("split", fit, [predicted], r2)
    if holdout is not None:
        rows += _validated("independent", fit, [_independent(fit, holdout, sampling, notes)])
    elif sampling.given:
        raise InputError("weights= and counts= describe an independent sample. Pass its data too.")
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
    r2, validated, prediction, see = (math.nan if value is None else value for value in figures)
    kept = min(validated, prediction)
    stable = None if math.isnan(r2 + prediction) else kept > 1e-12 and r2 - kept < GUIDE
    return [method, n, r2, validated, r2 - validated, prediction, see, stable]


def _validated(
    method: str, fit: LinearModel, parts: list[_Predicted | None], r2: float | None = None
) -> list[list[Any]]:
    """The method's row, if it predicted any case. `r2` is in training, by default the fit's."""
    columns = zip(*(vars(part).values() for part in parts if part), strict=True)
    if not (joined := [np.concatenate(column) for column in columns]):
        return []
    (y, predicted, counts, weights), r2 = joined, fit.r2 if r2 is None else r2

    def mean(values: Floats) -> float:
        return float(np.average(values, weights=counts * weights))

    error, n = mean((y - predicted) ** 2), int(counts.sum())
    if y.min() == y.max():
        return [_row(method, n, r2, None, None, math.sqrt(error))]
    # A model that cannot fit a constant is measured against zero, here as in training.
    if constant_columns(fit.spec):
        y, predicted = y - mean(y), predicted - mean(predicted)
    spread = math.sqrt(mean(y**2) * mean(predicted**2))
    correlation = max(mean(y * predicted) / spread, 0) if spread else 0
    return [_row(method, n, r2, correlation**2, 1 - error / mean(y**2), math.sqrt(error))]


def _cases(design: Design) -> Ints:
    return np.ones(len(design.x), np.int64) if design.counts is None else design.counts


def _ranks(sample: Sample) -> Ints:
    """Each row's place in an order that depends on its values, so that row order moves no split."""
    design = sample.design
    x = design.x if sample.candidates is None else sample.candidates
    # One arbitrary combination of the columns tells rows apart, and is far quicker to sort.
    combination = x @ np.random.default_rng(0).random(x.shape[1])
    keys = [combination, design.weights, design.counts, design.units.stratum_numbers, sample.y]
    order = np.lexsort([key for key in keys if key is not None])
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    return ranks


def _held_out(sample: Sample, random: np.random.Generator, edges: Floats) -> Iterator[Ints]:
    """The cases of each row in each part, whose shares lie between the `edges`.

    Clusters stay whole, and each stratum is dealt evenly among the parts.
    """
    units, cases = sample.design.units, _cases(sample.design)
    owners = _ranks(sample) if units.cluster_numbers is None else units.cluster_numbers
    if units.counts is not None and units.clusters is None:
        drawn = random.multinomial(cases[np.argsort(owners)], [*np.diff(edges), 0])
        yield from drawn[owners].T[:-1]
        return
    count = int(owners.max()) + 1
    strata = np.zeros(count)
    strata[owners] = 0 if units.stratum_numbers is None else units.stratum_numbers
    # Multiples of the golden ratio put any run of units evenly between 0 and 1.
    spread = np.argsort(np.argsort(np.arange(count) * (math.sqrt(5) - 1) / 2 % 1))
    places = np.empty(count)
    places[np.lexsort((random.random(count), strata))] = (spread + 0.5) / count
    parts = np.searchsorted(edges, places[owners]) - 1
    yield from (cases * (parts == part) for part in range(len(edges) - 1))


def _refitted(
    sample: Sample, held: Ints, notes: list[str]
) -> tuple[float | None, _Predicted | None]:
    """The R² of a fit to the other cases, and its predictions for the `held` ones."""
    training = _cases(sample.design) - held
    if not (held.any() and training.any()):
        return None, None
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
    return r2, _Predicted.of(whole.part(held), solution.estimates) if held.any() else None


def _independent(fit: LinearModel, data: Data, given: Sampling, notes: list[str]) -> _Predicted:
    design = design_from_spec(fit.spec, data, _carried_over(fit, given))
    fit.check_estimable(design.x, design.rows)
    if design.dropped:
        notes.append(f"Dropped from the independent sample as incomplete: {design.dropped:,}.")
    return _Predicted.of(Sample(design, _outcome(design, fit.sample)), fit.estimates)


def _carried_over(fit: LinearModel, given: Sampling) -> Sampling:
    """The weights and counts of an independent sample, which by default are the fit's columns."""
    if fit.sample is None:
        return given
    fitted_with = fit.sample.design.sampling
    inherited = {n: getattr(fitted_with, n) for n in ("weights", "counts") if n not in given.given}
    return Sampling(**Sampling(**inherited).for_holdout().given, **given.given)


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
