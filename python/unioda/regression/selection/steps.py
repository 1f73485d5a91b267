"""Stepwise selection."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from unioda import _core
from unioda.checks import check_choice, check_share
from unioda.data.columns import Missing
from unioda.data.design import build_design
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression.geometry import defined, plain
from unioda.regression.least_squares import COVARIANCES, response
from unioda.regression.result import Regression
from unioda.regression.selection.pool import Candidates, Names, Pool
from unioda.regression.selection.subsets import penalty
from unioda.runtime import running

ALPHA = 0.20
DIRECTIONS = ("both", "forward", "backward")
PATH: dict[str, Any] = {
    "step": pl.Int64,
    "action": pl.String,
    "term": pl.String,
    "df": pl.Int64,
    **dict.fromkeys(["f", "p_value", "rss", "r2", "adjusted_r2", "aic", "bic"], pl.Float64),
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
    """Where a stepwise walk ended, and how it got there."""

    regression: Regression
    path: pl.DataFrame
    """The start and each move, with the term's partial F test and the model's figures after it."""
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
        names = ("formula", "terms", "direction", "criterion", "alpha", "forced")
        return {name: plain(getattr(self, name)) for name in names} | {
            "path": self.path.to_dicts(),
            "regression": self.regression.to_dict(),
        }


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
    covariance: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Stepwise:
    """Adds or removes one term at a time, on the rows complete for all of them.

    `criterion` is "p" (a term stays if its p is below `alpha`), "aic" or "bic". A walk in both
    directions starts from the "empty" model, unless `start` is "full".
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
    design = build_design(formula, data, Sampling(weights, counts), missing=missing)
    candidates = Candidates.of(design.spec, force)
    plan = Plan(
        alpha if criterion == "p" else None,
        penalty(criterion, design.n),
        adds=direction != "backward",
        removes=direction != "forward",
        starts_full=start == "full",
    )
    with running("Stepwise", threads, progress) as runner:
        pool = Pool.of(design, response(design), runner)
        names, path = walk(pool, candidates, plan, runner)
        regression = pool.chosen(names, "stepwise", runner, covariance)
    return Stepwise(regression, path, direction, criterion, plan.alpha, candidates.forced)


def walk(
    pool: Pool, candidates: Candidates, plan: Plan, runner: _core.Runner
) -> tuple[tuple[str, ...], pl.DataFrame]:
    """The terms that the walk ends with, and its path."""
    first, steps = candidates.core().stepwise(runner, pool.for_core, plan)
    chosen = set(range(len(candidates.free)) if plan.starts_full else ())
    rows = [{"step": 0, "action": "start", **pool.reduced.figures(*first)}]
    for number, (place, added, df, f, p_value, after) in enumerate(steps, 1):
        chosen ^= {place}
        move = {"action": "add" if added else "remove", "term": candidates.free[place].name}
        test = {"df": df, "f": defined(f), "p_value": defined(p_value)}
        rows.append({"step": number, **move, **test, **pool.reduced.figures(*after)})
    return candidates.names(chosen), pl.DataFrame(rows, schema=PATH)
