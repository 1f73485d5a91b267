"""Classifiers for ordered outcomes, scorers and transformers, by scikit-learn's conventions."""

# ruff: noqa: E402  (a missing extra is named before scikit-learn is imported)

from unioda.errors import require

require("sklearn", "sklearn")

from unioda.sklearn.bands import OptimalBands
from unioda.sklearn.cutpoints import OptimalCutpoints
from unioda.sklearn.regression import OptimizedRegression
from unioda.sklearn.scorers import ess_score, ess_scorer, kappa_score, kappa_scorer
from unioda.sklearn.selection import ScreenSelector
from unioda.sklearn.tree import OptimalTree

__all__ = [
    "OptimalBands",
    "OptimalCutpoints",
    "OptimalTree",
    "OptimizedRegression",
    "ScreenSelector",
    "ess_score",
    "ess_scorer",
    "kappa_score",
    "kappa_scorer",
]
