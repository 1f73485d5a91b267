"""The score that `fit` learns under `estimator="flexible"`, from a curve in each predictor and from
their interactions. This module fits the score, tabulates each predictor's effect on it, and writes
it as an expression for export."""

import functools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats
from unioda.data.design import Design
from unioda.data.levels import Outcome
from unioda.data.spec import NEW_LEVEL, Spec
from unioda.data.symbols import DesignSymbols
from unioda.dates import printed_cut
from unioda.errors import InputError
from unioda.regression.draws import permutation
from unioda.regression.interaction import factor_values, movable, moved_to
from unioda.regression.plain import plain_fields
from unioda.regression.scorer import Scorer
from unioda.regression.training import Training
from unioda.symbolic import Symbol, call, match, symbol

MAX_COLUMNS = 1_000
MAX_LEVELS = 200
AVERAGED_ROWS = 500
GRID_POINTS = 20
MOST_TRACED = 30
_EFFECTS = {
    "term": pl.String,
    "x": pl.Float64,
    "label": pl.String,
    "share": pl.Float64,
    "expected": pl.Float64,
}

Aim = str | list[float]
"""The goal that a flexible score is tuned for: "balance" to count every outcome level equally,
"mean" to predict the outcome's mean, or a matrix of gains, flattened row by row, with a row for
each actual level and a column for each predicted level."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FlexibleScore(Scorer):
    """The fitted score of `fit(..., estimator="flexible")`, available as `model.regression`.

    The score combines a curve in each predictor with interactions, and the model's cutpoints divide
    it into predicted levels.

    Its coefficients are shrunk by amounts that the data chose, so it offers no tests of them.

    Attributes
    ----------
    effects : polars.DataFrame
        For each `term`, the outcome's `expected` value if every case had the value `x`, or the
        category `label`, and the `share` of the cases that are nearest to that.
    importance : polars.DataFrame
        For each `term`, the `lowest` and `highest` of those expected values, and their `spread`
        (a standard deviation over the cases), greatest first.

    Examples
    --------
    >>> model = unioda.fit("PID ~ age + selfLR", "examples/anes96.csv", estimator="flexible",
    ...                    permutations=0, validate=None)
    >>> model.regression.importance["term"].to_list()
    ['selfLR', 'age']
    """

    parts: Mapping[str, Any]
    """The fitted parameters, in the form in which the Rust core returns and accepts them. They
    include the knots of each predictor's curve, and coefficients for the logit of each outcome
    level."""
    _design: Design | None = None
    """The training rows, from which `effects` is computed. A loaded model has None."""
    _effects: pl.DataFrame | None = None
    """The value of `effects`, kept for a score that has no rows to compute it from."""

    def score_rows(self, x: Floats, runner: _core.Runner | None = None) -> Floats:
        return _core.flexible_scores(runner or _core.Runner(), np.asfortranarray(x), self.parts)

    @functools.cached_property
    def effects(self) -> pl.DataFrame:
        if self._design is None:
            return pl.DataFrame([] if self._effects is None else self._effects.to_dicts(), _EFFECTS)
        return pl.DataFrame(
            list(_partial_dependence(self._design, self.parts)), _EFFECTS, orient="row"
        )

    @functools.cached_property
    def importance(self) -> pl.DataFrame:
        expected = pl.col("expected")
        share = pl.col("share")
        spread = (share * (expected - (share * expected).sum()) ** 2).sum().sqrt()
        terms = self.effects.group_by("term", maintain_order=True)
        ranges = terms.agg(lowest=expected.min(), highest=expected.max(), spread=spread)
        return ranges.sort("spread", descending=True, maintain_order=True)

    def symbolic(self) -> Symbol:
        """The score as an expression, for export."""
        columns = DesignSymbols(self.spec).columns()
        return call(columns, partial(_scores, self.parts), partial(_formula, self.parts))

    def without_rows(self) -> Self:
        return replace(self, _design=None, _effects=self.effects)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | plain_fields(self, "parts", "effects")


def flexible_score(
    design: Design, outcome: Outcome, aim: Aim, runner: _core.Runner
) -> FlexibleScore:
    """Fits and returns the score of `estimator="flexible"`, which predicts the outcome from curves
    in the design's columns and their interactions. `aim` is the goal that the score is tuned
    for."""
    columns = design.x.shape[1]
    levels = len(outcome.levels)
    if columns > MAX_COLUMNS or levels > MAX_LEVELS:
        raise InputError(
            f"The flexible score takes at most {MAX_COLUMNS:,} columns and {MAX_LEVELS} levels, "
            f"and here there are {columns:,} and {levels:,}. Use fewer terms, or merge categories."
        )
    training = Training.of(outcome, design.units)
    parts = _core.flexible_fit(runner, design.x, training, aim, pools_of(design.spec))
    return FlexibleScore(
        **Scorer.fields_of(design), estimator="flexible", parts=parts, _design=design
    )


def pools_of(spec: Spec) -> list[dict[str, int]]:
    """The design column and the number of levels of each pooled factor, as the core takes them."""
    pooled = (term for term in spec.terms if term.factors[0].is_pooled)
    return [{"column": term.start, "levels": len(term.factors[0].levels or ())} for term in pooled]


def _partial_dependence(design: Design, parts: Mapping[str, Any]) -> Iterator[tuple[Any, ...]]:
    """Yields the rows of the table `FlexibleScore.effects`.

    Each row gives the expected outcome when one predictor is set to one value, averaged over up to
    `AVERAGED_ROWS` random training rows. `parts` has the fitted parameters of the score.
    """
    spec = design.spec
    if not (factors := movable(spec)):
        return
    masses = design.units.masses
    masses = np.ones(len(design.x)) if masses is None else masses
    rows = permutation(len(masses))[:AVERAGED_ROWS]
    of_all_rows = factor_values(spec, design.x)
    averaged = factor_values(spec, design.x[rows])
    runner = _core.Runner()
    for factor in factors:
        values = of_all_rows[factor.name]
        if factor.levels is None:
            grid = np.unique(values)
            if len(grid) > GRID_POINTS:
                shares = np.linspace(0.01, 0.99, GRID_POINTS)
                grid = np.unique(np.quantile(values, shares, weights=masses, method="inverted_cdf"))
            nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, values)
            sizes = np.bincount(nearest, masses, len(grid))
        else:
            sizes = np.bincount(values.astype(np.intp), masses, len(factor.levels))
            commonest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_TRACED])
            grid = commonest.astype(np.float64)
            sizes = sizes[commonest]
        for value, share in zip(grid.tolist(), sizes / sizes.sum(), strict=True):
            x = spec.fill(averaged | moved_to(spec, factor, value), len(rows))
            expected = _core.flexible_scores(runner, x, {**parts, "gains": None})
            label = None if factor.levels is None else str(factor.levels[int(value)])
            if factor.expression.word in spec.dates:
                label = printed_cut(value, (value, value), spec.dates[factor.expression.word])
            yield factor.name, value, label, share, np.average(expected, weights=masses[rows])


def _scores(parts: Mapping[str, Any], x: Floats) -> Floats:
    """The score of each row of the design matrix `x`, or NaN for a row that is not all finite."""
    is_known: Any = np.isfinite(x).all(axis=1)
    x = np.asfortranarray(np.where(is_known[:, None], x, 0.0))
    return np.where(is_known, _core.flexible_scores(_core.Runner(), x, parts), np.nan)


def _formula(parts: Mapping[str, Any], columns: Sequence[Symbol]) -> Any:
    """The score as an expression of the design's columns. It repeats the arithmetic of the core."""
    values = parts["values"]
    logits = _logits(columns, parts)
    most = _greatest(logits)
    gains: list[Any] = [np.exp(np.fmax(logit - most, -200.0)) for logit in logits]

    def mean(shares: list[Any]) -> Any:
        return _weighted_sum(shares, values) / functools.reduce(operator.add, shares)

    # This is null or NaN unless every column is finite, even one that has no curve.
    zero = _weighted_sum(columns, [0.0] * len(columns))
    if parts["gains"] is None:
        return mean(gains) + zero
    gains = [_weighted_sum(gains, by) for by in np.reshape(parts["gains"], (len(values), -1)).T]
    best = _greatest(gains)
    # A database raises an error on underflow, and a smaller ratio adds nothing.
    sharp = [np.fmax(gain / best, 1e-9) for gain in gains]
    for _ in range(_core.FLEXIBLE_SQUARINGS):
        sharp = [gain * gain for gain in sharp]
    share = _core.FLEXIBLE_SHARP_SHARE
    return share * mean(sharp) + (1 - share) * mean(gains) + zero


def _weighted_sum(terms: Iterable[Any], factors: Iterable[float]) -> Any:
    """The sum of some expressions times their factors, without the leading zero of `sum`."""
    return functools.reduce(operator.add, map(operator.mul, terms, factors))


def _greatest(parts: list[Any]) -> Any:
    """The maximum of some expressions. Halves are compared, so that the result stays shallow."""
    half = len(parts) // 2
    return np.fmax(_greatest(parts[:half]), _greatest(parts[half:])) if half else parts[0]


def _logits(columns: Sequence[Any], parts: Mapping[str, Any]) -> list[Any]:
    """An expression for the logit of each level: a broken line in each column, plus products
    and the effects of pooled categories.

    A broken line is a sum of ramps, one between each two knots, which all the levels share.
    """
    table = np.reshape(parts["logits"], (-1, len(parts["values"])))
    terms = [symbol(1.0)]
    slopes = [table[:1]]
    start = 1
    clipped = []
    for curve in parts["basis"]["curves"]:
        knots = curve["knots"]
        x = columns[curve["column"]]
        terms += [np.fmin(np.fmax(x, low), high) - low for low, high in pairwise(knots)]
        slopes.append(np.diff(table[start : start + len(knots)], axis=0) / np.diff(knots)[:, None])
        clipped.append(np.fmin(np.fmax(x, knots[0]), knots[-1]))
        start += len(knots)
    axes = parts["basis"]["axes"]
    axes = [(clipped[axis["curve"]] - axis["centre"]) / axis["scale"] for axis in axes]
    products = [later * earlier for i, later in enumerate(axes) for earlier in axes[:i]]
    slopes.append(table[start : start + len(products)])
    logits = [_weighted_sum(terms + products, of_level) for of_level in np.vstack(slopes).T]
    start += len(products)
    # A score that was saved by release 0.2.0 has no entry for pools.
    for pool in parts["basis"].get("pools", ()):
        positions = list(map(float, range(NEW_LEVEL, pool["levels"])))
        for level, effects in enumerate(table[start : start + len(positions)].T):
            logits[level] += match(columns[pool["column"]], positions, effects)
        start += len(positions)
    return logits
