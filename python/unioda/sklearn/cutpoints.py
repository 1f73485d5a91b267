"""Optimal cuts on the held-out scores of any scikit-learn model."""

import math
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn import model_selection as selection
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.linear_model import LinearRegression
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils import metadata_routing as routing
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from unioda.analyses.calls import cutpoints
from unioda.arrays import Floats, Ints
from unioda.classify.chances import Chances
from unioda.data.columns import is_text
from unioda.data.frames import as_frame
from unioda.data.levels import Outcome
from unioda.data.units import Units
from unioda.errors import InputError
from unioda.regression.foreign import estimator_scores, weight_parameter
from unioda.regression.training import Training
from unioda.sklearn.base import CutClassifier
from unioda.sklearn.target import Target


@dataclass(eq=False, repr=False, kw_only=True)
class OptimalCutpoints(MetaEstimatorMixin, CutClassifier):  # type: ignore[misc]
    """A classifier that wraps any scikit-learn regressor or classifier, and turns its scores into
    ordered levels by optimal ascending cuts. The cuts are learned on held-out scores.

    A regressor's score is its prediction. A classifier's is the mean level under its
    probabilities or, with two classes and no probabilities, its decision function.

    Parameters
    ----------
    estimator : estimator, optional
        By default, `LinearRegression`. It gets `X` as it is, so text and missing values need one
        that takes them, such as `HistGradientBoostingRegressor` or a pipeline with an encoder.
    cv : int, float, splitter, list or "prefit"
        A number of shuffled stratified folds, the share of one hold-out, any splitter, or a list
        of (train, test) positions. The scores of all the test rows are pooled. "prefit" is for an
        estimator that was fitted to other rows.
    objective, levels, degenerate, min_size, at_least, at_most, threads
        As in `unioda.cutpoints`.
    smooth : bool
        Whether to find steadier cuts for few cases, as in `unioda.cutpoints`.
    random_state : int
        The seed of the folds, when `cv` is a number.
    n_jobs : int, optional
        How many folds are fitted at once.

    Attributes
    ----------
    classes_, cutpoints_, rule_
        The levels, the cuts and the `Rule`.
    estimator_
        The estimator, fitted to all the rows.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from unioda.sklearn import OptimalCutpoints
    >>> survey = unioda.read("examples/anes96.csv")
    >>> classifier = OptimalCutpoints(Ridge()).fit(survey["selfLR", "age"], survey["PID"])
    >>> len(classifier.cutpoints_)
    6
    """

    # Without its groups, a search over grouped folds would learn cuts from leaky scores.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True, "sample_weight": True}

    estimator: Any = field(default=None, kw_only=False)
    cv: Any = 5
    smooth: bool = False
    random_state: Any = 0
    n_jobs: int | None = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Fits the estimator to all rows, and the cuts to scores that were held out by `cv`.

        `groups` goes to the splitter, and `params` to the estimator's `fit`.
        """
        target = self._learn_levels(y, sample_weight)
        if self.estimator is None and hasattr(X, "columns") and any(map(is_text, as_frame(X))):
            raise InputError(
                "X has text. Give an estimator that takes it, or use OptimizedRegression."
            )
        estimator = self._estimator()
        self._outcome = target.outcome.take(slice(0))
        if self._is_prefit():
            check_is_fitted(estimator)
            self.estimator_ = estimator
            rows = np.arange(len(target.codes))
            scores = _scores(estimator, X, self._outcome)
        else:
            params = self._fit_params(estimator, target.weights, params)
            y = target.array if is_classifier(estimator) else target.values
            self.estimator_ = clone(estimator).fit(X, y, **params)
            X, y, groups = indexable(X, y, groups)
            held_out = Parallel(self.n_jobs)(
                delayed(_held_out)(clone(estimator), X, y, params, self._outcome, *split)
                for split in self._splitter(groups).split(X, target.codes, groups)
            )
            if not held_out:
                raise InputError("cv gave no splits. A generator can be used only once: list it.")
            rows, scores = map(np.concatenate, zip(*held_out, strict=True))
        self._learn_cuts(scores, rows, target)
        for name in "n_features_in_", "feature_names_in_":
            self.__dict__.pop(name, None)
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return self

    def scores(self, X: Any) -> Floats:
        """The estimator's score for each row, before it is cut."""
        check_is_fitted(self, "rule_")
        return _scores(self.estimator_, X, self._outcome)

    def get_metadata_routing(self) -> Any:
        """Tells scikit-learn that `fit` takes weights, groups and what the estimator asks for."""
        router = routing.MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if self._is_prefit():
            return router
        fit_to_fit = routing.MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=self._requests(), method_mapping=fit_to_fit)

    def _requests(self) -> Any:
        """The metadata that the estimator asks for, with weights unless it has declined them."""
        requests = routing.get_routing_for_object(self._estimator())
        is_plain = isinstance(requests, routing.MetadataRequest)
        if is_plain and requests.fit.requests.get("sample_weight", False) is None:
            requests.fit.add_request(param="sample_weight", alias=True)
        return requests

    def _fit_params(self, estimator: Any, weights: Floats | None, params: dict[str, Any]) -> Any:
        """The keyword arguments for the estimator's `fit`, with the weights among them."""
        if get_config()["enable_metadata_routing"]:
            given = params if weights is None else params | {"sample_weight": weights}
            return routing.process_routing(self, "fit", **given)["estimator"]["fit"]
        return params if weights is None else params | {weight_parameter(estimator)[0]: weights}

    def _learn_cuts(self, scores: Floats, rows: Ints, target: Target) -> None:
        """Learns the rule from scores. `rows` has the position of the row behind each score."""
        options = self._options(target, "smooth", "degenerate", "at_least", "at_most")
        if target.weights is not None:
            options["weights"] = target.weights[rows]
        if isinstance(self.min_size, Integral) and self.min_size > 1:
            # Under repeated splits, each case is counted several times.
            options["min_size"] = math.ceil(int(self.min_size) * len(rows) / len(np.unique(rows)))
        self._learn_rule(cutpoints(scores, target.labels.gather(rows), **options), target)
        weights = np.ones(len(rows)) if target.weights is None else target.weights[rows]
        outcome = replace(target.outcome, codes=target.codes[rows].astype(np.uint16))
        training = Training.of(outcome, Units(weights, (weights > 0).astype(np.int64)))
        self._chances_at = Chances.of_scores(scores, training).at

    def _estimator(self) -> Any:
        return LinearRegression() if self.estimator is None else self.estimator

    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    def _splitter(self, groups: Any) -> Any:
        if isinstance(self.cv, str | None):
            raise InputError(f"cv must be a number, a splitter or 'prefit', not {self.cv!r}.")
        if isinstance(self.cv, Integral):
            folds = selection.StratifiedKFold if groups is None else selection.StratifiedGroupKFold
            return folds(self.cv, shuffle=True, random_state=self.random_state)
        if isinstance(self.cv, Real):
            split = (
                selection.StratifiedShuffleSplit if groups is None else selection.GroupShuffleSplit
            )
            return split(1, test_size=self.cv, random_state=self.random_state)
        return selection.check_cv(self.cv)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._estimator()).input_tags
        return tags


def _held_out(
    estimator: Any, X: Any, y: Any, params: dict[str, Any], outcome: Outcome, *split: Any
) -> tuple[Ints, Floats]:
    """Fits an estimator to a split's training rows. Returns the test rows and their scores."""
    train, test = (np.arange(len(y))[part] for part in split)
    if np.isin(test, train).any():
        raise InputError("A split of cv tests rows that it trains on, so its scores would leak.")

    def features(rows: Ints) -> Any:
        part = _safe_indexing(X, rows)
        is_kernel = get_tags(estimator).input_tags.pairwise
        return _safe_indexing(part, train, axis=1) if is_kernel else part

    def for_training(value: Any) -> Any:
        size = (value.shape or [0])[0] if hasattr(value, "shape") else 0
        has_rows = (len(value) if isinstance(value, list | tuple) else size) == len(y)
        return _safe_indexing(value, train) if has_rows else value

    estimator.fit(features(train), y[train], **{k: for_training(v) for k, v in params.items()})
    return test, _scores(estimator, features(test), outcome)


def _scores(estimator: Any, X: Any, outcome: Outcome) -> Floats:
    return estimator_scores(estimator, X, outcome.levels, outcome.values)
