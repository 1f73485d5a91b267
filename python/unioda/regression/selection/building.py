"""Model building in five stages, with a record of every step."""

import functools
import itertools
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import polars as pl

from unioda.checks import check_choice, check_flag, check_share
from unioda.data.cases import all_of
from unioda.data.columns import Missing, apply_missing, present
from unioda.data.design import Design, build_design
from unioda.data.formula import parse_formula
from unioda.data.frames import Data, as_frame
from unioda.data.spec import Spec, Term
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression.comparison import Comparison, side_by_side
from unioda.regression.diagnostics import Diagnostics, Residuals
from unioda.regression.geometry import plain
from unioda.regression.least_squares import COVARIANCES, least_squares, response
from unioda.regression.residual_tests import Additions
from unioda.regression.result import Regression
from unioda.regression.selection.pool import Candidates, Names, Pool, find_terms
from unioda.regression.selection.screening import Screening, Terms, ranked, screen, sum_of
from unioda.regression.selection.steps import ALPHA
from unioda.regression.stability import ENOUGH_CASES, Stability
from unioda.runtime import running

METHOD = "model building"
SCREENED_TERMS = 40
"""Stage 4 takes on interactions until it has this many terms, though never fewer than `FEWEST`."""
FEWEST = 10
CASES_PER_COLUMN = 3
MAX_NEW_COLUMNS = 200

Key = frozenset[str]
"""A term as its factors' names, which is the same however a formula orders them."""


def _key(term: Term) -> Key:
    return frozenset(factor.name for factor in term.factors)


class Step(NamedTuple):
    round: int
    stage: int
    segment: str
    action: str
    term: str | None
    reason: str


@dataclass(frozen=True, eq=False)
class _Request:
    """What the analyst has asked for so far."""

    formula: str
    data: Data
    rows: dict[str, Any]
    """The options that decide which rows count, and for how much."""
    alpha: float
    interactions: bool
    covariance: str
    threads: int | None
    progress: bool | None
    forced: frozenset[Key] = frozenset()
    barred: frozenset[Key] = frozenset()

    def allows(self, key: Key) -> bool:
        return not any(barred <= key for barred in self.barred)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelBuilding(Presentable):
    """The five stages and the model that they lead to. `add` and `drop` carry on from here."""

    candidates: pl.DataFrame
    """Stage 1: `term`, `status`, `missing` rows, and its `df`, `r2` and `p_value` alone."""
    checks: Diagnostics
    """Stage 2, on the model of all candidates."""
    screening: Screening
    """Stage 3."""
    interactions: Screening | None
    """Stage 4, unless there was no interaction to try."""
    comparison: Comparison
    """Stage 5: all candidates, the model of stage 3 and that of stage 4, without repeats."""
    regression: Regression
    diagnostics: Diagnostics
    stability: Stability
    _log: tuple[Step, ...] = field(repr=False)
    _request: _Request = field(repr=False)
    _spec: Spec = field(repr=False)

    @property
    def terms(self) -> Terms:
        return self.regression.terms

    @property
    def formula(self) -> str:
        return self.regression.formula

    @property
    def steps(self) -> pl.DataFrame:
        """Every step so far. Each of the analyst's decisions starts a new `round`, at stage 0."""
        kinds = [int, int, str, str, str, str]
        return pl.DataFrame(self._log, dict(zip(Step._fields, kinds, strict=True)), orient="row")

    @public
    def add(self, term: str, *, reason: str = "") -> "ModelBuilding":
        """Holds a term in the model, candidate or not, and goes through the stages again."""
        request, keys = self._request, self._keys(term)
        wanted = keys | {frozenset([name]) for key in keys for name in key}
        listed = self.candidates["term"].to_list()
        known = {_key(one) for one in self._spec.terms if one.name in listed}
        new = sorted(":".join(sorted(key)) for key in wanted - known)
        request = replace(
            request,
            formula=" + ".join([request.formula, *new]),
            forced=request.forced | keys,
            barred=frozenset(old for old in request.barred if not any(old <= key for key in keys)),
        )
        return self._carry_on(request, "add", term, reason)

    @public
    def drop(self, term: str, *, reason: str = "") -> "ModelBuilding":
        """Bars a term and its interactions, and goes through the stages again on the same rows."""
        (name,) = find_terms(self._spec, [term])
        request = replace(self._request, barred=self._request.barred | self._keys(name))
        request = replace(request, forced=frozenset(filter(request.allows, request.forced)))
        return self._carry_on(request, "drop", name, reason)

    def _keys(self, term: str) -> frozenset[Key]:
        try:
            (term,) = find_terms(self._spec, [term])
        except InputError:
            if not isinstance(term, str):
                raise
        products, _ = parse_formula(f"{self._spec.response.text} ~ {term}").expand([])
        if not products:
            raise InputError(f"{term!r} names no term. Give one such as 'age' or 'age:sex'.")
        return frozenset(frozenset(node.text for node in product) for product in products)

    def _carry_on(self, request: _Request, action: str, term: str, reason: str) -> "ModelBuilding":
        decision = Step(self._log[-1].round + 1, 0, "", action, term, str(reason))
        return _Builder(request, [*self._log, decision]).run(None)

    def to_dict(self) -> dict[str, Any]:
        parts = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {"formula": self.formula, "terms": list(self.terms)} | {
            name: plain(part.to_dicts())
            if isinstance(part, pl.DataFrame)
            else part and part.to_dict()
            for name, part in (parts | {"steps": self.steps}).items()
        }


@public
def build_model(
    formula: str,
    data: Data,
    *,
    force: Names = None,
    alpha: float = ALPHA,
    interactions: bool = True,
    missing: Missing = None,
    weights: Any = None,
    counts: Any = None,
    covariance: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> ModelBuilding:
    """Checks the formula's candidates, screens them, tries their interactions and picks a model.

    `alpha` is the p-value below which a term earns its place. The terms in `force` always stay.
    """
    check_choice("covariance", covariance, COVARIANCES)
    interactions = check_flag("interactions", interactions)
    rows = {"missing": missing, "sampling": Sampling(weights, counts)}
    alpha = check_share("alpha", alpha)
    request = _Request(formula, data, rows, alpha, interactions, covariance, threads, progress)
    return _Builder(request, []).run(force)


class _Builder:
    def __init__(self, request: _Request, log: list[Step]) -> None:
        self.request, self.log = request, log
        self.round = log[-1].round if log else 1

    def record(self, stage: int, segment: str, action: str, term: str | None, reason: str) -> None:
        self.log.append(Step(self.round, stage, segment, action, term, reason))

    def run(self, force: Names) -> ModelBuilding:
        request = self.request
        design = build_design(request.formula, request.data, **request.rows)
        if not design.spec.terms:
            raise InputError(
                "The formula has no terms to choose from. List the candidates after ~."
            )
        named = find_terms(design.spec, force)
        forced = request.forced | {_key(term) for term in design.spec.terms if term.name in named}
        self.request = request = replace(request, forced=forced)
        with running("Model building", request.threads, request.progress) as self.runner:
            return self._stages(design)

    def _stages(self, design: Design) -> ModelBuilding:
        request, runner, y = self.request, self.runner, response(design)
        allowed = tuple(term.name for term in design.spec.terms if request.allows(_key(term)))
        for name in allowed:
            for barred in sorted(design.spec.needs[name].difference(allowed)):
                raise InputError(
                    f"Without {barred}, {name} would need other columns. "
                    f"Take {barred} out of the formula and start again."
                )
        pool = Pool.of(design, y, runner)
        listed = self._list_candidates(pool)
        full = least_squares(
            design.select(allowed), y, covariance=request.covariance, runner=runner
        )
        checks = self._check(full)
        first = self._screen(3, Pool.of(design.select(allowed), y, runner))
        proposals, second = {"all candidates": allowed, "stage 3": first.terms}, None

        if pairs := self._pairs(pool, first.terms) if request.interactions else []:
            formula = " + ".join([request.formula, *pairs])
            design = build_design(formula, request.data, **request.rows)
            old = {term.name for term in pool.design.spec.terms}
            new = [term.name for term in design.spec.terms if term.name not in old]
            second = self._screen(4, Pool.of(design.select([*first.terms, *new]), y, runner))
            proposals["stage 4"], pool = second.terms, Pool.of(design, y, runner)

        _, terms = ranked(pool, proposals, runner)
        self.record(
            5, "", "choose", None, f"Best mean rank of the stages' models: {sum_of(terms)}."
        )
        fits = {
            names: pool.chosen(names, METHOD, runner, request.covariance)
            for names in dict.fromkeys(proposals.values())
        }
        diagnostics = fits[terms].diagnostics()
        for reading in diagnostics.concerns:
            self.record(5, "", "concern", None, reading)
        return ModelBuilding(
            candidates=listed,
            checks=checks,
            screening=first,
            interactions=second,
            comparison=side_by_side(list(fits.values())),
            regression=fits[terms],
            diagnostics=diagnostics,
            stability=fits[terms].stability(),
            _log=tuple(self.log),
            _request=request,
            _spec=design.spec,
        )

    def _list_candidates(self, pool: Pool) -> pl.DataFrame:
        spec, missing = pool.design.spec, self.request.rows["missing"]
        frame = as_frame(self.request.data, spec.variables, missing=missing)
        known = {name: present(apply_missing(frame[name], missing)) for name in spec.variables}
        rows = []
        for term in spec.terms:
            status = "forced" if _key(term) in self.request.forced else "candidate"
            status = status if self.request.allows(_key(term)) else "dropped"
            complete = all_of(known[name] for name in term.variables)
            gaps = 0 if complete is None else int((~complete).sum())
            alone = pool.rough_fit([term.name], self.runner)
            rows.append((term.name, status, gaps, alone.df_model, alone.r2, alone.p_value))
        self.record(1, "", "list", None, f"Candidates: {sum_of([row[0] for row in rows])}.")
        schema = {"term": str, "status": str, "missing": int, "df": int}
        return pl.DataFrame(rows, schema | {"r2": float, "p_value": float}, orient="row")

    def _check(self, full: Regression) -> Diagnostics:
        self.record(2, "", "count", None, f"Complete cases: {full.n:,}. Dropped: {full.dropped:,}.")
        checks = full.diagnostics()
        if full.n < ENOUGH_CASES * (full.df_model or 0):
            few = f"There are fewer than {ENOUGH_CASES} cases for each candidate coefficient."
            self.record(2, "", "concern", None, few)
        for reading in checks.concerns:
            self.record(2, "", "concern", None, reading)
        return checks

    def _screen(self, stage: int, pool: Pool) -> Screening:
        spec, record = pool.design.spec, functools.partial(self.record, stage)
        forced = [term.name for term in spec.terms if _key(term) in self.request.forced]
        return screen(pool, Candidates.of(spec, forced), self.request.alpha, record, self.runner)

    def _pairs(self, pool: Pool, names: Terms) -> list[str]:
        """The new two-factor interactions of these terms: all, or as many as can be screened."""
        spec, x = pool.design.spec, pool.design.x
        known = {_key(term) for term in spec.terms}
        mains = [term for term in spec.terms if term.name in names and len(term.factors) == 1]
        pairs = [
            (a, b)
            for a, b in itertools.combinations(mains, 2)
            if not {*a.variables} & {*b.variables}
            and _key(a) | _key(b) not in known
            and self.request.allows(_key(a) | _key(b))
        ]
        most = max(SCREENED_TERMS - len(names), FEWEST)
        used = sum(term.width for term in spec.terms if term.name in names) + spec.intercept
        room = min(
            pool.reduced.n // CASES_PER_COLUMN - used, pool.reduced.n - len(spec.columns) - 2
        )
        room = min(room, MAX_NEW_COLUMNS)
        kept = pairs
        if len(pairs) > most or sum(a.width * b.width for a, b in pairs) > room:
            fit = Residuals(pool.chosen(names, METHOD, self.runner))
            additions = Additions(fit.basis(), fit.mass, fit.raw, fit.df)

            def weakness(pair: tuple[Term, Term]) -> tuple[float, float]:
                a, b = (x[:, term.columns] for term in pair)
                tested = additions.partial_f((a[:, :, None] * b[:, None, :]).reshape(len(x), -1))
                return (2, 0) if tested.df is None else (tested.p_value, -tested.statistic)

            kept = []
            for a, b in sorted(
                ((a, b) for a, b in pairs if a.width * b.width <= room), key=weakness
            ):
                if len(kept) < most and a.width * b.width <= room:
                    kept.append((a, b))
                    room -= a.width * b.width
        chosen = [f"{a.name}:{b.name}" for a, b in kept]
        if len(kept) < len(pairs):
            reason = (
                f"Of {len(pairs):,} interactions there is room for the {len(kept)} strongest alone."
            )
            self.record(4, "", "shortlist", None, reason)
        self.record(4, "", "list", None, f"Interactions to try: {sum_of(chosen)}.")
        return chosen
