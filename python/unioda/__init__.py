"""Exact optimal cutpoints for turning scores into ordered categories."""

from unioda._core import __version__
from unioda.errors import InputError

__all__ = [
    "InputError",
    "__version__",
]
