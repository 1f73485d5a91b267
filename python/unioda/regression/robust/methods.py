"""What sets the robust estimators apart: their options, losses and breakdown points."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unioda import _core
from unioda.arrays import Floats

HUBER, BISQUARE, MM, S = _core.Robust.TUNING


def bisquare_rho(ratios: Floats, tuning: float) -> Floats:
    """Tukey's rho, scaled to reach 1."""
    room = 1 - np.clip(ratios / tuning, -1, 1) ** 2
    return 1 - room * room * room


def huber_rho(ratios: Floats) -> Floats:
    clipped = np.clip(ratios, -HUBER, HUBER)
    return clipped * (ratios - clipped / 2)


@dataclass(frozen=True)
class Loss:
    name: str
    of: Callable[[Floats, _core.RobustFit, Floats | None], float | np.floating]
    """Takes the sizes of the residuals, the fit and the weights."""


def _kept(sizes: Floats, fit: _core.RobustFit) -> Floats:
    count = fit.count or len(sizes)
    return np.partition(sizes, count - 1)[:count]


def _total(values: Floats, weights: Floats | None) -> float:
    return float(np.sum(values if weights is None else weights * values))


def _rho_sum(name: str, rho: Callable[[Floats], Floats]) -> Loss:
    return Loss(
        f"sum of {name} rho at the scaled residuals",
        lambda sizes, fit, weights: _total(rho(sizes / fit.scale), weights),
    )


MEDIAN = Loss("median absolute residual", lambda sizes, *_: np.median(sizes))
ABSOLUTE = Loss("sum of absolute residuals", lambda sizes, _, weights: _total(sizes, weights))
TRIMMED_SQUARES = Loss(
    "sum of the squared residuals kept", lambda sizes, fit, _: np.sum(_kept(sizes, fit) ** 2)
)
TRIMMED_ABSOLUTE = Loss(
    "sum of the absolute residuals kept", lambda sizes, fit, _: np.sum(_kept(sizes, fit))
)
LARGEST_SQUARE = Loss(
    "largest squared residual kept", lambda sizes, fit, _: _kept(sizes, fit)[-1] ** 2
)


@dataclass(frozen=True)
class Method:
    title: str
    loss: Loss
    options: tuple[str, ...]
    iterations: int = 1000
    takes_weights: bool = False
    needs_intercept: bool = False

    @property
    def trims(self) -> bool:
        return "h" in self.options


_TRIMMING = ("h", "starts", "exact")
METHODS = {
    "theil_sen": Method("Theil-Sen", MEDIAN, ("iterations",), 50, needs_intercept=True),
    "winsorized": Method(
        "Winsorized regression", MEDIAN, ("trim", "iterations"), 200, needs_intercept=True
    ),
    "lad": Method("Least absolute values", ABSOLUTE, (), takes_weights=True),
    "lts": Method("Least trimmed squares", TRIMMED_SQUARES, ("trim", *_TRIMMING)),
    "lta": Method("Least trimmed absolute values", TRIMMED_ABSOLUTE, ("trim", *_TRIMMING)),
    "lms": Method("Least median of squares", LARGEST_SQUARE, _TRIMMING),
    "huber": Method(
        "Huber M-estimate", _rho_sum("Huber's", huber_rho), ("iterations",), takes_weights=True
    ),
    "bisquare": Method(
        "Bisquare M-estimate",
        _rho_sum("Tukey's", lambda ratios: bisquare_rho(ratios, BISQUARE)),
        ("iterations",),
        takes_weights=True,
    ),
    "mm": Method(
        "MM-estimate",
        _rho_sum("Tukey's", lambda ratios: bisquare_rho(ratios, MM)),
        ("starts", "iterations"),
        takes_weights=True,
    ),
    "adjusted_m": Method("Adjusted M-estimate", MEDIAN, ("drop", "starts", "iterations", "exact")),
    "deepest": Method("Deepest regression", MEDIAN, ("iterations",), 50, needs_intercept=True),
}


def breakdown(name: str, n: int, rank: int, kept: int | None, trim: float) -> float:
    """The share of wild rows, in the predictors too, at which the fit can be carried away."""
    if METHODS[name].trims or name in ("mm", "adjusted_m"):
        kept = kept or (n + rank + 1) // 2
        return max(0, min(n - kept, kept - rank) + 1) / n
    if name in ("theil_sen", "deepest"):
        # With several predictors these start from the winsorized fit.
        return 0.2 if rank > 2 else 1 / 3 if name == "deepest" else 1 - math.sqrt(0.5)
    return trim if name == "winsorized" else 0.0
