"""What the estimators share: common parameters, reading `X` and `y`, and predicting by cuts.

The estimators are dataclasses, since scikit-learn wants a constructor that only stores its
arguments. They leave equality and printing to scikit-learn.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import validate_data

from unioda.arrays import Floats
from unioda.classify.requirements import read_requirements
from unioda.classify.rule import REVERSED, Rule
from unioda.classify.search import make_search
from unioda.data.frames import as_frame
from unioda.sklearn.target import Target


@dataclass(eq=False, repr=False, kw_only=True)
class LevelEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator for an outcome with levels, with the parameters that all of them take."""

    objective: Any = "ess"
    levels: Any = None
    min_size: float = 1
    threads: int | None = None

    def _options(self, target: Target, *names: str) -> dict[str, Any]:
        """Returns the keyword options to pass to a function such as `unioda.fit`: the parameters
        that all the estimators have, the parameters listed in `names`, and the target's levels and
        weights."""
        names += ("objective", "min_size", "threads")
        options = {name: getattr(self, name) for name in names}
        return options | {"levels": target.scale, "weights": target.weights}


class LevelClassifier(ClassifierMixin, LevelEstimator):  # type: ignore[misc]
    """A classifier that keeps the order of the outcome's levels in `levels_`."""

    def _learn_levels(self, y: Any, sample_weight: Any, *, ordered: bool = True) -> Target:
        """Reads `y` and the weights, and returns them as a `Target`. It sets `levels_` to the
        declared scale, and `classes_` to the levels that have rows of positive weight."""
        target = Target.of(y, self.levels, sample_weight, ordered=ordered)
        self.levels_ = list(target.scale)
        # Scorers such as "roc_auc" take the columns of probabilities to be in sorted order.
        self.classes_ = np.sort(target.examples)
        return target

    def _read_features(self, X: Any, *, reset: bool, **checks: Any) -> Floats | pl.DataFrame:
        """Checks `X`, and returns it as an array of floats, or as a polars frame if the training
        columns were not all numbers. `reset` is True during `fit`, and records the columns."""
        if reset:
            dtypes = as_frame(X).dtypes if hasattr(X, "columns") else []
            self._is_numeric = all(dtype.is_numeric() or dtype == pl.Boolean for dtype in dtypes)
        if self._is_numeric:
            array: Floats = validate_data(self, X, dtype=np.float64, reset=reset, **checks)
            return array
        X = X if hasattr(X, "columns") else np.array(X, object, ndmin=2)
        validate_data(self, X, skip_check_array=True, reset=reset)
        if isinstance(X, np.ndarray):
            return as_frame(dict(zip(self._names, X.T, strict=True)))
        frame = as_frame(X)
        return frame.rename(dict(zip(frame.columns, self._names, strict=True)))

    @property
    def _names(self) -> list[str]:
        """The names of the features, which are x0, x1 and so on if they came without any."""
        usual = [f"x{place}" for place in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", usual))


@dataclass(eq=False, repr=False, kw_only=True)
class CutClassifier(LevelClassifier):
    """A classifier that gives each row a score, by its method `scores`, and cuts it by `rule_`."""

    degenerate: bool = False
    at_least: Any = None
    at_most: Any = None

    def _learn_levels(self, y: Any, sample_weight: Any, *, ordered: bool = True) -> Target:
        target = super()._learn_levels(y, sample_weight, ordered=ordered)
        # The search gets the levels as if declared, so only here is it known that they were sorted.
        make_search(target.outcome, self.objective, "ascending", self.degenerate, self.min_size)
        read_requirements(target.outcome, self.at_least, self.at_most)
        return target

    def _learn_rule(self, rule: Rule, target: Target) -> None:
        """Stores the fitted rule as `rule_`, with the arrays that `predict` uses: the upper bound
        of each range of scores, and the class that the range predicts. It warns if the scale looks
        reversed."""
        if rule.is_reversed:
            # An estimator prints no report, so this is the only place where a user would see it.
            warnings.warn(REVERSED, stacklevel=2)
        self.rule_ = rule
        self._class_places = np.argsort(target.examples)
        self._tops = np.array(rule.cutpoints) + rule.margin
        labels = target.examples[[target.outcome.levels.index(level) for level in rule.classes]]
        self._segment_classes = np.array([list(self.classes_).index(label) for label in labels])

    def predict(self, X: Any) -> NDArray[Any]:
        """The predicted level of each row of `X`, in the labels of `y`."""
        scores = self.scores(X)
        return np.asarray(self.classes_[self._segment_classes[self._tops.searchsorted(scores)]])

    def predict_proba(self, X: Any) -> Floats:
        """Returns the probability of each of `classes_` for each row, given the row's score.

        The cuts serve the objective, so the predicted class is often not the likeliest one.
        """
        scores = self.scores(X)
        chances: Floats = self._chances_at(scores)[:, self._class_places]
        return chances

    def decision_function(self, X: Any) -> Floats:
        """Returns, for each row and class, how far the row's score lies inside the range of scores
        that predicts the class. The value is negative if the score lies outside that range.

        The predicted class has the greatest value. With two classes there is one value for each
        row, which is positive for the second of `classes_`.
        """
        scores = self.scores(X)[:, None]
        # A score on a cut belongs below it, so the segment above starts one double higher.
        bottoms = np.append(-np.inf, np.nextafter(self._tops, np.inf))
        inside = np.minimum(scores - bottoms, np.append(self._tops, np.inf) - scores)
        inside = np.nextafter(inside, np.inf, where=inside == 0, out=inside)
        if not len(self._tops):
            inside.fill(1)
        # A class that is never predicted stays below all the others.
        lowest = np.minimum(inside.min(axis=1, keepdims=True), 0) - 1
        values: Floats = np.repeat(lowest, len(self.classes_), axis=1)
        values[:, self._segment_classes] = inside
        return values[:, 1] if len(self.classes_) == 2 else values

    @property
    def cutpoints_(self) -> Floats:
        return np.array(self.rule_.cutpoints)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # scikit-learn's checks expect high accuracy on three clusters that have no order.
        tags.classifier_tags.poor_score = True
        return tags
