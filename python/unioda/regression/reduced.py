"""The first pass of least squares, which reduces any number of rows to one triangular matrix.

The triangle is R in the QR factorisation of the predictors and the outcome. It determines the
coefficients and their classical errors, for the whole model and for any subset of its terms.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats
from unioda.data.design import Design
from unioda.data.provenance import NO_PROVENANCE, Provenance
from unioda.data.spec import Spec
from unioda.errors import InputError
from unioda.regression.hypotheses import complement
from unioda.regression.linear import Aliases, Geometry, constant_columns
from unioda.regression.plain import defined
from unioda.regression.survey import Survey, tally

SHIFT_ROWS = 64
# Squares, and products of squares with weights, must stay well inside the range of a double.
SMALLEST, LARGEST = 1e-100, 1e100
ROUNDING = 4 * np.finfo(np.float64).eps


def with_intercept(design: Design) -> Design:
    """Returns the design with a column of ones put first in its matrix, or the design unchanged if
    it already has an intercept."""
    if design.spec.intercept:
        return design
    x = np.asfortranarray(np.column_stack([np.ones(len(design.x)), design.x]))
    spec = replace(design.spec, intercept=True).with_terms(design.spec.terms)
    return replace(design, x=x, spec=spec)


@dataclass(eq=False)
class Reduced:
    """A fixed-size summary of the rows from which least squares can be solved: the triangular
    factor R of their QR factorisation, and a few totals. Weights are scaled to average 1.

    Arrays have an entry for each design column, and then one for the outcome.
    """

    spec: Spec
    upper: Floats
    """The upper triangular factor R of the matrix of design columns and outcome, after `shift` has
    been subtracted from each column."""
    shift: Floats
    n: int
    dropped: int
    y_mean: float
    mean_weight: float = 1.0
    log_weights: float = 0.0
    """The sum of the logarithms of the cases' weights, which the likelihood needs."""
    survey: Survey | None = None
    provenance: Provenance = NO_PROVENANCE

    @np.errstate(all="ignore")
    def __post_init__(self) -> None:
        unshifted = self.upper + np.outer(self.upper[:, 0], self.shift)
        self.norms: Floats = np.hypot.reduce(unshifted, axis=0)
        """The weighted Euclidean length of each design column and of the outcome, before `shift`
        was subtracted."""
        ones = self.upper[:, list(constant_columns(self.spec))].sum(axis=1)
        self.constant: Floats = ones / (np.hypot.reduce(ones) or 1)
        """A column of ones as a unit vector in the coordinates of the triangular factor. The vector
        is all zeros if the model cannot fit a constant."""
        self.centred: Floats = self.upper - np.outer(self.constant, self.constant @ self.upper)
        """The triangular factor with each column's mean removed. If the model cannot fit a
        constant, nothing is removed."""
        self.squares: Floats = (self.centred**2).sum(axis=0)
        """The sum of squares of each centred column."""
        self.means: Floats = self.shift + self.constant @ self.upper / math.sqrt(self.n)
        self.sds: Floats = np.sqrt(self.squares / max(self.n - 1, 1))

    def figures(self, rss: float, rank: int, effective: float = 0) -> dict[str, float | None]:
        """Returns, by name, the RSS, R², adjusted R², AIC and BIC of a model of this outcome that
        has the given residual sum of squares and `rank` coefficients.

        Under clusters or strata each coefficient overfits by its design effect. `effective` is the
        sum of those design effects, which then takes the rank's place in the penalties (Lumley and
        Scott 2015). An `effective` of 0 leaves the rank in use.
        """
        n = self.n
        constants = int(self.constant.any())
        tss = self.squares[-1]
        with np.errstate(all="ignore"):
            unexplained = min(rss / tss, 1) if rank > constants else tss / tss
            deviance = n * (np.log(rss * math.tau / n) + 1) - self.log_weights
        figures = {"rss": rss, "r2": 1 - unexplained}
        if n > rank:
            figures["adjusted_r2"] = 1 - unexplained * (n - constants) / (n - rank)
            parameters = effective if effective > 0 else rank
            size = n * rank / effective if effective > 0 else n
            figures["aic"] = deviance + 2 * (parameters + 1)
            figures["bic"] = deviance + math.log(size) * (parameters + 1)
        return {name: defined(value) for name, value in figures.items()}

    def select(self, names: Collection[str], runner: _core.Runner) -> Self:
        """Returns the summary of the same rows for a model with only the named terms and any
        intercept. No pass over the rows is needed."""
        columns = [*term_columns(self.spec, names), -1]
        upper = triangle(self.upper[:, columns], runner)
        return replace(self, spec=self.spec.select(names), upper=upper, shift=self.shift[columns])

    def aliases(self, kept: Sequence[int]) -> Aliases | None:
        """Returns the linear relations by which the design columns at the positions `kept`
        determine the collinear columns that a fit left out, or None if the fit kept every
        column."""
        width = len(self.spec.columns)
        if len(kept) == width:
            return None
        left_out = np.setdiff1d(np.arange(width), kept)
        upper = self.upper[:, :-1]
        q, r = np.linalg.qr(upper[:, list(kept)])
        vectors = np.eye(width)[:, left_out]
        vectors[list(kept)] = -np.linalg.solve(r, q.T @ upper[:, left_out])
        # A column may be left out for being only nearly collinear. Training rows must still pass.
        leftover = np.linalg.norm(upper @ vectors, axis=0)
        vectors[0] -= self.shift[:-1] @ vectors
        sizes = self.norms[:-1] / np.sqrt(self.n)
        scales = np.maximum(sizes @ np.abs(vectors), 2 * leftover / Aliases.TOLERANCE)
        return Aliases(vectors / np.where(scales > 0, scales, 1), np.where(sizes > 0, sizes, 1))


def term_columns(spec: Spec, names: Collection[str]) -> list[int]:
    """Returns the positions in the design matrix of the intercept, if there is one, and of every
    column of the named terms."""
    columns = [column for term in spec.terms if term.name in names for column in term.columns]
    return [0, *columns] if spec.intercept else columns


@dataclass(eq=False)
class Reducer:
    """Accumulates chunks of rows into a `Reduced`, the summary from which least squares is solved.
    Separate reducers can take parts of the data, in any process, and then be merged."""

    spec: Spec | None = None
    """The description of the design's columns. It is None until a chunk with a complete row
    arrives, and that chunk also sets `shift` and `weight_scale`."""
    shift: Floats = field(default_factory=lambda: np.empty(0))
    weight_scale: float = 1.0
    """The number by which every weight is divided, so that squared weights cannot overflow."""
    upper: Floats | None = None
    n: int = 0
    dropped: int = 0
    mass: float = 0.0
    """The total weight of the cases."""
    y_sum: float = 0.0
    log_weights: float = 0.0
    tallies: list[pl.DataFrame] = field(default_factory=list)
    provenances: list[Provenance] = field(default_factory=list)

    def add(self, design: Design, y: Floats, runner: _core.Runner) -> None:
        self.dropped += design.dropped
        self.provenances.append(design.provenance)
        if design.units.is_complex:
            self.tallies.append(tally(design.units))
        if not len(y):
            return
        if self.spec is None:
            self.spec = design.spec
            self.shift = _typical(design, y)
            self.weight_scale = 1.0 if design.weights is None else float(design.weights.max())
        if design.weights is not None:
            scaled = design.weights / self.weight_scale
            design = design.with_units(weights=scaled)
            logs = np.log(scaled)
            self.log_weights += float(logs.sum() if design.counts is None else logs @ design.counts)
        masses = design.units.masses
        self.n += design.n
        self.mass += len(y) if masses is None else float(masses.sum())
        with np.errstate(all="ignore"):
            self.y_sum += float((y if masses is None else y * masses).sum())
        self._fold_in(_core.qr_triangle(runner, design.x, y, masses, self.shift.tolist()), runner)

    def merge(self, part: Self, runner: _core.Runner) -> None:
        self.dropped += part.dropped
        self.provenances += part.provenances
        self.tallies += part.tallies
        if part.upper is None:
            return
        if self.spec is None:
            self.spec = part.spec
            self.shift = part.shift
            self.weight_scale = part.weight_scale
        ratio = part.weight_scale / self.weight_scale
        self.n += part.n
        self.mass += part.mass * ratio
        self.y_sum += part.y_sum * ratio
        self.log_weights += part.log_weights + part.n * math.log(ratio)
        moved = part.upper + np.outer(part.upper[:, 0], part.shift - self.shift)
        self._fold_in(moved * math.sqrt(ratio), runner)

    def _fold_in(self, upper: Floats, runner: _core.Runner) -> None:
        """Updates the running triangular factor with `upper`, the triangular factor of further
        rows."""
        self.upper = (
            upper if self.upper is None else triangle(np.vstack([self.upper, upper]), runner)
        )

    def reduced(self) -> Reduced:
        if self.spec is None or self.upper is None:
            raise InputError("The data has no rows without a missing value.")
        mean = self.mass / self.n
        reduced = Reduced(
            spec=self.spec,
            upper=self.upper / math.sqrt(mean),
            shift=self.shift,
            n=self.n,
            dropped=self.dropped,
            y_mean=self.y_sum / self.mass,
            mean_weight=mean * self.weight_scale,
            log_weights=self.log_weights - self.n * math.log(mean),
            survey=Survey(self.tallies) if self.tallies else None,
            provenance=Provenance.total(self.provenances),
        )
        _check_range(reduced)
        return reduced


def reduce(chunks: Iterable[tuple[Design, Floats]], runner: _core.Runner) -> Reduced:
    """Reads chunks of rows once, and returns the summary from which least squares is solved.

    Each chunk is a design and the values of its outcome.
    """
    reducer = Reducer()
    for design, y in chunks:
        reducer.add(design, y, runner)
    return reducer.reduced()


class Solution(NamedTuple):
    """The least-squares coefficients solved from a summary of the rows (a `Reduced`), with their
    residual sum of squares and classical covariance."""

    estimates: Floats
    rss: float
    variance: float
    """The variance of the residuals, or NaN if they have no degrees of freedom."""
    geometry: Geometry
    perfect_rss: float
    """The largest residual sum of squares that rounding error alone could produce. A fit whose
    `rss` is no larger counts as perfect."""
    slopes: Floats
    """The hypothesis that every slope is zero, in the form that `hypotheses.f_test` takes:
    orthonormal columns that span every direction of the fit except that of a constant."""


def solve(reduced: Reduced) -> Solution:
    """Solves a summary of the rows for the least-squares coefficients. A design column that is
    collinear with earlier columns is left out, and gets a coefficient of 0."""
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
    slopes = np.eye(len(kept))[:, int(reduced.spec.intercept) :]
    if not reduced.spec.intercept and reduced.constant.any():
        constant = reduced.constant @ reduced.upper[:, kept] @ geometry.inverse
        slopes = complement(constant[:, None])
    return Solution(estimates, rss, variance, geometry, perfect_rss, slopes)


def _typical(design: Design, y: Floats) -> Floats:
    """Returns a value to subtract from each design column and from the outcome, so that the QR
    factorisation loses less to rounding.

    Each value is a middling entry of its own column, so that whole numbers stay exact. The value is
    0 for the intercept, and for every column of a model without an intercept.
    """
    if not design.spec.intercept:
        return np.zeros(design.x.shape[1] + 1)
    some = slice(None, None, len(y) // SHIFT_ROWS + 1)
    ordered = np.sort(np.column_stack([design.x[some], y[some]]), axis=0)
    return np.concatenate([[0.0], ordered[len(ordered) // 2, 1:]])


def triangle(rows: Floats, runner: _core.Runner) -> Floats:
    """Returns the upper triangular factor R of the QR factorisation of the matrix `rows`."""
    rows = np.asfortranarray(rows)
    return _core.qr_triangle(runner, rows[:, :-1], rows[:, -1], None, [0.0] * rows.shape[1])


def _check_range(reduced: Reduced) -> None:
    """Refuses a column whose squares would overflow or underflow."""
    for column, norm in enumerate(reduced.norms.tolist()):
        size = norm / math.sqrt(reduced.n)
        if size and not SMALLEST < size < LARGEST:
            name = [*reduced.spec.columns, reduced.spec.response.text][column]
            raise InputError(
                f"The values of {name} are too {'small' if size < 1 else 'large'} for least "
                f"squares. Rescale them to a size between {SMALLEST:g} and {LARGEST:g}."
            )
