"""`tree` on arrays and frames, as a scikit-learn classifier."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from unioda.analyses.tree.call import tree
from unioda.analyses.tree.result import Reached, follow
from unioda.arrays import Floats, Ints
from unioda.errors import InputError
from unioda.sklearn.base import LevelClassifier


@dataclass(eq=False, repr=False, kw_only=True)
class OptimalTree(LevelClassifier):
    """A classification tree that by default maximises ESS, the classes' mean sensitivity scaled so
    that guessing scores 0. Missing values follow a learned branch.

    Parameters
    ----------
    search : str
        "grow" or "exact".
    depth, max_leaves, min_size, alpha, objective, levels, seed, threads
        As in `unioda.tree`.
    categorical : list, optional
        The names or positions of the columns whose numbers stand for categories. Text and
        categorical columns of a frame need not be listed.

    Attributes
    ----------
    classes_ : array
        The levels, sorted. `levels_` has them in their own order.
    tree_ : Tree
        The fitted tree, which can be printed, plotted, saved and exported. It holds no training
        rows.

    Examples
    --------
    >>> from unioda.sklearn import OptimalTree
    >>> classifier = OptimalTree(search="exact", depth=2).fit([[1], [2], [4], [8]], [0, 1, 1, 0])
    >>> classifier.predict([[0.5], [3.5], [7.0]]).tolist()
    [0, 1, 0]
    """

    search: str = "grow"
    depth: int | None = None
    max_leaves: int | None = None
    alpha: float = 0.05
    categorical: Any = None
    seed: int = 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Finds the tree that predicts `y` from the columns of `X`."""
        if self.search == "cta":
            raise InputError(
                'CTA can leave rows unclassified. Use "grow" or "exact", or unioda.tree.'
            )
        X = self._read_features(X, reset=True, ensure_all_finite="allow-nan", ensure_min_samples=2)
        target = self._learn_levels(y, sample_weight, ordered=False)
        check_consistent_length(X, target.codes)
        names = self._names
        listed: Any = np.array(
            [] if self.categorical is None else self.categorical, object, ndmin=1
        )
        result = tree(
            self._frame(X),
            target.labels.alias(str(getattr(y, "name", None) or "y")),
            names,
            categorical=[dict(enumerate(names)).get(column, column) for column in listed],
            # Numbers in an array are all real: only NaN is missing.
            missing={name: [] for name in names},
            permutations="auto" if self.search == "grow" else 0,
            validate=None,
            **self._options(target, "search", "depth", "max_leaves", "alpha", "seed"),
        )
        # A pickled pipeline is passed around, and must not carry the training rows with it.
        self.tree_ = replace(result, learner=None)
        self._examples = target.examples
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The predicted level of each row of `X`. An unseen category counts as missing."""
        levels = self._follow(X)[1]
        predicted: NDArray[Any] = self._examples[levels]
        return predicted

    def apply(self, X: Any) -> Ints:
        """Returns the node number of the leaf that each row of `X` reaches."""
        return self._follow(X)[0]

    def predict_proba(self, X: Any) -> Floats:
        """Returns, for each row of `X`, the share of each of `classes_` in the training weight of
        the row's leaf.

        With `objective="ess"` the classes are first reweighted to equal totals, so that the class
        with the greatest share is the prediction.
        """
        row_leaves = self.apply(X)
        root = self.tree_.structure.root
        numbers, leaves = zip(*sorted(root.leaves.items()), strict=True)
        weights = np.array([leaf.weights for leaf in leaves])
        if self.tree_.objective == "ess":
            weights /= root.weights
        order = [list(self._examples).index(label) for label in self.classes_]
        shares: Floats = (weights / weights.sum(axis=1, keepdims=True))[:, order]
        return shares[np.searchsorted(numbers, row_leaves)]

    def _frame(self, X: Floats | pl.DataFrame) -> pl.DataFrame:
        if isinstance(X, pl.DataFrame):
            return X
        return pl.DataFrame(dict(zip(self._names, np.ascontiguousarray(X.T), strict=True)))

    def _follow(self, X: Any) -> Reached:
        """Sends the rows of `X` down the tree, to get the leaf and the level of each."""
        check_is_fitted(self, "tree_")
        frame = self._frame(self._read_features(X, reset=False, ensure_all_finite="allow-nan"))
        structure = self.tree_.structure
        columns = {
            place: structure.attributes[place].read(frame.to_series(place))
            for place in structure.root.used
        }
        return follow(structure, columns, frame.height)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
