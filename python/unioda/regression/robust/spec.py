"""A robust estimator with its options checked, and its fit to a design.

`robust` and `robust_check` add intervals to this fit. `fit` has the core repeat it in every
permutation and fold.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice, check_whole
from unioda.data.design import Design
from unioda.errors import InputError, nearest, option, option_name, quoted
from unioda.regression.linear import Sample
from unioda.regression.plain import defined
from unioda.regression.reduced import reduce
from unioda.regression.result import Regression
from unioda.regression.robust import methods
from unioda.regression.robust.cases import RobustCases, check_size, per_case
from unioda.regression.robust.errors import formula_errors
from unioda.regression.robust.methods import M_ESTIMATORS, METHODS
from unioda.regression.robust.result import RobustRegression
from unioda.regression.sandwich import check_covariance
from unioda.regression.survey import Survey, tally
from unioda.runtime import check_seed

ESTIMATORS = tuple(METHODS)
OPTIONS = ("trim", "h", "exact", "starts", "iterations", "drop")

# These are the rough nanoseconds allowed for proving a trimmed fit optimal: in a fit that every
# permutation and fold repeats, in a single fit, and under exact=True.
REPEATED_PROOF = 3e6
SINGLE_PROOF = 3e9
DEMANDED_PROOF = 3e11
USUAL_STARTS = 500
FEWEST_STARTS = 10
WIDEST_USUAL = 50
"""The most coefficients for which a search has the usual number of random starts."""


def default_starts(design: Design) -> int:
    """Returns the default number of random starts. A wide design gets fewer, because each costs the
    square of the columns for every row, and hardly any has a subset free of outliers."""
    share = min(1, WIDEST_USUAL / max(len(design.spec.columns), 1)) ** 2
    return max(FEWEST_STARTS, round(share * USUAL_STARTS))


@dataclass(frozen=True)
class RobustSpec:
    """A robust estimator's name and settings. The core reads these fields by name."""

    name: str
    seed: int = 0
    trim: float = 0.2
    kept: tuple[int, int] | None = None
    """The option `h`, which is how many cases a trimmed fit keeps, paired with the number of cases
    in the whole sample. A fit to a validation fold keeps the same share of its cases. None means
    that `h` was not given."""
    starts: int = USUAL_STARTS
    iterations: int = 1000
    drop: str = "bad_leverage"
    proof_budget: float = REPEATED_PROOF
    sampling_weights: bool = False
    """Whether the weights that the core is given are sampling weights, and not counts of rows."""
    covariance: str = "auto"

    @classmethod
    def of(
        cls, name: str, design: Design, *, seed: int = 0, covariance: str = "auto", **options: Any
    ) -> Self:
        """Builds the settings for the named robust estimator, after checking that the estimator and
        its options suit the design. An option of None takes its default."""
        given = check_options(name, options)
        _check_design(name, design, covariance)
        if "h" in given:
            fewest = min(design.n, max((design.n + 1) // 2, len(design.spec.columns) + 1))
            given["kept"] = check_whole("h", given.pop("h"), fewest, design.n), design.n
        if "exact" in given:
            given["proof_budget"] = DEMANDED_PROOF if given.pop("exact") else 0.0
        given.setdefault("starts", default_starts(design))
        given.setdefault("iterations", METHODS[name].iterations)
        given["sampling_weights"] = design.weights is not None
        return cls(name, check_seed(seed), covariance=covariance, **given)

    @property
    def uses_formula(self) -> bool:
        """Whether standard errors come from a formula. Otherwise only a bootstrap can give any.

        The bisquare loss has local minima, among which a fit can jump from one sample to the next.
        No formula at one minimum shows that, so "bisquare" and "mm" use theirs only on request.
        """
        return self.name == "huber" or (self.name in M_ESTIMATORS and self.covariance != "auto")

    def core(self) -> _core.Estimator:
        """Returns this robust estimator as an object of the Rust core, which refits it in every
        permutation and validation fold."""
        return _core.Robust(self).estimator()

    def fit(self, design: Design, y: Floats, *, runner: _core.Runner | None = None) -> Regression:
        """Fits the robust estimator of `y` to the design. Returns a plain `Regression`, which a
        saved model can hold, without the extra details of a `RobustRegression`."""
        full = self.fit_cases(RobustCases.of(design, y), runner or _core.Runner())
        return Regression(**{field.name: getattr(full, field.name) for field in fields(Regression)})

    def fit_cases(self, cases: RobustCases, runner: _core.Runner) -> RobustRegression:
        """Fits the robust estimator to the cases, and returns the full result with its notes. The
        result has standard errors only if a formula gives them; no bootstrap is run."""
        design = cases.design
        fit = self._solve(cases, runner)
        rank = len(fit.estimable)
        trims = METHODS[self.name].trims
        survey = Survey([tally(design.units)]) if design.units.is_complex else None
        aliases = None
        if rank < len(fit.coefficients):
            unweighted = design.with_units(weights=None, clusters=None, strata=None)
            aliases = reduce([(unweighted, cases.outcome)], runner).aliases(fit.estimable)
        residuals = cases.residuals(fit.coefficients)
        sizes = np.abs(residuals, out=residuals)
        errors = {}
        with np.errstate(all="ignore"):
            loss = methods.loss(self.name, sizes, fit, cases.weights)
            if self.uses_formula and design.n > rank > 0:
                errors = formula_errors(self.name, cases, fit, self.covariance, runner)
        notes = (*_notes(self.name, cases, fit, sizes), *errors.pop("notes", ()))
        excluded = per_case(design.rows, design)[fit.dropped] if fit.dropped else []
        kept = fit.count if trims else None
        return RobustRegression(
            spec=design.spec,
            estimates=np.array(fit.coefficients),
            n=len(cases.y),
            dropped=design.dropped,
            estimator=self.name,
            collinear=tuple(np.delete(np.array(design.spec.columns, dtype=object), fit.estimable)),
            aliases=aliases,
            provenance=design.provenance,
            clusters=survey.clusters if survey else None,
            strata=survey.strata if survey else None,
            df_model=rank - design.spec.intercept,
            loss=defined(loss),
            breakdown=methods.breakdown(self.name, len(cases.y), rank, kept, self.trim),
            notes=(*design.provenance.notes, *notes),
            sample=Sample(design, cases.outcome),
            exact=fit.exact,
            converged=fit.converged,
            zero_scale=fit.zero_scale,
            scale=fit.scale or None,
            h=kept,
            depth=None if trims else fit.count,
            s_estimates=None if fit.start is None else np.array(fit.start),
            excluded_rows=tuple(np.unique(excluded).tolist()),
            seed=self.seed,
            **errors,
        )

    def _solve(self, cases: RobustCases, runner: _core.Runner) -> _core.RobustFit:
        """Runs the estimator in the Rust core, and returns the raw fit. The order of the cases does
        not affect the fit."""
        core = _core.Robust(self)
        fit = core.fit(runner, cases.x, cases.y, cases.weights)
        if fit.converged or self.name not in ("huber", "bisquare", "winsorized"):
            return fit
        # Where the iterations of these estimators do not settle, they magnify the rounding of sums
        # taken in row order. So the fit is made again on sorted cases.
        order = np.lexsort(
            [*cases.x.T, cases.y, *([] if cases.weights is None else [cases.weights])]
        )
        weights = None if cases.weights is None else cases.weights[order]
        return core.fit(runner, cases.x.T.take(order, axis=1).T, cases.y[order], weights)


def _notes(name: str, cases: RobustCases, fit: _core.RobustFit, sizes: Floats) -> Iterator[str]:
    """Yields the notes that tell the user how a robust fit ended, such as whether it converged or
    was proven optimal. `sizes` are the fit's absolute residuals."""
    method = METHODS[name]
    n = len(sizes)
    if method.trims:
        how = "proven optimal" if fit.exact else "the best of a seeded search, not proven optimal"
        yield f"The fit keeps {fit.count or n:,} of {n:,} cases and is {how}."
    if not fit.converged:
        remedy = "Raise iterations=, or compare" if "iterations" in method.options else "Compare"
        yield f"The fit did not converge, so it is approximate. {remedy} it with another estimator."
    if n == len(fit.estimable):
        yield "There are as many coefficients as cases, so the fit passes through them all."
    elif fit.zero_scale and fit.scale:
        yield (
            "Most cases lie exactly on one fit, so the usual scale is zero. The scale is instead "
            f"{fit.scale:.3g}, the error of rounding the outcome to its finest step."
        )
    elif fit.zero_scale:
        remedy = "Keep more cases" if method.trims else "Lower trim="
        cause = "All the cases kept lie exactly on the fit"
        yield (
            f"{cause if method.trims else 'The winsorized outcome is constant'}, so the scale is "
            f"zero and the other cases have no say. {remedy}, or use 'huber'."
        )
    slopes = fit.coefficients[cases.design.spec.intercept :]
    if slopes and not any(slopes):
        yield (
            f"Every slope is zero: {np.mean(sizes <= 1e-9 * sizes.max()):.0%} of the cases lie on "
            "a flat fit. Ties in the outcome cause this, so it does not show that the predictors "
            "are unrelated to it. 'huber' copes better with ties."
        )


def check_options(estimator: str, options: dict[str, Any]) -> dict[str, Any]:
    """Checks a robust estimator's name and options as far as is possible without the data, and
    returns the options whose value is not None."""
    method = METHODS[check_choice("estimator", estimator, ESTIMATORS)]
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if name not in OPTIONS:
            raise InputError(f"A robust fit has no option {name!r}. {nearest(name, OPTIONS)}")
        if name not in method.options:
            takers = quoted([taker for taker in METHODS if name in METHODS[taker].options])
            raise InputError(f"{option(name)} does not apply to {estimator!r}. It is for {takers}.")
    if "trim" in given:
        trim = given["trim"]
        if "h" in given:
            raise InputError(f"{option('trim')} and h= both set the rows kept. Give one of them.")
        if isinstance(trim, bool) or not isinstance(trim, Real) or not 0 <= float(trim) <= 0.5:
            raise InputError(f"{option_name('trim')} must be a share from 0 to 0.5, not {trim!r}.")
        if trim == 0.5 and not method.trims:
            raise InputError(
                f"{option('trim', 0.5)} winsorizes every value to the median. Use a smaller share."
            )
        given["trim"] = float(trim)
    if not isinstance(given.get("exact", True), bool | np.bool_):
        raise InputError(f"exact must be True, False or None, not {given['exact']!r}.")
    if "drop" in given:
        check_choice("drop", given["drop"], ("bad_leverage", "outliers"))
    for name, lowest in ("starts", 1), ("iterations", int(estimator != "winsorized")):
        if name in given:
            given[name] = check_whole(name, given[name], lowest, 1_000_000)
    return given


def _check_design(name: str, design: Design, covariance: str) -> None:
    """Refuses a design or a kind of standard errors that the named estimator cannot handle."""
    check_size(design)
    if name in methods.NEED_INTERCEPT and not design.spec.intercept:
        raise InputError(
            f"{name!r} needs an intercept. Keep it in the formula, or use 'lts' or 'mm'."
        )
    if design.weights is not None and name not in methods.TAKE_WEIGHTS:
        raise InputError(
            f"{name!r} ranks and counts cases, so it takes no sampling weights. Use one of "
            f"{quoted(methods.TAKE_WEIGHTS)}, or {option('counts')} if each row stands for that "
            "many cases."
        )
    check_covariance(covariance, design.units.is_complex)
    if covariance != "auto" and name not in M_ESTIMATORS:
        raise InputError(
            f"{option('covariance')} does not apply to {name!r}, whose intervals come from a "
            f"bootstrap. It is for {quoted(M_ESTIMATORS)}."
        )
    if covariance == "classical" and design.weights is not None:
        raise InputError(
            "A robust fit takes weights for sampling weights, which classical errors ignore. "
            f"Leave out {option('covariance')}."
        )
