"""One round of screening in model building, which has four segments.

Best subsets (A), stepwise walks (B) and purposeful steps (C) each propose models. The proposal
that ranks best on the measures of fit is then chosen (D).
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from unioda.regression.plain import plain_fields
from unioda.regression.selection.pool import Candidates, Pool, Terms, in_order
from unioda.regression.selection.searches import WalkRules, search_subsets, too_large, walk

CONFOUNDING = 0.20
"""Purposeful selection keeps a term as a confounder if removing the term changes a significant
coefficient by more than this share of the coefficient's value."""
SIGNS = {"cp": 1, "aic": 1, "adjusted_r2": -1, "press": 1}
"""The measures by which models are ranked. Each has 1 if lower is better, and -1 if higher is."""

Record = Callable[[str, str, str | None, str], None]
"""A function that logs one step of model building, from its segment, action, term and reason."""


@dataclass(frozen=True, eq=False)
class Screening:
    """The models that each method of selection proposed in a stage of `build_model`, and the one
    chosen.

    Attributes
    ----------
    subsets : polars.DataFrame or None
        The best model of each size, or None if there were too many candidates.
    models : polars.DataFrame
        Each `method`'s model with its figures, and its `mean_rank` on the measures of fit.
    agreement : polars.DataFrame
        For each `term`, whether each method kept it, its `votes`, and whether it was `chosen`.
    """

    subsets: pl.DataFrame | None
    models: pl.DataFrame
    agreement: pl.DataFrame
    terms: Terms
    """The terms of the chosen model, which has the best mean rank."""

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, *vars(self))


def screen(pool: Pool, candidates: Candidates, alpha: float, record: Record) -> Screening:
    """Runs every method of selection on the candidates, and chooses among their models."""
    proposals: dict[str, Terms] = {}
    subsets = None
    if reason := too_large(candidates, pool.reduced.n):
        record("A", "skip", None, reason)
    elif not (best := search_subsets(pool, candidates, "aic", 1, len(candidates.free))):
        record("A", "skip", None, "There are too few cases to compare any subsets.")
    else:
        subsets = pool.criteria(best)
        for measure in "cp", "aic", "adjusted_r2":
            proposals[measure] = tuple(subsets["terms"][int(_losses(subsets, measure).argmin())])
            record("A", "propose", None, f"Best subset by {measure}: {sum_of(proposals[measure])}.")
    walks = {
        "forward": WalkRules(alpha, removes=False),
        "backward": WalkRules(alpha, adds=False, starts_full=True),
        "stepwise": WalkRules(alpha),
    }
    for method, rules in walks.items():
        proposals[method], path = walk(pool, candidates, rules)
        for step in path.to_dicts()[1:]:
            record("B", step["action"], step["term"], f"{method}: {_p_text(step['p_value'])}.")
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
    """A frame of the proposed models' measures of fit, and the terms of the model with the best
    mean rank over those measures. A tie goes to the model with fewer coefficients."""
    models = list(proposals.values())
    frame = pool.criteria(models)
    distinct = [models.index(terms) for terms in dict.fromkeys(models)]
    losses = np.array([_losses(frame, measure) for measure in SIGNS])
    ranks = 1 + (losses[:, :, None] > losses[:, None, distinct]).sum(axis=2).mean(axis=0)
    best = min(distinct, key=lambda index: (ranks[index], frame["df"][index]))
    columns = [pl.Series("method", list(proposals)), *frame, pl.Series("mean_rank", ranks)]
    return pl.DataFrame(columns), models[best]


def _losses(frame: pl.DataFrame, measure: str) -> Any:
    """Returns the column `measure` of a frame of models' measures of fit, signed so that lower is
    better. An undefined value becomes infinity, and so ranks last."""
    return np.nan_to_num(frame[measure].to_numpy() * SIGNS[measure], nan=np.inf)


def sum_of(terms: Collection[str]) -> str:
    """Joins term names as "a + b", for the log of model building. An empty collection gives "no
    terms"."""
    return " + ".join(terms) or "no terms"


def _p_text(value: float | None) -> str:
    return "p is undefined" if value is None else f"p = {value:.2g}"


@dataclass(frozen=True)
class _Purposeful:
    """Purposeful selection: the steps that an analyst would take by hand.

    It removes terms that are neither significant nor confounders, one at a time, and adds any term
    that is significant beside those that remain.
    """

    pool: Pool
    candidates: Candidates
    alpha: float
    record: Record

    def run(self, model: set[str]) -> Terms:
        """Removes and adds terms one at a time, starting from the terms in `model`, and returns the
        names of the final terms. The search stops when no move is left, or before any model would
        recur."""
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
        """Returns the name of the term with the largest p-value above `alpha` that can leave the
        model, and a reason for the log. The result is None if there is no such term.

        A term that must stay because it is a confounder is added to `confounders`.
        """
        outer = [name for name in self.candidates.removable(model) if name not in confounders]
        p_values = {name: self.pool.p_value(model, name) for name in reversed(outer)}
        for name in sorted(p_values, key=lambda name: -p_values[name]):
            if not p_values[name] > self.alpha:
                break
            if not (shifted := self._confounded(model, name)):
                return (
                    name,
                    f"{_p_text(p_values[name])}, and no significant coefficient depends on it.",
                )
            confounders.add(name)
            self.record("C", "keep", name, f"{_p_text(p_values[name])}, but without it {shifted}.")
        return None

    def _confounded(self, model: set[str], name: str) -> str | None:
        """A phrase that says which significant coefficient would move by over 20% if the term
        `name` left the model. It is None if none would."""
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
        """Returns the name of the term with the smallest p-value below `alpha` that can enter the
        model, and a reason for the log. The result is None if there is no such term."""
        ready = self.candidates.addable(model)
        p_values = {name: self.pool.p_value({*model, name}, name) for name in ready}
        name = min(ready, key=p_values.__getitem__, default=None)
        if name is None or not p_values[name] < self.alpha:
            return None
        return name, f"{_p_text(p_values[name])} beside the terms now in the model."
