"""A scikit-learn feature selector that runs `unioda.screen` as a step of a pipeline."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from unioda.analyses.batch.screening import screen
from unioda.arrays import Flags
from unioda.checks import check_whole
from unioda.classify.search import needs_order
from unioda.data.columns import is_unordered
from unioda.data.frames import as_frame
from unioda.errors import InputError
from unioda.sklearn.base import LevelEstimator
from unioda.sklearn.target import Target

UNTESTED_ROWS = 5_000
"""With this many rows, ordered features all have an ESS near 0 by chance, so the best k can be
chosen without a test."""


@dataclass(eq=False, repr=False, kw_only=True)
class ScreenSelector(SelectorMixin, LevelEstimator):  # type: ignore[misc]
    """Keeps the features whose own optimal rule predicts the outcome better than chance.

    A feature may have missing values, and in a frame it may be text.

    Parameters
    ----------
    k : int, optional
        Keep this many: those with the least p-values, and among equals the most ESS above
        chance for their cases. From 5,000 rows on, if no feature is categorical and `permutations`
        is "auto", no test is run, and features rank by ESS times the root of their cases. By
        default, keep all whose adjusted p-value is at most `alpha`.
    alpha, adjust, direction, categorical, objective, levels, min_size, permutations, seed, threads
        As in `unioda.screen`.

    Attributes
    ----------
    results_ : polars.DataFrame
        The screen, with a row for each feature. One with an `error` is never kept.
    scores_, pvalues_ : array
        Each feature's ESS above chance, and its unadjusted p-value. Without a test, they are its
        ESS and NaN.

    Examples
    --------
    >>> survey = unioda.read("examples/anes96.csv")
    >>> selector = unioda.sklearn.ScreenSelector(k=1)
    >>> selector.fit(survey["age", "selfLR"], survey["vote"]).get_feature_names_out().tolist()
    ['selfLR']
    """

    k: int | None = field(default=None, kw_only=False)
    alpha: float = 0.05
    adjust: str | None = "westfall-young"
    direction: Any = "any"
    categorical: Any = None
    permutations: Any = "auto"
    seed: int = 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Screens each column of `X` against `y`, and chooses which to keep."""
        most = None if self.k is None else check_whole("k", self.k, 1, 2**53)
        if self.permutations == 0:
            raise InputError("Features are chosen by their tests, so permutations cannot be 0.")
        is_frame = hasattr(X, "columns")
        X = validate_data(self, X, skip_check_array=is_frame, ensure_all_finite="allow-nan")
        ordered = needs_order(self.objective, self.direction)
        target = Target.of(y, self.levels, sample_weight, ordered=ordered)
        check_consistent_length(X, target.codes)
        frame = as_frame(X if is_frame else {f"x{k}": column for k, column in enumerate(X.T)})
        options = self._options(target, *self.get_params().keys() - {"k"})
        is_ordered = not (self.categorical or any(map(is_unordered, frame)))
        if most and self.permutations == "auto" and is_ordered and frame.height >= UNTESTED_ROWS:
            options["permutations"] = 0
        self.results_ = screen(frame, target.labels, frame.columns, validate=None, **options)
        self.pvalues_ = self.results_["p_value"].to_numpy()
        chance = self.results_["chance_ess"].fill_null(0)
        self.scores_ = (self.results_["ess"] - chance).to_numpy()
        if most is None:
            p_values = self.results_["p_adjusted" if self.adjust else "p_value"].to_numpy()
            self._kept: Flags = p_values <= self.alpha
        else:
            # A feature with few cases can have a high ESS by luck.
            evidence = self.scores_ * np.sqrt(self.results_["n"].to_numpy())
            ranks = np.lexsort([-evidence, self.pvalues_]).argsort()
            self._kept = (ranks < most) & ~np.isnan(evidence)
        return self

    def _get_support_mask(self) -> Flags:
        check_is_fitted(self, "results_")
        return self._kept

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
