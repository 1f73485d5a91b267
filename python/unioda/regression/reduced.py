"""The first pass of least squares, which reduces any number of rows to one triangle."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.data.design import Design
from unioda.data.spec import Spec
from unioda.errors import InputError
from unioda.regression.geometry import defined

SHIFT_ROWS = 64
# Squares, and products of squares with weights, must stay well inside the range of a double.
SMALLEST, LARGEST = 1e-100, 1e100


def row_weights(design: Design) -> Floats | None:
    """Weights times counts."""
    if design.counts is None:
        return design.weights
    counts = design.counts.astype(np.float64)
    return counts if design.weights is None else counts * design.weights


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
    weighted: bool = False
    mean_weight: float = 1.0
    log_weights: float = 0.0

    @cached_property
    def norms(self) -> Floats:
        """The length of each column before the shift."""
        unshifted = self.upper + np.outer(self.upper[:, 0], self.shift)
        norms: Floats = np.hypot.reduce(unshifted, axis=0)
        return norms

    @cached_property
    def squares(self) -> Floats:
        """Each column's sum of squares, about its mean if there is an intercept."""
        squares: Floats = (self.upper[int(self.spec.intercept) :] ** 2).sum(axis=0)
        return squares

    def figures(self, rss: float, rank: int) -> dict[str, float | None]:
        """The figures of any model of this outcome that follow from its RSS and rank."""
        n, start, tss = self.n, int(self.spec.intercept), self.squares[-1]
        with np.errstate(all="ignore"):
            unexplained = min(rss / tss, 1) if rank > start else tss / tss
            deviance = n * (np.log(rss * math.tau / n) + 1) - self.log_weights
        figures = {"rss": rss, "r2": 1 - unexplained}
        if n > rank:
            figures["adjusted_r2"] = 1 - unexplained * (n - start) / (n - rank)
            figures["aic"] = deviance + 2 * (rank + 1)
            figures["bic"] = deviance + math.log(n) * (rank + 1)
        return {name: defined(value) for name, value in figures.items()}

    def select(self, names: Collection[str], runner: _core.Runner) -> Self:
        """The same rows with only these terms."""
        columns = [*term_columns(self.spec, names), -1]
        upper = triangle(self.upper[:, columns], runner)
        return replace(self, spec=self.spec.select(names), upper=upper, shift=self.shift[columns])


def term_columns(spec: Spec, names: Collection[str]) -> list[int]:
    """The design columns of any intercept and of these terms."""
    return [0] * spec.intercept + [j for t in spec.terms if t.name in names for j in t.columns]


def reduce(chunks: Iterable[tuple[Design, Floats]], runner: _core.Runner) -> Reduced:
    """The first pass."""
    first = upper = None
    n = dropped = 0
    total = log_weights = y_sum = 0.0
    for design, y in chunks:
        dropped += design.dropped
        if not len(y):
            continue
        if first is None:
            first = design.spec, design.weights is not None
            shift, unit = _typical(design, y), _unit(design)
        if design.weights is not None:
            scaled = design.weights / unit
            design, logs = design.with_units(weights=scaled), np.log(scaled)
            log_weights += float(logs.sum() if design.counts is None else logs @ design.counts)
        weights = row_weights(design)
        n += design.n
        total += len(y) if weights is None else float(weights.sum())
        with np.errstate(all="ignore"):
            y_sum += float((y if weights is None else y * weights).sum())
        part = _core.qr_triangle(runner, design.x, y, weights, shift.tolist())
        upper = part if upper is None else triangle(np.vstack([upper, part]), runner)
    if first is None or upper is None:
        raise InputError("The data has no rows without a missing value.")
    mean = total / n
    reduced = Reduced(
        spec=first[0],
        upper=upper / math.sqrt(mean),
        shift=shift,
        n=n,
        dropped=dropped,
        y_mean=y_sum / total,
        weighted=first[1],
        mean_weight=mean * unit,
        log_weights=log_weights - n * math.log(mean),
    )
    _check_range(reduced)
    return reduced


def _unit(design: Design) -> float:
    return 1.0 if design.weights is None else float(design.weights.max())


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
