"""The five stages of model building, which log every step that they take.

1. List the candidates.
2. Check the model of all of them.
3. Screen them.
4. Screen the interactions of those that pass.
5. Choose among the models of the stages.

`building.py` has the public call, and makes its result from what these stages return.
"""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import polars as pl

from unioda import _core
from unioda.arrays import Floats, Ints
from unioda.data.cases import all_of
from unioda.data.columns import present
from unioda.data.design import Design, build_design
from unioda.data.formula import learning_calls
from unioda.data.frames import Data, as_frame
from unioda.data.missing import apply_missing
from unioda.data.spec import Spec, Term
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.regression.diagnostics import Diagnostics, Residuals
from unioda.regression.least_squares import least_squares, response
from unioda.regression.linear import Sample
from unioda.regression.residual_tests import Additions
from unioda.regression.result import Regression
from unioda.regression.selection.pool import (
    Candidates,
    Pool,
    Terms,
)
from unioda.regression.selection.screening import Screening, ranked, screen, sum_of
from unioda.regression.stability import ENOUGH_CASES

SCREENED_TERMS = 40
"""The number of terms, main effects included, up to which model building adds interactions for
screening in stage 4."""
FEWEST_INTERACTIONS = 10
"""Stage 4 of model building may screen this many interactions even if that takes the number of
terms past `SCREENED_TERMS`."""
CASES_PER_COLUMN = 3
MAX_NEW_COLUMNS = 200

TermKey = frozenset[str]
"""The identity of a term, as the set of its factors' names without any center(). So a:b, b:a and
center(a):b all have the same key."""
Pair = tuple[Term, Term]


def term_key(term: Term) -> TermKey:
    return frozenset(factor.uncentred for factor in term.factors)


class LogEntry(NamedTuple):
    """One step of model building, which becomes a row of `ModelBuilding.steps`."""

    round: int
    stage: int
    segment: str
    action: str
    term: str | None
    reason: str


@dataclass(frozen=True, eq=False)
class BuildRequest:
    """The arguments of `build_model`, and the terms that the analyst has forced or barred."""

    formula: str
    data: Data
    id: Any
    alpha: float
    interactions: bool
    sampling: Sampling
    options: Mapping[str, Any]
    forced: frozenset[TermKey] = frozenset()
    barred: frozenset[TermKey] = frozenset()

    def allows(self, key: TermKey) -> bool:
        """Whether a term may be in the model: it is neither barred nor contains a barred term."""
        return not any(barred <= key for barred in self.barred)

    def design(self, *more: str) -> Design:
        """Builds the design of the formula's candidate terms, and of any further terms in `more`,
        which are given as formula text."""
        formula = " + ".join([self.formula, *more])
        missing = self.options["missing"]
        return build_design(formula, self.data, self.sampling, missing=missing, id=self.id)

    def detached(self, spec: Spec) -> Self:
        """Returns a copy of this request that holds its own frame of the columns that `spec` uses,
        so that later changes to the user's data cannot affect the request."""
        names = [*spec.response.variables, *spec.variables, *self.sampling.columns]
        frame = as_frame(self.data, list(dict.fromkeys(names)), missing=self.options["missing"])
        formula = spec.select([term.name for term in spec.terms]).formula
        options = {**self.options, "missing": spec.missing}
        return replace(self, formula=formula, data=frame, options=options, id=None)

    def reselect(self, counts: Ints) -> Design:
        """Repeats the choice of terms on a subsample that takes `counts[i]` cases from row i, and
        returns the design of all the rows under the chosen terms."""
        choice = Stages(self, [], self.design(), _core.Runner(), counts).choose()
        return choice.design.select(choice.terms)


class StageChoice(NamedTuple):
    """The terms that model building chose by screening main effects and interactions (stages 3 to
    5), and the evidence behind the choice."""

    terms: Terms
    design: Design
    """The design of the candidates and of every interaction that was tried, on all the rows."""
    pool: Pool
    proposals: dict[str, Terms]
    """The term names of each model that the final stage compared, under a label for its origin:
    "all candidates", "stage 3" or "stage 4"."""
    screening: Screening
    interactions: Screening | None


@dataclass(frozen=True, eq=False)
class Stages:
    """The stages of model building on one design. Each appends its steps to `log`."""

    request: BuildRequest
    log: list[LogEntry]
    design: Design
    runner: _core.Runner
    counts: Ints | None = None
    """For each row, the number of its cases on which terms are chosen. None means all the cases."""

    @functools.cached_property
    def y(self) -> Floats:
        return response(self.design)

    @property
    def allowed(self) -> Terms:
        """The names of the candidates that the analyst has not barred."""
        return tuple(t.name for t in self.design.spec.terms if self.request.allows(term_key(t)))

    def record(self, stage: int, segment: str, action: str, term: str | None, reason: str) -> None:
        """Appends a step to the current round of the log."""
        number = self.log[-1].round if self.log else 1
        self.log.append(LogEntry(number, stage, segment, action, term, reason))

    def _pool(self, design: Design) -> Pool:
        sample = Sample(design, self.y)
        sample = sample if self.counts is None else sample.part(self.counts)
        return Pool.of(sample.design, sample.y, self.request.options["covariance"], self.runner)

    def list_candidates(self) -> pl.DataFrame:
        """Runs stage 1 of model building. Returns a frame with each candidate term's status, its
        number of rows with a missing value, and the R² and p-value of a fit to that term alone."""
        spec = self.design.spec
        allowed = self.allowed
        for name in allowed:
            for barred in sorted(spec.needs[name].difference(allowed)):
                raise InputError(
                    f"Without {barred}, {name} would need other columns. "
                    f"Take {barred} out of the formula and start again."
                )
        pool = self._pool(self.design)
        missing = self.request.options["missing"]
        frame = as_frame(self.request.data, spec.variables, missing=missing)
        known = {name: present(apply_missing(frame[name], missing)) for name in spec.variables}
        rows = []
        for term in spec.terms:
            status = "forced" if term_key(term) in self.request.forced else "candidate"
            status = status if term.name in allowed else "dropped"
            complete = all_of(known[name] for name in term.variables)
            gaps = 0 if complete is None else int((~complete).sum())
            alone = pool.fit([term.name])
            rows.append((term.name, status, gaps, alone.df_model, alone.r2, alone.p_value))
        self.record(1, "", "list", None, f"Candidates: {sum_of([row[0] for row in rows])}.")
        schema = {"term": str, "status": str, "missing": int, "df": int}
        return pl.DataFrame(rows, schema | {"r2": float, "p_value": float}, orient="row")

    def check_full_model(self) -> Diagnostics:
        """Runs stage 2 of model building, which fits all the candidate terms that are not barred,
        and returns that fit's diagnostics."""
        design = self.design.select(self.allowed)
        covariance = self.request.options["covariance"]
        full = least_squares(design, self.y, covariance=covariance, runner=self.runner)
        self.record(2, "", "count", None, f"Complete cases: {full.n:,}. Dropped: {full.dropped:,}.")
        if full.n < ENOUGH_CASES * (full.df_model or 0):
            few = f"There are fewer than {ENOUGH_CASES} cases for each candidate coefficient."
            self.record(2, "", "concern", None, few)
        return self.diagnose(2, full)

    def diagnose(self, stage: int, fit: Regression) -> Diagnostics:
        """Returns a fit's diagnostics, and logs each failed check under the stage numbered
        `stage`."""
        diagnostics = fit.diagnostics()
        for concern in diagnostics.concerns:
            self.record(stage, "", "concern", None, concern)
        return diagnostics

    def choose(self) -> StageChoice:
        """Runs stages 3 to 5 of model building, which screen the candidates, screen their
        interactions and pick a model. Every decision that depends on the outcome is made here."""
        design = self.design
        pool = self._pool(design)
        mains = self._screen(3, design.select(self.allowed))
        proposals = {"all candidates": self.allowed, "stage 3": mains.terms}
        interactions = None
        if self.request.interactions and (products := self._interactions(pool, mains.terms)):
            listed = {term.name for term in design.spec.terms}
            design = self.request.design(*products)
            new = [term.name for term in design.spec.terms if term.name not in listed]
            interactions = self._screen(4, design.select([*mains.terms, *new]))
            proposals["stage 4"] = interactions.terms
            pool = self._pool(design)
        _, terms = ranked(pool, proposals)
        reason = f"Best mean rank of the stages' models: {sum_of(terms)}."
        self.record(5, "", "choose", None, reason)
        return StageChoice(terms, design, pool, proposals, mains, interactions)

    def _screen(self, stage: int, design: Design) -> Screening:
        forced = [term.name for term in design.spec.terms if term_key(term) in self.request.forced]
        candidates = Candidates.of(design.spec, forced)
        record = functools.partial(self.record, stage)
        return screen(self._pool(design), candidates, self.request.alpha, record)

    def _interactions(self, pool: Pool, names: Terms) -> list[str]:
        """Returns the two-way interactions that stage 4 will screen, as formula text, among the
        main effects in `names`.

        The list has every interaction that is new and not barred, or only the strongest if there is
        no room for them all.
        """
        spec = pool.design.spec
        known = {term_key(term) for term in spec.terms}
        mains = [term for term in spec.terms if term.name in names and len(term.factors) == 1]
        pairs = [
            (a, b)
            for a, b in itertools.combinations(mains, 2)
            if not {*a.variables} & {*b.variables}
            and (key := term_key(a) | term_key(b)) not in known
            and self.request.allows(key)
        ]
        kept = _shortlist(pool, names, pairs)
        if len(kept) < len(pairs):
            reason = f"there is room for the {len(kept)} strongest alone"
            self.record(4, "", "shortlist", None, f"Of {len(pairs):,} interactions {reason}.")
        products = [":".join(_centred(term, spec) for term in pair) for pair in kept]
        self.record(4, "", "list", None, f"Interactions to try: {sum_of(products)}.")
        return products


def _shortlist(pool: Pool, names: Terms, pairs: list[Pair]) -> list[Pair]:
    """Returns the `pairs` of terms whose interactions will be screened beside the model of the
    terms `names`.

    The number of cases and this module's limits leave room for only so many terms and columns. If
    not all the pairs fit, those that add most to the model by a partial F test are kept.
    """
    spec = pool.design.spec
    n = pool.reduced.n
    most = max(SCREENED_TERMS - len(names), FEWEST_INTERACTIONS)
    used = sum(term.width for term in spec.terms if term.name in names) + spec.intercept
    room = min(n // CASES_PER_COLUMN - used, n - len(spec.columns) - 2, MAX_NEW_COLUMNS)
    if len(pairs) <= most and sum(a.width * b.width for a, b in pairs) <= room:
        return pairs
    fit = Residuals(replace(pool.fit(names), sample=Sample(pool.design.select(names), pool.y)))
    additions = Additions(fit.basis(), fit.mass, fit.raw, fit.df)

    def weakness(pair: Pair) -> tuple[float, float]:
        a, b = (pool.design.x[:, term.columns] for term in pair)
        tested = additions.partial_f((a[:, :, None] * b[:, None, :]).reshape(len(a), -1))
        return (2, 0) if tested.df is None else (tested.p_value, -tested.statistic)

    kept: list[Pair] = []
    for a, b in sorted(((a, b) for a, b in pairs if a.width * b.width <= room), key=weakness):
        if len(kept) < most and a.width * b.width <= room:
            kept.append((a, b))
            room -= a.width * b.width
    return kept


def _centred(term: Term, spec: Spec) -> str:
    """Returns the formula text for a main effect as one factor of an interaction. A numeric x
    becomes center(x), since the product would otherwise be nearly collinear with x."""
    learns = any(learning_calls([term.factors[0].expression]))
    return term.name if term.categorical or learns or not spec.intercept else f"center({term.name})"
