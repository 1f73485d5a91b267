"""Stepwise selection."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import polars as pl

from unioda.checks import check_choice, check_share
from unioda.data.columns import Missing
from unioda.data.design import build_design
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression.least_squares import response
from unioda.regression.plain import defined, plain_fields
from unioda.regression.result import Regression
from unioda.regression.sandwich import COVARIANCES
from unioda.regression.selection.pool import Candidates, Names, Pool, Terms, in_order
from unioda.regression.selection.subsets import penalty
from unioda.runtime import running

ALPHA = 0.20
DIRECTIONS = ("both", "forward", "backward")
FIGURES = ("rss", "r2", "adjusted_r2", "aic", "bic")
PATH: dict[str, Any] = {
    "step": pl.Int64,
    "action": pl.String,
    "term": pl.String,
    "df": pl.Int64,
    **dict.fromkeys(["f", "p_value", *FIGURES], pl.Float64),
}


@dataclass(frozen=True)
class Plan:
    """How a walk starts and moves. Without an `alpha`, the `penalty` decides."""

    alpha: float | None = ALPHA
    penalty: float = 0.0
    adds: bool = True
    removes: bool = True
    starts_full: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Stepwise(Presentable):
    """Where a stepwise walk ended, and how it got there.

    Attributes
    ----------
    regression : Regression
        The chosen model, whose `terms` and `formula` are here too.
    path : polars.DataFrame
        The start and each move, with the term's F test and the model's figures after it.
    direction, criterion, alpha, forced
        The rules of the walk.

    Examples
    --------
    >>> walk = unioda.stepwise("PID ~ age + selfLR + ClinLR", "examples/anes96.csv")
    >>> walk.path["term"].to_list()
    [None, 'selfLR', 'ClinLR', 'age']
    """

    regression: Regression
    path: pl.DataFrame
    direction: str
    criterion: str
    alpha: float | None
    forced: tuple[str, ...]

    @property
    def terms(self) -> tuple[str, ...]:
        return self.regression.terms

    @property
    def formula(self) -> str:
        return self.regression.formula

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, "formula", "terms", *vars(self))


@public
def stepwise(
    formula: str,
    data: Data,
    *,
    direction: str = "both",
    criterion: str = "p",
    alpha: float = ALPHA,
    start: str | None = None,
    force: Names = None,
    missing: Missing = None,
    weights: Any = None,
    counts: Any = None,
    clusters: Any = None,
    strata: Any = None,
    covariance: str = "auto",
    id: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Stepwise:
    """Adds or removes one term at a time, on the rows complete for all of them.

    Parameters
    ----------
    direction : str
        "both", "forward" or "backward".
    criterion : str
        "p" keeps a term whose p, by the test of `ols`, is below `alpha`. "aic" and "bic" make the
        move that lowers that figure most.
    alpha : float
        The p-value to enter and to stay.
    start : str, optional
        Where a walk in both directions starts: "empty", the default, or "full". From the empty
        model there may be more candidates than rows.

    Returns
    -------
    Stepwise

    Examples
    --------
    >>> survey = "examples/anes96.csv"
    >>> unioda.stepwise("PID ~ TVnews + selfLR + ClinLR", survey, alpha=0.01).formula
    'PID ~ selfLR + ClinLR'
    """
    check_choice("direction", direction, DIRECTIONS)
    check_choice("criterion", criterion, ["p", "aic", "bic"])
    check_choice("covariance", covariance, COVARIANCES)
    alpha = check_share("alpha", alpha)
    usual = "full" if direction == "backward" else "empty"
    start = usual if start is None else check_choice("start", start, ["empty", "full"])
    if direction != "both" and start != usual:
        raise InputError(
            f"A {direction} walk from start={start!r} cannot move. Use direction='both'."
        )
    sampling = Sampling(weights, counts, clusters, strata)
    design = build_design(formula, data, sampling, missing=missing, id=id, wide=start == "empty")
    candidates = Candidates.of(design.spec, force)
    plan = Plan(
        alpha if criterion == "p" else None,
        penalty(criterion, design.n),
        adds=direction != "backward",
        removes=direction != "forward",
        starts_full=start == "full",
    )
    with running("Stepwise", threads, progress) as runner:
        pool = Pool.of(design, response(design), covariance, runner)
        names, path = walk(pool, candidates, plan)
        again = pool.repeating(functools.partial(_end_of_walk, candidates, plan))
        regression = pool.chosen(names, "stepwise", again)
    return Stepwise(regression, path, direction, criterion, plan.alpha, candidates.forced)


def _end_of_walk(candidates: Candidates, plan: Plan, pool: Pool) -> Terms:
    return walk(pool, candidates, plan)[0]


def walk(pool: Pool, candidates: Candidates, plan: Plan) -> tuple[Terms, pl.DataFrame]:
    """The terms that the walk ends with, and its path."""
    by_design = plan.alpha is None and pool.design.units.is_complex and pool.tests_by_design
    model = set(candidates.names(range(len(candidates.free)) if plan.starts_full else ()))
    start, moves = (_design_moves if by_design else _core_moves)(pool, candidates, plan, model)
    rows = [{"step": 0, "action": "start", **start}]
    for number, (name, df, f, p_value, after) in enumerate(moves, 1):
        move = {"step": number, "action": "remove" if name in model else "add", "term": name}
        rows.append({**move, "df": df, "f": defined(f), "p_value": defined(p_value), **after})
        model ^= {name}
    return in_order(candidates.spec, model), pl.DataFrame(rows, schema=PATH)


_Figures = dict[str, float | None]
_Moves = tuple[_Figures, list[tuple[str, int, float, float, _Figures]]]
"""The first model's figures. Then each move's term, df, F and p, and the figures after it."""


def _core_moves(pool: Pool, candidates: Candidates, plan: Plan, _: set[str]) -> _Moves:
    rows = pool.sandwich_rows if plan.alpha else None
    first, steps = candidates.core().stepwise(pool.runner, pool.for_core, plan, rows)
    return pool.reduced.figures(*first), [
        (candidates.free[place].name, df, f, p_value, pool.reduced.figures(*after))
        for place, _added, df, f, p_value, after in steps
    ]


def _design_moves(pool: Pool, candidates: Candidates, plan: Plan, start: set[str]) -> _Moves:
    """A walk by AIC or BIC in a complex sample, where each coefficient has its design effect."""

    def figures(model: frozenset[str]) -> _Figures:
        return {name: getattr(pool.fit(model), name) for name in FIGURES}

    visited, moves = [frozenset(start)], []
    while name := _next_move(pool, candidates, plan, visited[-1]):
        if (model := visited[-1] ^ {name}) in visited:
            break
        visited.append(model)
        moves.append((name, *pool.test(model | {name}, name), figures(model)))
    return figures(visited[0]), moves


def _next_move(pool: Pool, candidates: Candidates, plan: Plan, model: frozenset[str]) -> str | None:
    leaving = candidates.removable(model)[::-1] if plan.removes else []
    entering = candidates.addable(model) if plan.adds else []

    def criterion(name: str | None) -> float:
        fit = pool.fit(model if name is None else model ^ {name})
        value = fit.aic if plan.penalty == penalty("aic", fit.n) else fit.bic
        return math.inf if value is None else round(value, 7)

    return min([None, *leaving, *entering], key=criterion)
