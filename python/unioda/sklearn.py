"""Classifiers for ordered outcomes, and a scorer, that follow scikit-learn's conventions."""

# ruff: noqa: E402  (a missing extra is named before scikit-learn is imported)

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unioda import cutpoints, evaluate, fit
from unioda.arrays import Floats
from unioda.data.columns import keep
from unioda.data.formula import quote
from unioda.data.frames import as_series
from unioda.data.levels import encode_outcome
from unioda.errors import InputError, require

require("sklearn", "sklearn")

from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone, is_classifier
from sklearn.linear_model import LinearRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import (
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
    cross_val_predict,
)
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

__all__ = ["OptimalCutpoints", "OptimizedRegression", "ess_score", "ess_scorer"]


class _CutClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts a level from a score by `rule_`."""

    def predict(self, X: Any) -> NDArray[Any]:
        """One level for each row, in the labels of `y`."""
        scores = self.scores(X)
        predicted: NDArray[Any] = self.classes_[self.rule_.classify(scores)]
        return predicted

    @property
    def cutpoints_(self) -> Floats:
        return np.array(self.rule_.cutpoints)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # scikit-learn's checks expect high accuracy on three clusters that have no order.
        tags.classifier_tags.poor_score = True
        return tags

    def _learn_levels(self, y: Any, sample_weight: Any) -> "_Target":
        """Sets `classes_` to the levels that have weight, low to high."""
        if y is None:
            raise InputError("This classifier requires y to be passed, but the target y is None.")
        array = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        if self.levels is None and array.dtype.kind not in "iub":
            check_classification_targets(array)
        weights = _check_weights(sample_weight, array)
        # Only a column in its own type still knows the order of its categories.
        categorical = isinstance(y, pl.Series) or str(getattr(y, "dtype", "")) == "category"
        labels = as_series(y if categorical else array, "y")
        counted = None if weights is None or weights.all() else np.flatnonzero(weights)
        examples = array if counted is None else array[counted]
        if (examples == examples[0]).all():
            raise InputError("y has only one class with any weight, and at least two are needed.")
        outcome = encode_outcome(keep(labels, counted), self.levels, ordered=False)
        if not outcome.ordered and len(outcome.levels) > 2:
            encode_outcome(labels)  # Raises the error that asks for levels=.
        places = np.empty(len(outcome.levels), np.intp)
        places[outcome.codes] = np.arange(len(examples))
        self.classes_ = examples[places]
        codes = np.zeros(len(array), np.intp)
        codes[slice(None) if counted is None else counted] = outcome.codes
        return _Target(labels, outcome.levels, codes, outcome.values[codes], weights)

    def _search_options(self, target: "_Target") -> dict[str, Any]:
        names = ("objective", "degenerate", "min_size", "threads")
        options = {name: getattr(self, name) for name in names}
        return options | {"levels": target.levels, "weights": target.weights}


class _Target(NamedTuple):
    labels: pl.Series
    levels: tuple[Any, ...]
    codes: NDArray[np.intp]
    values: Floats
    """What a regressor is fitted to. A row without weight stands at the lowest level."""
    weights: Floats | None


class OptimizedRegression(_CutClassifier):
    """Linear regression with the optimal ascending cuts on its fitted values.

    The parameters are those of `unioda.fit`. After `fit` it has `classes_` (low to high),
    `cutpoints_`, `rule_`, `coef_`, `intercept_`, and `model_`, which prints, plots and saves.
    """

    def __init__(
        self,
        *,
        estimator: str = "ols",
        select: str | None = None,
        objective: Any = "ess",
        levels: Any = None,
        degenerate: bool = False,
        min_size: int = 1,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.select = select
        self.objective = objective
        self.levels = levels
        self.degenerate = degenerate
        self.min_size = min_size
        self.seed = seed
        self.threads = threads

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        target = self._learn_levels(y, sample_weight)
        check_consistent_length(X, target.codes)
        self._components = _components(X, target.weights)
        columns = self._columns(X)
        outcome = str(getattr(y, "name", None) or "y")
        while outcome in columns:
            outcome += "_"
        model = fit(
            f"{quote(outcome)} ~ .",
            pl.DataFrame(columns | {outcome: target.labels}),
            estimator=self.estimator,
            select=self.select,
            permutations=0,
            validate=None,
            seed=self.seed,
            **self._search_options(target),
        )
        # A pickled pipeline is passed around, and must not carry the training rows with it.
        self.model_ = replace(model, procedure=None, regression=model.regression.without_rows())
        self.rule_ = self.model_.rule
        estimates, terms = self.model_.regression.estimates, self.model_.regression.spec.terms
        slopes = {term.variables[0]: estimates[term.start] for term in terms}
        self.intercept_ = float(estimates[0])
        self.coef_ = np.array([slopes.get(name, 0.0) for name in columns])
        if self._components is not None:
            self.coef_ = self._components @ self.coef_
        return self

    def scores(self, X: Any) -> Floats:
        """The regression's fitted value for each row, before it is cut."""
        check_is_fitted(self, "rule_")
        X = validate_data(self, X, dtype=np.float64, reset=False)
        scores: Floats = X @ self.coef_ + self.intercept_
        return scores

    def _columns(self, X: Floats) -> dict[str, Floats]:
        if self._components is not None:
            return {f"component{at}": column for at, column in enumerate((X @ self._components).T)}
        names = getattr(self, "feature_names_in_", [f"x{at}" for at in range(X.shape[1])])
        return dict(zip(names, _by_column(X), strict=True))


class OptimalCutpoints(MetaEstimatorMixin, _CutClassifier):  # type: ignore[misc]
    """Any regressor, with optimal ascending cuts learned on its out-of-fold scores.

    `cv` is a number of shuffled stratified folds, a splitter or a list of splits that tests each
    row once, or "prefit" for a regressor that was fitted to other rows. `estimator` defaults to
    `LinearRegression`, and the other parameters are those of `unioda.cutpoints`. After `fit` it
    has `classes_` (low to high), `cutpoints_`, `rule_` and `estimator_`, refitted to all rows.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        objective: Any = "ess",
        cv: Any = 5,
        levels: Any = None,
        degenerate: bool = False,
        min_size: int = 1,
        random_state: Any = 0,
        n_jobs: int | None = None,
        threads: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.objective = objective
        self.cv = cv
        self.levels = levels
        self.degenerate = degenerate
        self.min_size = min_size
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.threads = threads

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """`groups` goes to the splitter, and `params` to the regressor's own `fit`."""
        target = self._learn_levels(y, sample_weight)
        regressor = self._regressor()
        if is_classifier(regressor):
            raise InputError(
                f"{type(regressor).__name__} is a classifier, whose predictions are levels and not "
                "scores to cut. Give OptimalCutpoints a regressor."
            )
        if isinstance(self.cv, str) and self.cv == "prefit":
            check_is_fitted(regressor)
            self.estimator_, scores = regressor, regressor.predict(X)
        else:
            if target.weights is not None:
                params[_weight_parameter(regressor)] = target.weights
            self.estimator_ = clone(regressor).fit(X, target.values, **params)
            splits = list(self._splitter(groups).split(X, target.codes, groups))
            scores = cross_val_predict(
                regressor, X, target.values, cv=splits, params=params, n_jobs=self.n_jobs
            )
        self.rule_ = cutpoints(_one_column(scores), target.labels, **self._search_options(target))
        for name in "n_features_in_", "feature_names_in_":
            self.__dict__.pop(name, None)
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return self

    def scores(self, X: Any) -> Floats:
        """The regressor's prediction for each row, before it is cut."""
        check_is_fitted(self, "rule_")
        return _one_column(self.estimator_.predict(X))

    def _regressor(self) -> Any:
        return LinearRegression() if self.estimator is None else self.estimator

    def _splitter(self, groups: Any) -> Any:
        if isinstance(self.cv, str | None):
            raise InputError(f"cv must be a number, a splitter or 'prefit', not {self.cv!r}.")
        if not isinstance(self.cv, int | np.integer):
            return check_cv(self.cv)
        kind = StratifiedKFold if groups is None else StratifiedGroupKFold
        return kind(self.cv, shuffle=True, random_state=self.random_state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._regressor()).input_tags
        return tags


def ess_score(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """ESS over the levels that occur in `y_true`, so that a fold may lack a rare one."""
    actual, predicted = column_or_1d(y_true), column_or_1d(y_pred)
    levels = np.union1d(actual, predicted).tolist()
    if len(levels) < 2:
        return np.nan
    sensitivity = evaluate(actual, predicted, levels=levels, weights=sample_weight).sensitivity
    known = [share for share in sensitivity if share is not None]
    return (sum(known) - 100) / (len(known) - 1) if len(known) > 1 else np.nan


ess_scorer = make_scorer(ess_score)


def _check_weights(sample_weight: Any, y: NDArray[Any]) -> Floats | None:
    if sample_weight is None:
        return None
    weights: Floats = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != y.shape:
        raise InputError(f"sample_weight has shape {weights.shape}, but y has {y.shape}.")
    if not weights.any():
        raise InputError("Every sample weight is zero. At least two classes need some weight.")
    return weights


def _by_column(X: Floats) -> Floats:
    """Contiguous columns. Copying in blocks that stay in cache is faster than one transpose."""
    if X.flags.f_contiguous:
        return X.T
    columns = np.empty(X.shape[::-1])
    for start in range(0, len(X), 2048):
        columns[:, start : start + 2048] = X[start : start + 2048].T
    return columns


def _components(X: Floats, weights: Floats | None) -> Floats | None:
    """With more coefficients than rows, the directions that give the solution of least norm."""
    if X.shape[1] < (len(X) if weights is None else np.count_nonzero(weights)):
        return None
    X = X if weights is None else X[weights > 0]
    _, sizes, directions = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    kept: Floats = directions[sizes > sizes[0] * 1e-10][: len(X) - 1].T
    return kept


def _weight_parameter(regressor: Any) -> str:
    """The name under which this regressor's `fit` takes weights."""
    if isinstance(regressor, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = regressor.steps[-1]
        return f"{name}__{_weight_parameter(last)}"
    return "sample_weight"


def _one_column(scores: Any) -> Floats:
    column: Floats = column_or_1d(scores, dtype=np.float64)
    if not np.isfinite(column).all():
        raise InputError("The regressor predicted NaN or infinity, which no cut can place.")
    return column
