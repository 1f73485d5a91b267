"""`fit` on arrays, as a scikit-learn classifier."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from unioda.analyses.fitting import fit
from unioda.arrays import Floats
from unioda.data.columns import present
from unioda.data.formula import quote
from unioda.data.missing import apply_missing
from unioda.errors import InputError
from unioda.regression.result import Regression
from unioda.sklearn.base import CutClassifier


@dataclass(eq=False, repr=False, kw_only=True)
class OptimizedRegression(CutClassifier):
    """Linear regression with the optimal ascending cuts on its fitted values.

    Parameters
    ----------
    estimator : str
        "ols", "logistic", "ordinal", "flexible", or the name of a robust method.
    select, objective, levels, degenerate, min_size, at_least, at_most, seed, threads
        As in `unioda.fit`.
    incomplete : str
        With "keep", `X` may have missing values, as in `unioda.fit`. With "drop", `fit` leaves
        their rows out and `predict` refuses them. "auto" keeps them for "flexible", and otherwise
        refuses them.

    Attributes
    ----------
    classes_, cutpoints_, rule_
        The levels, the cuts and the `Rule`.
    coef_, intercept_
        The regression's slopes and intercept. A flexible score has none. Nor has a fit to a
        frame with categories, or one that keeps incomplete rows, whose
        coefficients are in `model_.regression`.
    model_ : Model
        The fitted model, which can be printed, plotted, saved and exported. It holds no training
        rows.

    Examples
    --------
    >>> from unioda.sklearn import OptimizedRegression
    >>> classifier = OptimizedRegression().fit([[1], [2], [4], [8]], [0, 0, 1, 1])
    >>> classifier.predict([[2.5], [3.5]]).tolist()
    [0, 1]
    """

    estimator: str = "ols"
    select: str | None = None
    incomplete: str = "auto"
    seed: int = 0

    @property
    def _keeps_incomplete(self) -> bool:
        return self.incomplete == "keep" or (self.incomplete, self.estimator) == (
            "auto",
            "flexible",
        )

    def _features(self, X: Any, *, allows_gaps: bool, **checks: Any) -> Floats | pl.DataFrame:
        """Reads `X` by `_read_features`, and refuses missing values unless it `allows_gaps`."""
        finite = "allow-nan" if allows_gaps else True
        features = self._read_features(X, ensure_all_finite=finite, **checks)
        for series in features if isinstance(features, pl.DataFrame) and not allows_gaps else ():
            if present(apply_missing(series, None)) is not None:
                raise InputError(f'{series.name!r} has missing values. Use incomplete="keep".')
        return features

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits the regression of `y` on the columns of `X`, and then the cuts."""
        if not isinstance(self.estimator, str):
            raise InputError(
                "estimator must be a name. For a scikit-learn one, use OptimalCutpoints."
            )
        allows_gaps = self._keeps_incomplete or self.incomplete == "drop"
        X = self._features(X, allows_gaps=allows_gaps, reset=True, ensure_min_samples=2)
        target = self._learn_levels(y, sample_weight)
        check_consistent_length(X, target.codes)
        self._components = _components(X, target.weights) if isinstance(X, np.ndarray) else None
        columns = self._columns(X)
        outcome = str(getattr(y, "name", None) or "y")
        while outcome in columns:
            outcome += "_"
        frame = pl.DataFrame(columns | {outcome: target.labels})
        names = "estimator", "select", "incomplete", "degenerate", "at_least", "at_most", "seed"
        options = self._options(target, *names)
        model = fit(f"{quote(outcome)} ~ .", frame, permutations=0, validate=None, **options)
        # A pickled pipeline is passed around, and must not carry the training rows with it.
        regression = model.regression.without_rows()
        self.model_ = replace(model, learner=None, regression=regression, _chances=model.chances)
        self._chances_at = self.model_._chances_at
        self._learn_rule(self.model_.rule, target)
        self.__dict__.pop("coef_", None)
        self.__dict__.pop("intercept_", None)
        if self._keeps_incomplete or not (isinstance(regression, Regression) and self._is_numeric):
            return self
        estimates = regression.estimates
        slopes = {term.variables[0]: estimates[term.start] for term in regression.spec.terms}
        self.intercept_ = float(estimates[0])
        self.coef_ = np.array([slopes.get(name, 0.0) for name in columns])
        if self._components is not None:
            self.coef_ = self._components @ self.coef_
        return self

    def scores(self, X: Any) -> Floats:
        """The regression's fitted value for each row, before it is cut."""
        check_is_fitted(self, "rule_")
        allows_gaps = self._keeps_incomplete and self._components is None
        X = self._features(X, allows_gaps=allows_gaps, reset=False)
        if not hasattr(self, "coef_"):
            return self.model_.scores(self._columns(X))
        scores: Floats = X @ self.coef_ + self.intercept_
        return scores

    def _columns(self, X: Floats | pl.DataFrame) -> dict[str, Any]:
        """Returns the regression's predictors as a mapping from name to column. They are the
        features of `X`, or their principal components if training had too few rows for the
        features."""
        if isinstance(X, pl.DataFrame):
            return X.to_dict()
        if self._components is not None:
            return {f"component{k}": column for k, column in enumerate((X @ self._components).T)}
        return dict(zip(self._names, _by_column(X), strict=True))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._keeps_incomplete
        return tags


def _by_column(X: Floats) -> Floats:
    """The transpose of `X`, with each feature contiguous in memory."""
    if X.flags.f_contiguous:
        return X.T
    columns = np.empty(X.shape[::-1])
    # Copying in blocks that stay in cache is faster than one transpose.
    for start in range(0, len(X), 2048):
        columns[:, start : start + 2048] = X[start : start + 2048].T
    return columns


def _components(X: Floats, weights: Floats | None) -> Floats | None:
    """The principal directions of `X` if it has too few rows for its coefficients, else None.

    A regression on these directions gives the solution of least norm.
    """
    if X.shape[1] < (len(X) if weights is None else np.count_nonzero(weights)) or np.isnan(X).any():
        return None
    X = X if weights is None else X[weights > 0]
    _, sizes, directions = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    kept: Floats = directions[sizes > sizes[0] * 1e-10][: len(X) - 1].T
    return kept
