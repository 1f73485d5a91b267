"""A scikit-learn regressor or classifier as a source of scores.

scikit-learn is optional, so it is imported only once an estimator of its own has been given.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from unioda.arrays import Floats, Ints
from unioda.data.columns import Label, check_labels, positions
from unioda.data.design import Design
from unioda.errors import InputError
from unioda.regression.scorer import Scorer
from unioda.regression.training import Training

INNER_FOLDS = 5


def estimator_scores(estimator: Any, x: Any, levels: Sequence[Label], values: Floats) -> Floats:
    """A regressor's predictions, or the mean of `values` under a classifier's probabilities."""
    from sklearn.base import is_classifier
    from sklearn.utils.validation import column_or_1d

    if is_classifier(estimator):
        scores = _mean_level(estimator, x, levels, values)
    else:
        scores = estimator.predict(x)
    column: Floats = np.asarray(scores, np.float64)
    if column.ndim != 1:
        column = column_or_1d(column)
    if not np.isfinite(column).all():
        raise InputError("The estimator gave a score of NaN or infinity, which no cut can place.")
    return column


def _mean_level(classifier: Any, x: Any, levels: Sequence[Label], values: Floats) -> Any:
    """A fold may lack a level, and a classifier may know one that has no weight here."""
    places = positions(check_labels("classes_", classifier.classes_), levels)
    known = [at for at, place in enumerate(places) if place is not None]
    values = values[[place for place in places if place is not None]]
    if not known:
        raise InputError("The classifier's classes are not those of y. Fit it to the same labels.")
    if hasattr(classifier, "predict_proba"):
        chances = classifier.predict_proba(x)[:, known] + np.finfo(np.float64).tiny
        return (chances * values).sum(axis=1) / chances.sum(axis=1)
    if len(places) == len(known) == len(levels) == 2:
        return classifier.decision_function(x) * np.sign(values[1] - values[0])
    raise InputError(
        f"{type(classifier).__name__} has no predict_proba, which more than two levels need to "
        "make one score. Wrap it in CalibratedClassifierCV, or use a regressor."
    )


def weight_parameter(estimator: Any) -> tuple[str, Any]:
    """The name under which `fit` takes weights without routing, and the step that gets them."""
    from sklearn.pipeline import Pipeline

    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        name, taker = weight_parameter(last)
        return f"{step}__{name}", taker
    return "sample_weight", estimator


@dataclass(frozen=True, eq=False)
class ForeignLearner:
    """Scores each training row from the other inner folds, so that cuts never meet an overfit."""

    estimator: Any
    seed: int
    first_column: int
    """An estimator brings its own intercept, so the design's is left out."""

    @classmethod
    def of(cls, estimator: Any, design: Design, seed: int) -> Self:
        """Takes a copy, in which each `random_state` that was left open follows `seed`."""
        from sklearn.base import clone, is_classifier, is_regressor

        if not (is_regressor(estimator) or is_classifier(estimator)):
            raise InputError(f"{type(estimator).__name__} is neither a regressor nor a classifier.")
        if not design.spec.terms:
            raise InputError("A scikit-learn estimator needs at least one predictor.")
        taker = weight_parameter(estimator)[1]
        taken = inspect.signature(taker.fit).parameters.values()
        takes_weights = any(p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in taken)
        if design.weights is not None and not takes_weights:
            raise InputError(
                f"{type(taker).__name__} cannot take weights. Choose an estimator whose fit has "
                "sample_weight, or leave weights= out."
            )
        copy = clone(estimator)
        open_seeds = [
            name
            for name, value in copy.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        copy.set_params(**dict.fromkeys(open_seeds, seed % 2**32))
        return cls(copy, seed, int(design.spec.intercept))

    def __call__(self, x: Floats, training: Training) -> Floats:
        """A score for every row, whether it trains or not."""
        rows, others = np.flatnonzero(training.cases), np.flatnonzero(training.cases == 0)
        scores, folds = np.empty(len(x)), self._folds(training, rows)
        for fold in np.unique(folds):
            inside = folds == fold
            fitted = self.fitted(x, training, rows[~inside])
            scores[rows[inside]] = self.scores(fitted, x[rows[inside]], training.values)
        if len(others):
            scores[others] = self.scores(self.fitted(x, training, rows), x[others], training.values)
        return scores

    def _folds(self, training: Training, rows: Ints) -> Ints:
        """Deals out whole clusters, or else the rows of each class in turn."""
        random = np.random.default_rng(self.seed)
        if training.clusters is not None:
            clusters, index = np.unique(training.clusters[rows], return_inverse=True)
            if len(clusters) > 1:
                return random.permutation(len(clusters))[index] % INNER_FOLDS
        order = np.argsort(training.classes[rows] + random.random(len(rows)))
        return np.argsort(order) % INNER_FOLDS

    def fitted(self, x: Floats, training: Training, rows: Ints) -> Any:
        from sklearn.base import clone, is_classifier
        from sklearn.dummy import DummyRegressor

        rows = np.repeat(rows, training.cases[rows].astype(np.intp))
        classes, weights = training.classes[rows].astype(np.int64), training.weights[rows]
        # Most classifiers refuse a single class, which a fold of a rare level can leave.
        estimator = clone(self.estimator) if np.ptp(classes) else DummyRegressor()
        y = classes if is_classifier(estimator) else training.values[classes]
        # A penalty is weighed against the sum of the weights, whose scale means nothing here.
        given = (
            {weight_parameter(estimator)[0]: weights / weights.mean()} if np.ptp(weights) else {}
        )
        return estimator.fit(x[rows, self.first_column :], y, **given)

    def scores(self, fitted: Any, x: Floats, values: Floats) -> Floats:
        return estimator_scores(fitted, x[:, self.first_column :], range(len(values)), values)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ForeignScore(Scorer):
    """A scikit-learn estimator that was fitted to all the rows, which is `model.regression`.

    Attributes
    ----------
    fitted : estimator
        The fitted copy. Its features are `columns`, and a classifier's classes are the places of
        the levels, from 0.
    columns : tuple of str

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> model = unioda.fit("PID ~ selfLR", "examples/anes96.csv", estimator=Ridge(), validate=None)
    >>> model.regression.columns, model.regression.fitted.coef_.round(1).tolist()
    (('selfLR',), [1.0])
    """

    learner: ForeignLearner
    fitted: Any
    values: Floats

    @classmethod
    def of(cls, learner: ForeignLearner, design: Design, training: Training) -> Self:
        return cls(
            **Scorer.fields_of(design),
            estimator=type(learner.estimator).__name__,
            learner=learner,
            fitted=learner.fitted(design.x, training, np.arange(len(design.x))),
            values=training.values,
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return self.spec.columns[self.learner.first_column :]

    def score_rows(self, x: Floats) -> Floats:
        return self.learner.scores(self.fitted, x, self.values)
