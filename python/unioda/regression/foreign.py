"""Lets a scikit-learn regressor or classifier supply the numeric score that `fit` cuts into levels.

scikit-learn is optional, so it is imported only once one of its estimators has been given.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unioda import _core
from unioda.arrays import Floats, Ints
from unioda.data.columns import Label, check_labels
from unioda.data.design import Design
from unioda.data.levels import Outcome
from unioda.data.matching import positions
from unioda.errors import InputError, option
from unioda.regression.draws import deal_folds, shuffled_rows
from unioda.regression.scorer import Scorer
from unioda.regression.training import Training

INNER_FOLDS = 5


def estimator_scores(estimator: Any, x: Any, levels: Sequence[Label], values: Floats) -> Floats:
    """Returns one numeric score for each row of `x` from a fitted scikit-learn estimator.

    A regressor's score is its prediction. A classifier's is the mean of `values`, the numbers that
    the outcome's `levels` count as, weighted by the predicted probabilities of the levels.
    """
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
    """Returns each row's expected outcome under a classifier: the mean of `values`, the numbers
    that the `levels` count as, weighted by the predicted probabilities.

    The classifier may lack a level, as in a fold, or may know one that is not among `levels`. With
    two levels and no `predict_proba`, the result is the decision function, signed to rise with
    `values`.
    """
    places = positions(check_labels("classes_", classifier.classes_), levels)
    known = [column for column, place in enumerate(places) if place is not None]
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
    """Returns the keyword by which a scikit-learn estimator's `fit` takes weights when metadata
    routing is off, such as "ridge__sample_weight" for a pipeline, and the inner estimator that
    receives the weights."""
    from sklearn.frozen import FrozenEstimator
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        name, taker = weight_parameter(last)
        return f"{step}__{name}", taker
    # A wrapper such as a grid search hands its parameters to the estimator inside, as they are.
    inner = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
    is_final = isinstance(estimator, FrozenEstimator) or has_fit_parameter(
        estimator, "sample_weight"
    )
    return ("sample_weight", estimator) if inner is None or is_final else weight_parameter(inner)


def _requests_weights(estimator: Any) -> bool:
    """Whether metadata routing is on, and the user has said which steps get the weights."""
    from sklearn import get_config
    from sklearn.utils.metadata_routing import get_routing_for_object

    if not get_config()["enable_metadata_routing"]:
        return False
    return bool(get_routing_for_object(estimator).consumes("fit", ["sample_weight"]))


def _class_labels(levels: Sequence[Label]) -> NDArray[Any]:
    """Returns the outcome's levels as an array of class labels for a scikit-learn classifier. If
    any level is a float all become text, since a classifier refuses fractional labels."""
    is_fractional = any(isinstance(level, float) for level in levels)
    return np.array(list(map(str, levels)) if is_fractional else levels)


@dataclass(frozen=True, eq=False)
class ForeignLearner:
    """Fits copies of a scikit-learn estimator, and turns their predictions into scores.

    Training rows are scored from the other inner folds, so that cuts are never placed on overfitted
    scores. Rows are shuffled by their values, since many estimators depend on the order of rows.
    """

    estimator: Any
    seed: int
    columns: slice
    """The positions of the design columns that are passed to the estimator. The intercept is left
    out, since the estimator fits its own."""
    labels: NDArray[Any]
    """The class label that a classifier is given for each level of the outcome."""
    is_routed: bool
    """Whether scikit-learn's metadata routing delivers the weights, as the user requested. If not,
    the weights go to the last step of a pipeline."""
    gaps: dict[int, list[int]] = field(default_factory=dict)
    """Maps the position of each missing-value indicator in the design matrix to the positions of
    the design columns that become NaN where the indicator is 1. The mapping is empty unless the
    estimator accepts NaN."""

    @classmethod
    def of(cls, estimator: Any, design: Design, outcome: Outcome, seed: int) -> Self:
        """Builds a learner around a copy of a scikit-learn estimator, after checking that the
        estimator suits the design.

        In the copy, each `random_state` that was left open follows `seed`.
        """
        from sklearn.base import clone, is_classifier, is_regressor

        if not (is_regressor(estimator) or is_classifier(estimator)):
            raise InputError(f"{type(estimator).__name__} is neither a regressor nor a classifier.")
        if not design.spec.terms:
            raise InputError("A scikit-learn estimator needs at least one predictor.")
        taker = weight_parameter(estimator)[1]
        taken = inspect.signature(taker.fit).parameters.values()
        takes_weights = any(p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in taken)
        is_routed = design.weights is not None and _requests_weights(estimator)
        if design.weights is not None and not (takes_weights or is_routed):
            raise InputError(
                f"{type(taker).__name__} cannot take weights. Choose an estimator whose fit has "
                f"sample_weight, or leave {option('weights')} out."
            )
        copy = clone(estimator)
        open_seeds = [
            name
            for name, value in copy.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        copy.set_params(**dict.fromkeys(open_seeds, seed % 2**32))
        columns = slice(int(design.spec.intercept), None)
        learner = cls(copy, seed, columns, _class_labels(outcome.levels), is_routed)
        return learner._with_gaps(design, Training.of(outcome, design.units))

    def _with_gaps(self, design: Design, training: Training) -> Self:
        """Returns a copy of this learner that passes missing numbers to the estimator as NaN, or
        this learner unchanged if the design has no missing numbers or the estimator refuses NaN.

        Only a trial fit can tell, since a pipeline's tags do not say whether it has an imputer.
        """
        terms = design.spec.terms
        if not (indicators := [term for term in terms if term.factors[0].is_indicator]):
            return self
        gaps = {
            one.start: [c for t in terms if one.variables[0] in t.variables for c in t.columns]
            for one in indicators
        }
        learner = replace(self, columns=slice(self.columns.start, indicators[0].start), gaps=gaps)
        try:
            learner.deployed_scores(design.x, training)
        except ValueError:
            # A fault that has nothing to do with NaN will be raised again by the real fit.
            return self
        return learner

    def features(self, x: Floats) -> Floats:
        """Returns the feature matrix that the estimator is given for the rows `x` of a design
        matrix. It has no intercept, and has NaN for missing numbers if the estimator accepts
        those."""
        features = x.copy() if self.gaps else x
        for indicator, places in self.gaps.items():
            features[np.ix_(x[:, indicator] == 1, places)] = np.nan
        return features[:, self.columns]

    def __call__(self, x: Floats, training: Training) -> Floats:
        """Returns an out-of-fold score for each training row, and NaN for any other row.

        The training rows are divided into `INNER_FOLDS` folds, and each fold is scored by a copy of
        the estimator that was fitted to the other folds.
        """
        rows = shuffled_rows(x, training, self.seed)
        scores = np.full(len(x), np.nan)
        folds = deal_folds(training, rows, INNER_FOLDS, self.seed)
        for fold in np.unique(folds):
            inside = folds == fold
            fitted = self.fitted(x, training, rows[~inside])
            scores[rows[inside]] = self.scores(fitted, x[rows[inside]], training.values)
        return scores

    def deployed_scores(self, x: Floats, training: Training) -> Floats:
        """Fits the estimator once to all the training rows, and returns that fit's score for every
        row of `x`. New data is scored in the same way."""
        fitted = self.fitted(x, training, shuffled_rows(x, training, self.seed))
        return self.scores(fitted, x, training.values)

    def fitted(self, x: Floats, training: Training, rows: Ints) -> Any:
        """Returns a copy of the estimator, fitted to the rows of `x` at the positions `rows`, in
        that order. Each row is repeated once for each of its training cases."""
        from sklearn import config_context
        from sklearn.base import clone, is_classifier
        from sklearn.dummy import DummyRegressor
        from sklearn.exceptions import UnsetMetadataPassedError

        rows = np.repeat(rows, training.cases[rows].astype(np.intp))
        classes = training.classes[rows].astype(np.int64)
        weights = training.weights[rows]
        # Most classifiers refuse a single class, which a fold of a rare level can leave.
        estimator = clone(self.estimator) if np.ptp(classes) else DummyRegressor()
        y = (self.labels if is_classifier(estimator) else training.values)[classes]
        name = "sample_weight" if self.is_routed else weight_parameter(estimator)[0]
        # A penalty is weighed against the sum of the weights, whose scale means nothing here.
        given = {name: weights / weights.mean()} if np.ptp(weights) else {}
        try:
            # Another thread or process does not share the caller's configuration.
            with config_context(enable_metadata_routing=self.is_routed):
                return estimator.fit(self.features(x[rows]), y, **given)
        except UnsetMetadataPassedError as error:
            raise InputError(f"Some steps request the weights, so all must say: {error}") from error

    def scores(self, fitted: Any, x: Floats, values: Floats) -> Floats:
        return estimator_scores(fitted, self.features(x), self.labels.tolist(), values)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ForeignScore(Scorer):
    """A scikit-learn estimator that `fit` has fitted to all the rows, available as
    `model.regression`.

    Attributes
    ----------
    fitted : estimator
        The fitted copy. Its features are `columns`, and a classifier's classes are the levels.
        If any level is a fraction, the classes are the levels as text.
    columns : tuple of str

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> model = unioda.fit("PID ~ selfLR", "examples/anes96.csv", estimator=Ridge(), validate=None)
    >>> model.regression.columns, model.regression.fitted.coef_.round(1).tolist()
    (('selfLR',), [1.0])
    """

    fitted: Any
    _learner: ForeignLearner
    _values: Floats
    """The number that stands for each level in the score."""

    @classmethod
    def of(cls, learner: ForeignLearner, design: Design, training: Training) -> Self:
        return cls(
            **Scorer.fields_of(design),
            estimator=type(learner.estimator).__name__,
            _learner=learner,
            fitted=learner.fitted(
                design.x, training, shuffled_rows(design.x, training, learner.seed)
            ),
            _values=training.values,
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return self.spec.columns[self._learner.columns]

    @property
    def takes_gaps(self) -> bool:
        """Whether the estimator gets missing numbers as NaN, and not as medians with indicators."""
        return bool(self._learner.gaps)

    def score_rows(self, x: Floats, runner: _core.Runner | None = None) -> Floats:
        return self._learner.scores(self.fitted, x, self._values)
