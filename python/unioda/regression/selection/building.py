"""`build_model` and its result, which lets the analyst add or drop a term and build again."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, Self, Unpack

import polars as pl

from unioda.checks import check_choice, check_flag, check_share
from unioda.data.formula import parse_formula
from unioda.data.frames import Data
from unioda.data.spec import Factor, Spec
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import from_options, public
from unioda.options import RegressionOptions
from unioda.presentable import Presentable
from unioda.regression.comparison import Comparison, side_by_side
from unioda.regression.diagnostics import Diagnostics
from unioda.regression.plain import plain_fields
from unioda.regression.result import Regression
from unioda.regression.sandwich import COVARIANCES
from unioda.regression.selection.pool import (
    Names,
    Terms,
    find_terms,
)
from unioda.regression.selection.screening import Screening
from unioda.regression.selection.searches import ALPHA, check_candidates
from unioda.regression.selection.stages import BuildRequest, LogEntry, Stages, TermKey, term_key
from unioda.regression.stability import Stability
from unioda.runtime import running


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelBuilding(Presentable):
    """The result of `build_model`: the chosen regression, and the evidence from each of the five
    stages that led to it.

    `add` and `drop` force or bar a term, and build the model again.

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
    >>> built.screening.agreement["votes"].to_list()[:2]
    [7, 7]
    """

    candidates: pl.DataFrame
    checks: Diagnostics
    screening: Screening
    interactions: Screening | None
    comparison: Comparison
    regression: Regression
    diagnostics: Diagnostics
    _log: tuple[LogEntry, ...] = field(repr=False)
    _request: BuildRequest = field(repr=False)
    _spec: Spec = field(repr=False)

    @property
    def terms(self) -> Terms:
        return self.regression.terms

    @property
    def formula(self) -> str:
        return self.regression.formula

    @functools.cached_property
    def stability(self) -> Stability:
        """How well the chosen model holds up on parts of the rows. This repeats the stages six
        times, so it is computed only when it is asked for."""
        return self.regression.stability()

    @property
    def steps(self) -> pl.DataFrame:
        """A table of every step that model building has taken, with the reason for each. A call of
        `add` or `drop` starts a new `round`, and is itself logged as stage 0."""
        kinds = [int, int, str, str, str, str]
        return pl.DataFrame(
            self._log, dict(zip(LogEntry._fields, kinds, strict=True)), orient="row"
        )

    @public
    def add(self, term: str, *, reason: str = "") -> "ModelBuilding":
        """Forces a term into the model, whether or not it was a candidate, and returns the result
        of building the model again.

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
        request = self._request
        keys = self._keys(term)
        with_parts = keys | {frozenset([name]) for key in keys for name in key}
        listed = self.candidates["term"].to_list()
        tried = {term_key(known): known.name for known in self._spec.terms}
        unlisted = (key for key in with_parts if tried.get(key) not in listed)
        new = sorted(tried.get(key) or ":".join(sorted(key)) for key in unlisted)
        request = replace(
            request,
            formula=" + ".join([request.formula, *new]),
            forced=request.forced | keys,
            barred=frozenset(old for old in request.barred if not any(old <= key for key in keys)),
        )
        return self._carry_on(request, "add", term, reason)

    @public
    def drop(self, term: str, *, reason: str = "") -> "ModelBuilding":
        """Bars a term and its interactions from the model, and returns the result of building the
        model again on the same rows.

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

    def _keys(self, term: str) -> frozenset[TermKey]:
        """Returns the key (the set of factor names) of each term that the text given to `add` or
        `drop` stands for. Text such as "a*b" stands for several terms."""
        try:
            (term,) = find_terms(self._spec, [term])
        except InputError:
            if not isinstance(term, str):
                raise
        products, _ = parse_formula(f"{self._spec.response.text} ~ {term}").expand([])
        if not products:
            raise InputError(f"{term!r} names no term. Give one such as 'age' or 'age:sex'.")
        return frozenset(frozenset(Factor(node).uncentred for node in nodes) for nodes in products)

    def _carry_on(
        self, request: BuildRequest, action: str, term: str, reason: str
    ) -> "ModelBuilding":
        """Logs the analyst's decision as the start of a new round, and builds the model again."""
        decision = LogEntry(self._log[-1].round + 1, 0, "", action, term, str(reason))
        return self._of(request, [*self._log, decision])

    @classmethod
    def _of(cls, request: BuildRequest, log: list[LogEntry], force: Names = None) -> Self:
        """Runs the five stages of model building for a request, and returns the result. Each step
        is appended to `log`, and `force` names further terms that must stay in the model."""
        design = request.design()
        check_candidates(design)
        named = find_terms(design.spec, force)
        forced = {term_key(term) for term in design.spec.terms if term.name in named}
        request = replace(request, forced=request.forced | forced)
        options = request.options
        with running("Model building", options["threads"], options["progress"]) as runner:
            stages = Stages(request, log, design, runner)
            candidates = stages.list_candidates()
            checks = stages.check_full_model()
            choice = stages.choose()
            reselect = request.detached(design.spec).reselect
            fits = {
                names: choice.pool.chosen(names, "model building", reselect)
                for names in dict.fromkeys(choice.proposals.values())
            }
            diagnostics = stages.diagnose(5, fits[choice.terms])
            return cls(
                candidates=candidates,
                checks=checks,
                screening=choice.screening,
                interactions=choice.interactions,
                comparison=side_by_side(list(fits.values()), runner),
                regression=fits[choice.terms],
                diagnostics=diagnostics,
                _log=tuple(log),
                _request=request,
                _spec=choice.design.spec,
            )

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
    id: Any = None,
    **options: Unpack[RegressionOptions],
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
    check_choice("covariance", options["covariance"], COVARIANCES)
    sampling = from_options(Sampling, options)
    alpha = check_share("alpha", alpha)
    interactions = check_flag("interactions", interactions)
    request = BuildRequest(formula, data, id, alpha, interactions, sampling, options)
    return ModelBuilding._of(request, [], force)
