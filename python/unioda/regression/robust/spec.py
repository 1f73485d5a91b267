"""A robust estimator with its options checked, as plain data."""

from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice, check_whole
from unioda.data.design import Design
from unioda.errors import InputError, nearest, quoted
from unioda.regression.result import Regression
from unioda.regression.robust.cases import Cases, check_size
from unioda.regression.robust.errors import WITH_FORMULA
from unioda.regression.robust.methods import METHODS
from unioda.regression.robust.result import RobustRegression, describe
from unioda.regression.sandwich import check_covariance
from unioda.runtime import check_seed

ESTIMATORS = tuple(METHODS)
OPTIONS = ("trim", "h", "exact", "starts", "iterations", "drop")

# Rough nanoseconds for proving a trimmed fit optimal: in a fit that every permutation and fold
# repeats, in a single fit, and on demand.
REPEATED_PROOF, SINGLE_PROOF, DEMANDED_PROOF = 3e6, 3e9, 3e11


@dataclass(frozen=True)
class RobustSpec:
    name: str
    seed: int = 0
    trim: float = 0.2
    kept: tuple[int, int] | None = None
    """`h` and the cases that it was set for. A fold keeps the same share."""
    starts: int = 500
    iterations: int = 1000
    drop: str = "bad_leverage"
    proof_budget: float = REPEATED_PROOF
    sampling_weights: bool = False
    """Otherwise any weights that `core()` is given count repeats of a row."""
    covariance: str = "auto"

    @classmethod
    def of(
        cls,
        estimator: str,
        design: Design,
        *,
        seed: int = 0,
        once: bool = False,
        covariance: str = "auto",
        **options: Any,
    ) -> Self:
        """Checks the options, of which None means the default. `once` allows a longer proof."""
        given = check_options(estimator, options)
        _check_design(estimator, design)
        _check_covariance(estimator, design, covariance)
        if "h" in given:
            fewest = min(design.n, max((design.n + 1) // 2, len(design.spec.columns) + 1))
            given["kept"] = check_whole("h", given.pop("h"), fewest, design.n), design.n
        given.setdefault("iterations", METHODS[estimator].iterations)
        usual = SINGLE_PROOF if once else REPEATED_PROOF
        return cls(
            estimator,
            check_seed(seed),
            proof_budget={None: usual, True: DEMANDED_PROOF, False: 0.0}[given.pop("exact", None)],
            sampling_weights=design.weights is not None,
            covariance=covariance,
            **given,
        )

    def core(self) -> _core.Estimator:
        """What permutations and folds refit."""
        return _core.Robust(self).estimator()

    def fit(self, design: Design, y: Floats, *, runner: _core.Runner | None = None) -> Regression:
        """The fit that `core()` gives on these rows, without a bootstrap."""
        full = self.fit_cases(Cases.of(design, y), runner or _core.Runner())
        return Regression(**{field.name: getattr(full, field.name) for field in fields(Regression)})

    def fit_cases(self, cases: Cases, runner: _core.Runner) -> RobustRegression:
        fit = cases.fit(_core.Robust(self), self.name, runner)
        described = describe(self.name, self.trim, self.covariance, cases, fit, runner)
        return replace(described, seed=self.seed)


def check_options(estimator: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options that are set, after every check that needs no data."""
    method = METHODS[check_choice("estimator", estimator, ESTIMATORS)]
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if name not in OPTIONS:
            raise InputError(f"A robust fit has no option {name!r}. {nearest(name, OPTIONS)}")
        if name not in method.options:
            takers = ", ".join(repr(key) for key, other in METHODS.items() if name in other.options)
            raise InputError(f"{name}= does not apply to {estimator!r}. It is for {takers}.")
    if "trim" in given:
        trim = given["trim"]
        if "h" in given:
            raise InputError("trim= and h= both set the rows kept. Give one of them.")
        if isinstance(trim, bool) or not isinstance(trim, Real) or not 0 <= float(trim) <= 0.5:
            raise InputError(f"trim must be a share from 0 to 0.5, not {trim!r}.")
        if trim == 0.5 and not method.trims:
            raise InputError("trim=0.5 winsorizes every value to the median. Use a smaller share.")
        given["trim"] = float(trim)
    if not isinstance(given.get("exact", True), bool | np.bool_):
        raise InputError(f"exact must be True, False or None, not {given['exact']!r}.")
    if "drop" in given:
        check_choice("drop", given["drop"], ("bad_leverage", "outliers"))
    for name, lowest in ("starts", 1), ("iterations", int(estimator != "winsorized")):
        if name in given:
            given[name] = check_whole(name, given[name], lowest, 1_000_000)
    return given


def _check_covariance(estimator: str, design: Design, covariance: str) -> None:
    check_covariance(covariance, design.units.is_complex)
    if covariance != "auto" and estimator not in WITH_FORMULA:
        raise InputError(
            f"covariance= does not apply to {estimator!r}, whose intervals come from a bootstrap. "
            f"It is for {quoted(WITH_FORMULA)}."
        )
    if covariance == "classical" and design.weights is not None:
        raise InputError(
            "A robust fit takes weights for sampling weights, which classical errors ignore. "
            "Leave out covariance=."
        )


def _check_design(estimator: str, design: Design) -> None:
    method = METHODS[estimator]
    check_size(design)
    if method.needs_intercept and not design.spec.intercept:
        raise InputError(
            f"{estimator!r} needs an intercept. Keep it in the formula, or use 'lts' or 'mm'."
        )
    if design.weights is not None and not method.takes_weights:
        takers = ", ".join(repr(name) for name, other in METHODS.items() if other.takes_weights)
        raise InputError(
            f"{estimator!r} ranks and counts cases, so it takes no sampling weights. Use one of "
            f"{takers}, or counts= if each row stands for that many cases."
        )
