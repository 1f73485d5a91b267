"""What sets the robust estimators apart: their options, losses and breakdown points."""

import math
from typing import NamedTuple

import numpy as np

from unioda import _core
from unioda.arrays import Floats

HUBER, BISQUARE, MM, S = _core.Robust.TUNING
"""The tuning constants of the M-estimators, and of the S-estimate from which MM starts."""


class RobustMethod(NamedTuple):
    """The facts about one robust estimator that option checks and reports need."""

    title: str
    loss: str
    """The name, for reports, of the figure by which the estimator's fits are judged, such as "sum
    of absolute residuals"."""
    options: tuple[str, ...]
    """The names of the options of `unioda.robust` that apply to this estimator."""
    iterations: int = 1000

    @property
    def trims(self) -> bool:
        """Whether the estimator fits only the `h` cases with the smallest residuals."""
        return "h" in self.options


_MEDIAN = "median absolute residual"
_HUBER = "sum of Huber's rho at the scaled residuals"
_TUKEY = "sum of Tukey's rho at the scaled residuals"
_TRIMMING = ("trim", "h", "starts", "exact")
METHODS = {
    "theil_sen": RobustMethod("Theil-Sen", _MEDIAN, ("iterations",), 50),
    "winsorized": RobustMethod("Winsorized regression", _MEDIAN, ("trim", "iterations"), 200),
    "lad": RobustMethod("Least absolute values", "sum of absolute residuals", ()),
    "lts": RobustMethod("Least trimmed squares", "sum of the squared residuals kept", _TRIMMING),
    "lta": RobustMethod(
        "Least trimmed absolute values", "sum of the absolute residuals kept", _TRIMMING
    ),
    "lms": RobustMethod("Least median of squares", "largest squared residual kept", _TRIMMING[1:]),
    "huber": RobustMethod("Huber M-estimate", _HUBER, ("iterations",)),
    "bisquare": RobustMethod("Bisquare M-estimate", _TUKEY, ("iterations",)),
    "mm": RobustMethod("MM-estimate", _TUKEY, ("starts", "iterations")),
    "adjusted_m": RobustMethod(
        "Adjusted M-estimate", _MEDIAN, ("drop", "starts", "iterations", "exact")
    ),
    "deepest": RobustMethod("Deepest regression", _MEDIAN, ("iterations",), 50),
}
M_ESTIMATORS = ("huber", "bisquare", "mm")
"""The estimators whose standard errors have a formula. The others need a bootstrap."""
TAKE_WEIGHTS = ("lad", *M_ESTIMATORS)
NEED_INTERCEPT = ("theil_sen", "winsorized", "deepest")


def bisquare_rho(scaled: Floats, tuning: float) -> Floats:
    """Tukey's bisquare loss of each scaled residual. It rises from 0 to a ceiling of 1."""
    closeness = 1 - np.clip(scaled / tuning, -1, 1) ** 2
    return 1 - closeness * closeness * closeness


def huber_rho(scaled: Floats) -> Floats:
    """Huber's loss of each scaled residual, which is quadratic near 0 and linear beyond."""
    clipped = np.clip(scaled, -HUBER, HUBER)
    return clipped * (scaled - clipped / 2)


def psi_and_slope(name: str, scaled: Floats) -> tuple[Floats, Floats]:
    """An M-estimator's psi function at each scaled residual, and the derivative of psi there.

    Psi is the derivative of the loss. The name "s" stands for the S-estimate behind MM.
    """
    if name == "huber":
        psi = np.clip(scaled, -HUBER, HUBER)
        return psi, (psi == scaled).astype(np.float64)
    tuning = {"bisquare": BISQUARE, "mm": MM, "s": S}[name]
    closeness = 1 - np.clip(scaled / tuning, -1, 1) ** 2
    return scaled * closeness * closeness, closeness * (5 * closeness - 4)


def loss(name: str, sizes: Floats, fit: _core.RobustFit, weights: Floats | None) -> float:
    """The value of the named estimator's loss, from the absolute residuals of its fit."""
    if METHODS[name].trims:
        count = fit.count or len(sizes)
        kept = np.partition(sizes, count - 1)[:count]
        return float(kept[-1] ** 2 if name == "lms" else np.sum(kept**2 if name == "lts" else kept))
    if METHODS[name].loss == _MEDIAN:
        return float(np.median(sizes))
    losses = sizes
    if name == "huber":
        losses = huber_rho(sizes / fit.scale)
    elif name != "lad":
        losses = bisquare_rho(sizes / fit.scale, MM if name == "mm" else BISQUARE)
    return float(np.sum(losses if weights is None else weights * losses))


def breakdown(name: str, n: int, rank: int, kept: int | None, trim: float) -> float:
    """The named estimator's breakdown point: the least share of the cases that can move its fit
    without limit, if their predictors may be wild as well as their outcomes."""
    if METHODS[name].trims or name in ("mm", "adjusted_m"):
        kept = kept or (n + rank + 1) // 2
        return max(0, min(n - kept, kept - rank) + 1) / n
    if name in ("theil_sen", "deepest"):
        # With several predictors these start from the winsorized fit.
        return 0.2 if rank > 2 else 1 / 3 if name == "deepest" else 1 - math.sqrt(0.5)
    return trim if name == "winsorized" else 0.0
