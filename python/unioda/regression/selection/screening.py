"""One round of screening: best subsets, stepwise walks, purposeful steps, and their verdict."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from unioda.regression.plain import plain_fields
from unioda.regression.selection.pool import Candidates, Pool, Terms, in_order
from unioda.regression.selection.steps import Plan, walk
from unioda.regression.selection.subsets import search, too_large

CONFOUNDING = 0.20
"""A term stays if removing it moves a significant coefficient by more than this share."""
SIGNS = {"cp": 1, "aic": 1, "adjusted_r2": -1, "press": 1}
"""The measures of fit. Times its sign, a lower one is better."""

Record = Callable[[str, str, str | None, str], None]
"""Logs a step's segment, action, term and reason."""


@dataclass(frozen=True, eq=False)
class Screening:
    subsets: pl.DataFrame | None
    """The best model of each size, or None if there were too many candidates."""
    models: pl.DataFrame
    """Each `method`'s model with its figures, and its `mean_rank` on the measures of fit."""
    agreement: pl.DataFrame
    """For each `term`, whether each method kept it, its `votes`, and whether it was `chosen`."""
    terms: Terms
    """Those of the model with the best mean rank."""

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, *vars(self))


def screen(pool: Pool, candidates: Candidates, alpha: float, record: Record) -> Screening:
    proposals: dict[str, Terms] = {}
    subsets = None
    if reason := too_large(candidates, pool.reduced.n):
        record("A", "skip", None, reason)
    elif not (best := search(pool, candidates, criterion="aic")):
        record("A", "skip", None, "There are too few cases to compare any subsets.")
    else:
        subsets = pool.criteria(best)
        for measure in "cp", "aic", "adjusted_r2":
            proposals[measure] = tuple(subsets["terms"][int(_losses(subsets, measure).argmin())])
            record("A", "propose", None, f"Best subset by {measure}: {sum_of(proposals[measure])}.")
    plans = {
        "forward": Plan(alpha, removes=False),
        "backward": Plan(alpha, adds=False, starts_full=True),
        "stepwise": Plan(alpha),
    }
    for method, plan in plans.items():
        proposals[method], path = walk(pool, candidates, plan)
        for step in path.to_dicts()[1:]:
            record("B", step["action"], step["term"], f"{method}: {_p(step['p_value'])}.")
        record("B", "propose", None, f"By {method} selection: {sum_of(proposals[method])}.")
    start = set().union(*proposals.values())
    proposals["purposeful"] = _Purposeful(pool, candidates, alpha, record).run(start)

    models, chosen = ranked(pool, proposals)
    record("D", "choose", None, f"Best mean rank on the measures of fit: {sum_of(chosen)}.")
    names = candidates.names(range(len(candidates.free)))
    kept = {method: [name in terms for name in names] for method, terms in proposals.items()}
    agreement = [
        pl.Series("term", names, pl.String),
        *(pl.Series(method, flags, pl.Boolean) for method, flags in kept.items()),
        pl.Series("votes", [sum(flags) for flags in zip(*kept.values(), strict=True)], pl.Int64),
        pl.Series("chosen", [name in chosen for name in names], pl.Boolean),
    ]
    return Screening(subsets, models, pl.DataFrame(agreement), chosen)


def ranked(pool: Pool, proposals: dict[str, Terms]) -> tuple[pl.DataFrame, Terms]:
    """The proposals' figures, and the one that ranks best over them. A tie goes to the smaller."""
    models = list(proposals.values())
    frame = pool.criteria(models)
    distinct = [models.index(terms) for terms in dict.fromkeys(models)]
    losses = np.array([_losses(frame, measure) for measure in SIGNS])
    ranks = 1 + (losses[:, :, None] > losses[:, None, distinct]).sum(axis=2).mean(axis=0)
    best = min(distinct, key=lambda index: (ranks[index], frame["df"][index]))
    columns = [pl.Series("method", list(proposals)), *frame, pl.Series("mean_rank", ranks)]
    return pl.DataFrame(columns), models[best]


def _losses(frame: pl.DataFrame, measure: str) -> Any:
    return np.nan_to_num(frame[measure].to_numpy() * SIGNS[measure], nan=np.inf)


def sum_of(terms: Collection[str]) -> str:
    return " + ".join(terms) or "no terms"


def _p(value: float | None) -> str:
    return "p is undefined" if value is None else f"p = {value:.2g}"


@dataclass(frozen=True)
class _Purposeful:
    """The steps that an analyst would take from the terms that any other method kept."""

    pool: Pool
    candidates: Candidates
    alpha: float
    record: Record

    def run(self, model: set[str]) -> Terms:
        spec = self.candidates.spec
        self.record("C", "start", None, f"Kept by some method: {sum_of(in_order(spec, model))}.")
        confounders: set[str] = set()
        seen = {frozenset(model)}
        while move := self._removal(model, confounders) or self._entry(model):
            name, reason = move
            if (moved := frozenset(model ^ {name})) in seen:
                break
            self.record("C", "remove" if name in model else "add", name, reason)
            seen.add(moved)
            model = set(moved)
        self.record("C", "propose", None, f"By purposeful steps: {sum_of(in_order(spec, model))}.")
        return in_order(spec, model)

    def _removal(self, model: set[str], confounders: set[str]) -> tuple[str, str] | None:
        outer = [name for name in self.candidates.removable(model) if name not in confounders]
        p_values = {name: self.pool.p_value(model, name) for name in reversed(outer)}
        for name in sorted(p_values, key=lambda name: -p_values[name]):
            if not p_values[name] > self.alpha:
                break
            if not (shifted := self._confounded(model, name)):
                return name, f"{_p(p_values[name])}, and no significant coefficient depends on it."
            confounders.add(name)
            self.record("C", "keep", name, f"{_p(p_values[name])}, but without it {shifted}.")
        return None

    def _confounded(self, model: set[str], name: str) -> str | None:
        """How removing the term would move a significant coefficient, if by much."""
        before, after = map(self.pool.trial_fit, (model, model - {name}))
        if before.df_model == after.df_model:
            return None
        # The parts of an interaction change their meaning with it, so their coefficients must move.
        interacting = {f.uncentred for t in before.spec.terms if t.factors[1:] for f in t.factors}
        plain_terms = [t for t in after.spec.terms if t.factors[0].uncentred not in interacting]
        old = {row["term"]: row for row in before.coefficients.to_dicts()}
        for column in (column for term in plain_terms for column in term.columns):
            row = old.get(after.spec.columns[column])
            if row and row["p_value"] is not None and row["p_value"] < 0.05:
                change = abs(after.estimates[column] / row["estimate"] - 1)
                if change > CONFOUNDING:
                    return f"the coefficient of {row['term']} moves by {change:.0%}"
        return None

    def _entry(self, model: set[str]) -> tuple[str, str] | None:
        ready = self.candidates.addable(model)
        p_values = {name: self.pool.p_value({*model, name}, name) for name in ready}
        name = min(ready, key=p_values.__getitem__, default=None)
        if name is None or not p_values[name] < self.alpha:
            return None
        return name, f"{_p(p_values[name])} beside the terms now in the model."
