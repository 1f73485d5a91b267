"""A regression as a learner that resampling can repeat."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from unioda import _core
from unioda.arrays import Floats, Ints
from unioda.checks import check_choice
from unioda.classify.search import Rows, Search
from unioda.data.design import Design
from unioda.data.levels import Outcome
from unioda.data.units import Units
from unioda.errors import InputError
from unioda.regression.least_squares import basis, least_squares
from unioda.regression.linear import fitted
from unioda.regression.result import Regression
from unioda.regression.robust.spec import ESTIMATORS, RobustSpec, check_options
from unioda.regression.sandwich import COVARIANCES
from unioda.regression.scorer import Scorer
from unioda.regression.selection.selector import METHODS, Selector
from unioda.resample.learner import Learner, Predictors

LOGITS = ("ordinal", "flexible")


@dataclass(frozen=True)
class Methods:
    """Any choice of terms, which least squares makes, and then the fit to those terms."""

    selector: Selector | None
    robust: RobustSpec | None
    covariance: str
    intercept: bool

    def fit(self, design: Design, y: Floats, runner: _core.Runner) -> Regression:
        if self.selector:
            chosen = self.selector.fit(design, y, runner=runner)
            if not (self.robust and chosen.terms):
                return chosen
            robust = self.robust.fit(design.select(chosen.terms), y, runner=runner)
            return replace(robust, selection=chosen.selection)
        if self.robust:
            return self.robust.fit(design, y, runner=runner)
        return least_squares(design, y, covariance=self.covariance, runner=runner)

    def core(self) -> _core.Estimator | None:
        """None for plain least squares, which the core refits by projection."""
        if self.selector and self.robust:
            return self.robust.core().after(self.selector.core(), self.intercept)
        method = self.selector or self.robust
        return method.core() if method else None


@dataclass(frozen=True)
class Recipe:
    """How the regression is to be fitted, checked as far as it can be without data."""

    estimator: Any
    """A name, or a scikit-learn estimator."""
    options: dict[str, Any]
    select: str | None
    force: Any
    covariance: str
    seed: int

    @classmethod
    def of(
        cls,
        estimator: Any,
        options: Any,
        select: str | None,
        force: Any,
        covariance: str,
        seed: int,
    ) -> Self:
        if not isinstance(options, Mapping | None):
            raise InputError("estimator_options must be a mapping, such as {'trim': 0.1}.")
        return cls(estimator, dict(options or {}), select, force, covariance, seed)

    def __post_init__(self) -> None:
        check_choice("covariance", self.covariance, COVARIANCES)
        if isinstance(self.estimator, type):
            raise InputError(f"estimator= takes an instance: write {self.estimator.__name__}().")
        if not self.is_foreign:
            check_choice("estimator", self.estimator, ("ols", *LOGITS, *ESTIMATORS))
        if self.name in ESTIMATORS:
            check_options(self.estimator, self.options)
        elif self.options:
            raise InputError("estimator_options need a robust estimator. Name one in estimator=.")
        if self.select is not None:
            check_choice("select", self.select, METHODS)
            if self.is_foreign or self.name in LOGITS:
                raise InputError(
                    f"select= works with least squares and robust fits, and not with {self.name}. "
                    'Leave it out: estimator="flexible" shrinks weak terms by itself.'
                )
        elif self.force is not None:
            raise InputError("force= names terms that a selection must keep, so it needs select=.")
        if (self.is_foreign or self.name == "flexible") and self.covariance != "auto":
            raise InputError(f"{self.name} has no standard errors. Leave covariance= out.")

    @property
    def is_foreign(self) -> bool:
        return hasattr(self.estimator, "__sklearn_tags__")

    @property
    def name(self) -> str:
        return type(self.estimator).__name__ if self.is_foreign else str(self.estimator)

    def methods(self, design: Design) -> Methods:
        selector = robust = None
        if self.select:
            selector = Selector.of(self.select, design, self.force, self.covariance)
        if self.estimator != "ols":
            robust = RobustSpec.of(
                self.estimator, design, seed=self.seed, covariance=self.covariance, **self.options
            )
        return Methods(selector, robust, self.covariance, design.spec.intercept)


@dataclass(frozen=True, eq=False)
class Fitted(Learner):
    """A search on scores that were fitted to the outcome."""

    design: Design
    """With every candidate term."""
    outcome: Outcome
    regression: Regression | Scorer

    @property
    def chosen_design(self) -> Design:
        return _design_of(self.regression, self.design)

    def refit(self, search: Search, design: Design, outcome: Outcome, runner: _core.Runner) -> Self:
        """The same method on other rows."""
        raise NotImplementedError

    def on_rows(self, index: Ints, units: Units, runner: _core.Runner) -> Self:
        design = replace(self.design.take(index), units=units)
        return self.refit(self.search.for_cases(design.n), design, self.outcome.take(index), runner)


@dataclass(frozen=True, eq=False)
class Refitting(Fitted):
    """Least squares or a robust fit, after any choice of terms."""

    regression: Regression
    methods: Methods

    @classmethod
    def of(
        cls,
        search: Search,
        design: Design,
        outcome: Outcome,
        methods: Methods,
        runner: _core.Runner,
    ) -> Self:
        regression = methods.fit(design, outcome.values.take(outcome.codes), runner)
        scores = fitted(_design_of(regression, design).x, regression.estimates, runner)
        rows = Rows.of(scores, outcome.codes, design.units)
        return cls(search, rows, design, outcome, regression, methods)

    def predictors(self, runner: _core.Runner) -> Predictors:
        method = self.methods.core() or basis(self.design, self.regression, runner)
        design = self.design
        if selector := self.methods.selector:
            design = replace(design, x=selector.columns(design))
        return predictors_of(design, self.outcome, method)

    @property
    def repeats_cases(self) -> bool:
        return self.methods.core() is not None

    def refit(self, search: Search, design: Design, outcome: Outcome, runner: _core.Runner) -> Self:
        return self.of(search, design, outcome, self.methods, runner)


def predictors_of(
    design: Design, outcome: Outcome, method: Floats | _core.Estimator | _core.Learner
) -> Predictors:
    terms = [
        (term.columns, np.unique(term.cells, return_inverse=True)[1])
        for term in design.term_cells()
    ]
    return Predictors(design.x, method, outcome.values.tolist(), terms)


def _design_of(regression: Regression | Scorer, candidates: Design) -> Design:
    return (
        candidates
        if regression.terms == tuple(term.name for term in candidates.spec.terms)
        else candidates.select(regression.terms)
    )
