"""Exact optimal cutpoints for turning scores into ordered categories."""

from unioda._core import __version__
from unioda.data.files import read
from unioda.errors import InputError
from unioda.regression.least_squares import ols
from unioda.regression.result import Regression
from unioda.regression.robust.check import robust_check
from unioda.regression.robust.fitting import robust
from unioda.regression.robust.leverage import leverage_points
from unioda.regression.selection.steps import stepwise
from unioda.regression.selection.subsets import best_subsets

__all__ = [
    "InputError",
    "Regression",
    "__version__",
    "best_subsets",
    "leverage_points",
    "ols",
    "read",
    "robust",
    "robust_check",
    "stepwise",
]
