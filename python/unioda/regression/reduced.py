"""The first pass of least squares, which reduces any number of rows to one triangle."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Flags, Floats
from unioda.data.design import Design
from unioda.data.provenance import NO_PROVENANCE, Provenance
from unioda.data.spec import Spec
from unioda.errors import InputError
from unioda.regression.geometry import Geometry
from unioda.regression.plain import defined
from unioda.regression.survey import Survey, tally

SHIFT_ROWS = 64
# Squares, and products of squares with weights, must stay well inside the range of a double.
SMALLEST, LARGEST = 1e-100, 1e100
ROUNDING = 4 * np.finfo(np.float64).eps


def constant_columns(spec: Spec) -> tuple[int, ...]:
    """The design columns that add up to 1: the intercept, or all of g's in y ~ g + x - 1."""
    if spec.intercept:
        return (0,)
    for term in spec.terms:
        if not any(term.baselines) and all(factor.levels for factor in term.factors):
            return term.columns
    return ()


def category_columns(spec: Spec) -> Flags:
    """Which design columns belong to categories. The intercept does, as their reference."""
    flags = [term.categorical for term in spec.terms for _ in term.columns]
    return np.array([any(flags)] * spec.intercept + flags, np.bool_)


def with_intercept(design: Design) -> Design:
    """The same rows, with a column of ones first if they have none."""
    if design.spec.intercept:
        return design
    x = np.asfortranarray(np.column_stack([np.ones(len(design.x)), design.x]))
    spec = replace(design.spec, intercept=True).with_terms(design.spec.terms)
    return replace(design, x=x, spec=spec)


@dataclass(frozen=True, eq=False)
class Reduced:
    """All that least squares needs of the rows. Weights are scaled to average 1."""

    spec: Spec
    upper: Floats
    """The triangle of the predictors and the outcome, after taking `shift` from them."""
    shift: Floats
    n: int
    dropped: int
    y_mean: float
    mean_weight: float = 1.0
    log_weights: float = 0.0
    survey: Survey | None = None
    provenance: Provenance = NO_PROVENANCE

    @cached_property
    def norms(self) -> Floats:
        """The length of each column before the shift."""
        unshifted = self.upper + np.outer(self.upper[:, 0], self.shift)
        norms: Floats = np.hypot.reduce(unshifted, axis=0)
        return norms

    @cached_property
    def constant(self) -> Floats:
        """The unit direction of a column of ones, or zeros if the model cannot fit a constant."""
        ones: Floats = self.upper[:, list(constant_columns(self.spec))].sum(axis=1)
        return ones / (np.hypot.reduce(ones) or 1)

    @cached_property
    def centred(self) -> Floats:
        """The triangle of the columns about their means, if the model can fit a constant."""
        return self.upper - np.outer(self.constant, self.constant @ self.upper)

    @cached_property
    def squares(self) -> Floats:
        squares: Floats = (self.centred**2).sum(axis=0)
        return squares

    @property
    def means(self) -> Floats:
        means: Floats = self.shift + self.constant @ self.upper / math.sqrt(self.n)
        return means

    @property
    def sds(self) -> Floats:
        return np.sqrt(self.squares / max(self.n - 1, 1))

    def figures(self, rss: float, rank: int, effective: float = 0) -> dict[str, float | None]:
        """The figures of any model of this outcome that follow from its RSS and rank.

        In a complex sample each coefficient overfits by its design effect. `effective` is their
        sum, which then takes the rank's place in the penalties (Lumley and Scott 2015).
        """
        n, start, tss = self.n, int(self.constant.any()), self.squares[-1]
        with np.errstate(all="ignore"):
            unexplained = min(rss / tss, 1) if rank > start else tss / tss
            deviance = n * (np.log(rss * math.tau / n) + 1) - self.log_weights
        figures = {"rss": rss, "r2": 1 - unexplained}
        if n > rank:
            figures["adjusted_r2"] = 1 - unexplained * (n - start) / (n - rank)
            parameters, size = (effective, n * rank / effective) if effective > 0 else (rank, n)
            figures["aic"] = deviance + 2 * (parameters + 1)
            figures["bic"] = deviance + math.log(size) * (parameters + 1)
        return {name: defined(value) for name, value in figures.items()}

    def select(self, names: Collection[str], runner: _core.Runner) -> Self:
        """The same rows with only these terms."""
        columns = [*term_columns(self.spec, names), -1]
        upper = triangle(self.upper[:, columns], runner)
        return replace(self, spec=self.spec.select(names), upper=upper, shift=self.shift[columns])


def term_columns(spec: Spec, names: Collection[str]) -> list[int]:
    """The design columns of any intercept and of these terms."""
    return [0] * spec.intercept + [j for t in spec.terms if t.name in names for j in t.columns]


class Reducer:
    """The first pass. Parts of the data can be reduced apart, in any process, and then merged."""

    def __init__(self) -> None:
        self._spec: Spec | None = None
        self._upper = self._shift = np.empty(0)
        self._unit = 1.0
        """What the weights are divided by, to keep their squares in range."""
        self._n = self._dropped = 0
        self._mass = self._y_sum = self._log_weights = 0.0
        self._tallies: list[pl.DataFrame] = []
        self._provenances: list[Provenance] = []

    def add(self, design: Design, y: Floats, runner: _core.Runner) -> None:
        self._dropped += design.dropped
        self._provenances.append(design.provenance)
        self._tallies += [tally(design.units)] if design.units.is_complex else []
        if not len(y):
            return
        if self._spec is None:
            self._spec, self._shift = design.spec, _typical(design, y)
            self._unit = 1.0 if design.weights is None else float(design.weights.max())
        if design.weights is not None:
            scaled = design.weights / self._unit
            design, logs = design.with_units(weights=scaled), np.log(scaled)
            self._log_weights += float(
                logs.sum() if design.counts is None else logs @ design.counts
            )
        masses = design.units.masses
        self._n += design.n
        self._mass += len(y) if masses is None else float(masses.sum())
        with np.errstate(all="ignore"):
            self._y_sum += float((y if masses is None else y * masses).sum())
        self._fold_in(_core.qr_triangle(runner, design.x, y, masses, self._shift.tolist()), runner)

    def merge(self, other: Self, runner: _core.Runner) -> None:
        self._dropped += other._dropped
        self._provenances += other._provenances
        self._tallies += other._tallies
        if other._spec is None:
            return
        if self._spec is None:
            self._spec, self._shift, self._unit = other._spec, other._shift, other._unit
        ratio = other._unit / self._unit
        self._n += other._n
        self._mass += other._mass * ratio
        self._y_sum += other._y_sum * ratio
        self._log_weights += other._log_weights + other._n * math.log(ratio)
        moved = other._upper + np.outer(other._upper[:, 0], other._shift - self._shift)
        self._fold_in(moved * math.sqrt(ratio), runner)

    def _fold_in(self, upper: Floats, runner: _core.Runner) -> None:
        is_first = not self._upper.size
        self._upper = upper if is_first else triangle(np.vstack([self._upper, upper]), runner)

    def reduced(self) -> Reduced:
        if self._spec is None:
            raise InputError("The data has no rows without a missing value.")
        mean = self._mass / self._n
        reduced = Reduced(
            spec=self._spec,
            upper=self._upper / math.sqrt(mean),
            shift=self._shift,
            n=self._n,
            dropped=self._dropped,
            y_mean=self._y_sum / self._mass,
            mean_weight=mean * self._unit,
            log_weights=self._log_weights - self._n * math.log(mean),
            survey=Survey.of(self._tallies) if self._tallies else None,
            provenance=Provenance.total(self._provenances),
        )
        _check_range(reduced)
        return reduced


def reduce(chunks: Iterable[tuple[Design, Floats]], runner: _core.Runner) -> Reduced:
    """The first pass over chunks that share one spec, each with its outcome."""
    reducer = Reducer()
    for design, y in chunks:
        reducer.add(design, y, runner)
    return reducer.reduced()


@dataclass(frozen=True, eq=False)
class Solution:
    estimates: Floats
    rss: float
    variance: float
    """Of the residuals, and NaN if they have no degrees of freedom."""
    geometry: Geometry
    perfect_rss: float
    """The most that rounding would leave of an outcome that these predictors determine."""


def solve(reduced: Reduced) -> Solution:
    """The coefficients, with their classical covariance."""
    norms = reduced.norms
    kept, upper, effects, rss, estimates = _core.qr_solve(reduced.upper, norms[:-1].tolist())
    # Each value is rounded in proportion to its size before any shift.
    rounding = ROUNDING * (norms[-1] + np.abs(estimates) @ norms[:-1])
    perfect_rss = float(max(rounding**2, 1e-22 * reduced.squares[-1]))
    if reduced.spec.intercept:
        estimates[0] += reduced.shift[-1] - estimates @ reduced.shift[:-1]
    df = reduced.n - len(kept)
    variance = rss / df if df > 0 else math.nan
    spread = variance * np.eye(len(kept))
    geometry = Geometry(kept, reduced.shift[kept], upper, effects, spread, reduced.mean_weight)
    return Solution(estimates, rss, variance, geometry, perfect_rss)


def _typical(design: Design, y: Floats) -> Floats:
    """A middling value from each column itself, so that whole numbers stay exact."""
    if not design.spec.intercept:
        return np.zeros(design.x.shape[1] + 1)
    some = slice(None, None, len(y) // SHIFT_ROWS + 1)
    ordered = np.sort(np.column_stack([design.x[some], y[some]]), axis=0)
    return np.concatenate([[0.0], ordered[len(ordered) // 2, 1:]])


def triangle(rows: Floats, runner: _core.Runner) -> Floats:
    rows = np.asfortranarray(rows)
    return _core.qr_triangle(runner, rows[:, :-1], rows[:, -1], None, [0.0] * rows.shape[1])


def _check_range(reduced: Reduced) -> None:
    with np.errstate(all="ignore"):
        sizes = reduced.norms / math.sqrt(reduced.n)
    for column, size in enumerate(sizes.tolist()):
        if size and not SMALLEST < size < LARGEST:
            name = [*reduced.spec.columns, reduced.spec.response.text][column]
            raise InputError(
                f"The values of {name} are too {'small' if size < 1 else 'large'} for least "
                f"squares. Rescale them to a size between {SMALLEST:g} and {LARGEST:g}."
            )
