"""Model building in five stages, with a record of every step."""

import functools
import itertools
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import polars as pl

from unioda import _core
from unioda.arrays import Floats, Ints
from unioda.checks import check_choice, check_flag, check_share
from unioda.data.cases import all_of
from unioda.data.columns import Missing, apply_missing, present
from unioda.data.design import Design, build_design
from unioda.data.formula import learning_calls, parse_formula
from unioda.data.frames import Data, as_frame
from unioda.data.spec import Factor, Spec, Term
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression.comparison import Comparison, side_by_side
from unioda.regression.diagnostics import Diagnostics, Residuals
from unioda.regression.least_squares import least_squares, response
from unioda.regression.linear import Sample
from unioda.regression.plain import plain_fields
from unioda.regression.residual_tests import Additions
from unioda.regression.result import Regression
from unioda.regression.sandwich import COVARIANCES
from unioda.regression.selection.pool import (
    Candidates,
    Names,
    Pool,
    Terms,
    check_candidates,
    find_terms,
)
from unioda.regression.selection.screening import Screening, ranked, screen, sum_of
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
"""A term as its factors' names, which is the same however a formula orders or centres them."""


def _key(term: Term) -> Key:
    return frozenset(factor.uncentred for factor in term.factors)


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
    sampling: Sampling
    missing: Missing
    id: Any
    alpha: float
    interactions: bool
    covariance: str
    threads: int | None
    progress: bool | None
    forced: frozenset[Key] = frozenset()
    barred: frozenset[Key] = frozenset()

    def allows(self, key: Key) -> bool:
        return not any(barred <= key for barred in self.barred)

    def design(self, *more: str) -> Design:
        """That of the candidates, and of any further terms."""
        formula = " + ".join([self.formula, *more])
        return build_design(formula, self.data, self.sampling, missing=self.missing, id=self.id)

    def holding(self, spec: Spec) -> "_Request":
        """The same request on its own copy of the columns, which later changes cannot reach."""
        names = [*spec.response.variables, *spec.variables, *self.sampling.columns]
        frame = as_frame(self.data, list(dict.fromkeys(names)), missing=self.missing)
        formula = spec.select([term.name for term in spec.terms]).formula
        return replace(self, formula=formula, data=frame, missing=spec.missing, id=None)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelBuilding(Presentable):
    """The five stages and the model that they lead to. `add` and `drop` carry on from here.

    Attributes
    ----------
    candidates : polars.DataFrame
        Stage 1: `term`, `status`, `missing` rows, and its `df`, `r2` and `p_value` alone.
    checks : Diagnostics
        Stage 2, on the model of all candidates.
    screening, interactions : Screening
        Stages 3 and 4. The second is None if there was no interaction to try.
    comparison : Comparison
        Stage 5: all candidates, the model of stage 3 and that of stage 4, without repeats.
    regression : Regression
        The chosen model, whose `terms`, `formula`, `diagnostics` and `stability` are here too.
    steps : polars.DataFrame
        The record of every step.

    Examples
    --------
    >>> built = unioda.build_model("PID ~ selfLR + ClinLR + TVnews", "examples/anes96.csv")
    >>> built.screening.agreement["votes"].to_list()[:2], built.stability.stable
    ([7, 7], True)
    """

    candidates: pl.DataFrame
    checks: Diagnostics
    screening: Screening
    interactions: Screening | None
    comparison: Comparison
    regression: Regression
    diagnostics: Diagnostics
    _log: tuple[Step, ...] = field(repr=False)
    _request: _Request = field(repr=False)
    _spec: Spec = field(repr=False)

    @property
    def terms(self) -> Terms:
        return self.regression.terms

    @property
    def formula(self) -> str:
        return self.regression.formula

    @functools.cached_property
    def stability(self) -> Stability:
        """It goes through the stages six more times, and so waits until it is asked for."""
        return self.regression.stability()

    @property
    def steps(self) -> pl.DataFrame:
        """Every step so far. Each of the analyst's decisions starts a new `round`, at stage 0."""
        kinds = [int, int, str, str, str, str]
        return pl.DataFrame(self._log, dict(zip(Step._fields, kinds, strict=True)), orient="row")

    @public
    def add(self, term: str, *, reason: str = "") -> "ModelBuilding":
        """Holds a term in the model, candidate or not, and goes through the stages again.

        Parameters
        ----------
        term : str
            As a formula spells it.
        reason : str
            For the record in `steps`.

        Returns
        -------
        ModelBuilding

        Examples
        --------
        >>> built = unioda.build_model("PID ~ selfLR + ClinLR", "examples/anes96.csv")
        >>> "TVnews" in built.add("TVnews").terms
        True
        """
        request, keys = self._request, self._keys(term)
        wanted = keys | {frozenset([name]) for key in keys for name in key}
        listed = self.candidates["term"].to_list()
        known = {_key(one) for one in self._spec.terms if one.name in listed}
        tried = {_key(one): one.name for one in self._spec.terms}
        new = sorted(tried.get(key) or ":".join(sorted(key)) for key in wanted - known)
        request = replace(
            request,
            formula=" + ".join([request.formula, *new]),
            forced=request.forced | keys,
            barred=frozenset(old for old in request.barred if not any(old <= key for key in keys)),
        )
        return self._carry_on(request, "add", term, reason)

    @public
    def drop(self, term: str, *, reason: str = "") -> "ModelBuilding":
        """Bars a term and its interactions, and goes through the stages again on the same rows.

        Parameters
        ----------
        term : str
            One of the candidates, or an interaction that was tried.
        reason : str
            For the record in `steps`.

        Returns
        -------
        ModelBuilding

        Examples
        --------
        >>> built = unioda.build_model("PID ~ selfLR + ClinLR", "examples/anes96.csv")
        >>> built.drop("ClinLR").terms
        ('selfLR',)
        """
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
        return frozenset(frozenset(Factor(node).uncentred for node in one) for one in products)

    def _carry_on(self, request: _Request, action: str, term: str, reason: str) -> "ModelBuilding":
        decision = Step(self._log[-1].round + 1, 0, "", action, term, str(reason))
        return _build(request, [*self._log, decision], None)

    def to_dict(self) -> dict[str, Any]:
        parts = (name for name in vars(self) if not name.startswith("_"))
        return plain_fields(self, "formula", "terms", *parts, "stability", "steps")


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
    clusters: Any = None,
    strata: Any = None,
    covariance: str = "auto",
    id: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> ModelBuilding:
    """Checks the formula's candidates, screens them, tries their interactions and picks a model.

    Parameters
    ----------
    alpha : float
        The p-value below which a term earns its place.
    interactions : bool
        Whether to try the products of the terms that pass, each taken about its mean.

    Returns
    -------
    ModelBuilding

    Examples
    --------
    >>> built = unioda.build_model("PID ~ selfLR + ClinLR", "examples/anes96.csv")
    >>> built.formula
    'PID ~ selfLR + ClinLR + center(selfLR):center(ClinLR)'
    """
    check_choice("covariance", covariance, COVARIANCES)
    request = _Request(
        formula=formula,
        data=data,
        sampling=Sampling(weights, counts, clusters, strata),
        missing=missing,
        id=id,
        alpha=check_share("alpha", alpha),
        interactions=check_flag("interactions", interactions),
        covariance=covariance,
        threads=threads,
        progress=progress,
    )
    return _build(request, [], force)


def _build(request: _Request, log: list[Step], force: Names) -> ModelBuilding:
    design = request.design()
    check_candidates(design)
    named = find_terms(design.spec, force)
    forced = request.forced | {_key(term) for term in design.spec.terms if term.name in named}
    with running("Model building", request.threads, request.progress) as runner:
        return _Builder(replace(request, forced=forced), log, design, runner).stages()


def _rebuild(request: _Request, counts: Ints) -> Design:
    """The model that the stages choose from so many cases of each row."""
    choice = _Builder(request, [], request.design(), _core.Runner(), counts).choose()
    return choice.design.select(choice.terms)


def _centred(term: Term, spec: Spec) -> str:
    """A main effect as a factor of a product. Uncentred, it would be nearly collinear with it."""
    learns = any(learning_calls([term.factors[0].expression]))
    return term.name if term.categorical or learns or not spec.intercept else f"center({term.name})"


class _Choice(NamedTuple):
    terms: Terms
    design: Design
    """With the candidates and every interaction that was tried."""
    pool: Pool
    proposals: dict[str, Terms]
    screening: Screening
    interactions: Screening | None


@dataclass(frozen=True, eq=False)
class _Builder:
    request: _Request
    log: list[Step]
    design: Design
    runner: _core.Runner
    counts: Ints | None = None
    """The cases of each row to choose from, if not all."""

    @functools.cached_property
    def y(self) -> Floats:
        return response(self.design)

    @property
    def allowed(self) -> Terms:
        return tuple(t.name for t in self.design.spec.terms if self.request.allows(_key(t)))

    def record(self, stage: int, segment: str, action: str, term: str | None, reason: str) -> None:
        number = self.log[-1].round if self.log else 1
        self.log.append(Step(number, stage, segment, action, term, reason))

    def pool(self, design: Design) -> Pool:
        sample = Sample(design, self.y)
        sample = sample if self.counts is None else sample.part(self.counts)
        return Pool.of(sample.design, sample.y, self.request.covariance, self.runner)

    def stages(self) -> ModelBuilding:
        request, design, allowed = self.request, self.design, self.allowed
        for name in allowed:
            for barred in sorted(design.spec.needs[name].difference(allowed)):
                raise InputError(
                    f"Without {barred}, {name} would need other columns. "
                    f"Take {barred} out of the formula and start again."
                )
        listed = self._list_candidates(self.pool(design))
        full = least_squares(
            design.select(allowed), self.y, covariance=request.covariance, runner=self.runner
        )
        checks, choice = self._check(full), self.choose()
        again = functools.partial(_rebuild, request.holding(design.spec))
        fits = {
            names: choice.pool.chosen(names, METHOD, again)
            for names in dict.fromkeys(choice.proposals.values())
        }
        diagnostics = fits[choice.terms].diagnostics()
        for reading in diagnostics.concerns:
            self.record(5, "", "concern", None, reading)
        return ModelBuilding(
            candidates=listed,
            checks=checks,
            screening=choice.screening,
            interactions=choice.interactions,
            comparison=side_by_side(list(fits.values()), self.runner),
            regression=fits[choice.terms],
            diagnostics=diagnostics,
            _log=tuple(self.log),
            _request=request,
            _spec=choice.design.spec,
        )

    def choose(self) -> _Choice:
        """Stages 3 to 5, which are all that the outcome decides."""
        design, pool = self.design, self.pool(self.design)
        first = self._screen(3, self.pool(design.select(self.allowed)))
        proposals, second = {"all candidates": self.allowed, "stage 3": first.terms}, None
        if pairs := self._pairs(pool, first.terms) if self.request.interactions else []:
            old, design = {term.name for term in design.spec.terms}, self.request.design(*pairs)
            new = [term.name for term in design.spec.terms if term.name not in old]
            second = self._screen(4, self.pool(design.select([*first.terms, *new])))
            proposals["stage 4"], pool = second.terms, self.pool(design)
        _, terms = ranked(pool, proposals)
        reason = f"Best mean rank of the stages' models: {sum_of(terms)}."
        self.record(5, "", "choose", None, reason)
        return _Choice(terms, design, pool, proposals, first, second)

    def _list_candidates(self, pool: Pool) -> pl.DataFrame:
        spec, missing = pool.design.spec, self.request.missing
        frame = as_frame(self.request.data, spec.variables, missing=missing)
        known = {name: present(apply_missing(frame[name], missing)) for name in spec.variables}
        rows = []
        for term in spec.terms:
            status = "forced" if _key(term) in self.request.forced else "candidate"
            status = status if self.request.allows(_key(term)) else "dropped"
            complete = all_of(known[name] for name in term.variables)
            gaps = 0 if complete is None else int((~complete).sum())
            alone = pool.fit([term.name])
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
        return screen(pool, Candidates.of(spec, forced), self.request.alpha, record)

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
            fit = Residuals(
                replace(pool.fit(names), sample=Sample(pool.design.select(names), pool.y))
            )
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
        chosen = [":".join(_centred(term, spec) for term in pair) for pair in kept]
        if len(kept) < len(pairs):
            reason = (
                f"Of {len(pairs):,} interactions there is room for the {len(kept)} strongest alone."
            )
            self.record(4, "", "shortlist", None, reason)
        self.record(4, "", "list", None, f"Interactions to try: {sum_of(chosen)}.")
        return chosen
