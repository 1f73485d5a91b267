"""Two measures of accuracy, ESS (rescaled mean sensitivity) and quadratic kappa, as functions and
as scorers for scikit-learn's `scoring=`."""

import copy
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import make_scorer
from sklearn.metrics._scorer import _Scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import column_or_1d

from unioda.analyses.calls import evaluate
from unioda.data.columns import is_text
from unioda.errors import InputError
from unioda.sklearn.base import LevelClassifier
from unioda.sklearn.target import as_labels


def ess_score(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Returns the effect strength for sensitivity (ESS): the levels' mean sensitivity, scaled so
    that guessing scores 0 and perfection 100.

    Only the levels that occur in `y_true` count, so that a fold may lack a rare level.

    Parameters
    ----------
    y_true, y_pred : array
        The actual and the predicted levels.
    sample_weight : array, optional
        The weight of each row.

    Returns
    -------
    float
        0 by chance and 100 at best. NaN if `y_true` has only one level.

    Examples
    --------
    >>> unioda.sklearn.ess_score([1, 1, 2, 2], [1, 2, 2, 2])
    50.0
    """
    actual, predicted = map(column_or_1d, (y_true, y_pred))
    levels = np.union1d(actual, predicted).tolist()
    if len(levels) < 2:
        return np.nan
    sensitivity = evaluate(actual, predicted, levels=levels, weights=sample_weight).sensitivity
    known = [share for share in sensitivity if share is not None]
    return (sum(known) - 100) / (len(known) - 1) if len(known) > 1 else np.nan


def kappa_score(
    y_true: Any, y_pred: Any, *, levels: Any = None, sample_weight: Any = None
) -> float:
    """Returns Cohen's kappa with quadratic weights. Distances between numeric levels are their
    differences, and distances between text levels are the differences of their positions in the
    scale.

    scikit-learn's `cohen_kappa_score` sorts text, and closes the gap where a fold lacks a level.

    Parameters
    ----------
    y_true, y_pred : array
        The actual and the predicted levels.
    levels : list, optional
        The levels from low to high. Needed for more than two labels of text that carry no order.
    sample_weight : array, optional
        The weight of each row.

    Returns
    -------
    float
        0 by chance and 1 at best. NaN if both sides have the same single level.

    Examples
    --------
    >>> scale = ["low", "mid", "high"]
    >>> round(unioda.sklearn.kappa_score(scale, ["low", "high", "high"], levels=scale), 3)
    0.8
    """
    actual, predicted = map(column_or_1d, (y_true, y_pred))
    labels = as_labels(y_true, actual)
    occurring = np.union1d(actual, predicted).tolist()
    if len(occurring) < 2:
        return np.nan
    if levels is None and not isinstance(labels.dtype, pl.Enum):
        if is_text(labels) and len(occurring) > 2:
            raise InputError(
                "Kappa needs the order of the levels. Make y an ordered categorical, or use "
                "make_scorer(kappa_score, levels=[...])."
            )
        levels = occurring
    kappa = evaluate(labels, predicted, levels=levels, weights=sample_weight).kappa
    return np.nan if kappa is None else kappa


class _KappaScorer(_Scorer):  # type: ignore[misc]
    """A scikit-learn scorer that calls `kappa_score`, and passes it the order of levels of the
    classifier being scored, if the classifier has one.

    `make_scorer` would hide the classifier. This extends the class that it returns, because
    searches with several scorers and threshold tuning read that class's private members.
    """

    def _score(self, call: Any, estimator: Any, X: Any, y_true: Any, **options: Any) -> Any:
        options = {"levels": _declared_levels(estimator)} | options
        return super()._score(call, estimator, X, y_true, **options)

    def __sklearn_clone__(self) -> "_KappaScorer":
        return copy.copy(self)

    def __repr__(self) -> str:
        return "kappa_scorer"


def _declared_levels(estimator: Any) -> list[Any] | None:
    """The order of levels that a fitted classifier holds, even inside a pipeline or a search."""
    if isinstance(estimator, Pipeline):
        return _declared_levels(estimator[-1])
    if hasattr(estimator, "best_estimator_"):
        return _declared_levels(estimator.best_estimator_)
    if not isinstance(estimator, LevelClassifier):
        return None
    # Numbers order themselves, even one that the training rows lacked.
    is_declared = estimator.levels is not None or isinstance(estimator.levels_[0], str)
    return estimator.levels_ if is_declared else None


ess_scorer = make_scorer(ess_score)
kappa_scorer = _KappaScorer(kappa_score, 1, {})
