"""Exact optimal cutpoints for turning scores into ordered categories."""

from unioda._core import __version__
from unioda.data.files import read
from unioda.errors import InputError
from unioda.regression.least_squares import ols
from unioda.regression.result import Regression

__all__ = [
    "InputError",
    "Regression",
    "__version__",
    "ols",
    "read",
]
