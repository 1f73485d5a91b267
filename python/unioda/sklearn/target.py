"""Reads scikit-learn's `y` and `sample_weight` as an outcome with ordered levels."""

from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from unioda.arrays import Floats
from unioda.data.columns import keep
from unioda.data.frames import as_series
from unioda.data.levels import Outcome, encode_outcome
from unioda.errors import InputError


class Target(NamedTuple):
    """The `y` of a fit, in each of the forms that the estimators need, with its weights."""

    array: NDArray[Any]
    """`y` as scikit-learn reads it."""
    labels: pl.Series
    """`y` as `unioda` reads it, which keeps the order of categories."""
    outcome: Outcome
    """The outcome, encoded as levels, of the rows whose weight is above zero."""
    scale: Any
    """The value to pass to `unioda` as the option `levels`: every declared level, whether or not it
    has rows."""
    examples: NDArray[Any]
    """One label from `array` for each level that has rows of positive weight, from the lowest level
    to the highest."""
    codes: NDArray[np.intp]
    """The position of each row's level in `outcome.levels`. A row of weight zero gets position
    0."""
    weights: Floats | None

    @classmethod
    def of(cls, y: Any, levels: Any, sample_weight: Any, *, ordered: bool = True) -> Self:
        """Checks and reads `y`. If `ordered`, text with over two labels must come with an order."""
        if y is None:
            raise InputError("This estimator requires y to be passed, but the target y is None.")
        array = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        if levels is None and array.dtype.kind not in "iub":
            check_classification_targets(array)
        weights = check_weights(sample_weight, array)
        labels = as_labels(y, array)
        counted = None if weights is None or weights.all() else np.flatnonzero(weights)
        examples = array if counted is None else array[counted]
        if (examples == examples[0]).all():
            raise InputError("y has only one class with any weight, and at least two are needed.")
        outcome = encode_outcome(keep(labels, counted), levels, ordered=False)
        if ordered and not outcome.ordered and len(outcome.levels) > 2:
            encode_outcome(labels)  # Raises the error that asks for levels=.
        places = np.empty(len(outcome.levels), np.intp)
        places[outcome.codes] = np.arange(len(examples))
        codes = np.zeros(len(array), np.intp)
        codes[slice(None) if counted is None else counted] = outcome.codes
        scale = outcome.declared or outcome.levels if levels is None else levels
        return cls(array, labels, outcome, scale, examples[places], codes, weights)

    @property
    def values(self) -> Floats:
        """The number that stands for each row's level, to which a regressor is fitted."""
        return self.outcome.values[self.codes]


def as_labels(y: Any, array: NDArray[Any]) -> pl.Series:
    """`y` as a polars series, given the `array` that scikit-learn made of it."""
    # The array loses the order of categories, and makes nullable Booleans numbers.
    is_typed = isinstance(y, pl.Series) or str(getattr(y, "dtype", "")) in ("category", "boolean")
    return as_series(y if is_typed else array, "y")


def check_weights(sample_weight: Any, y: NDArray[Any]) -> Floats | None:
    """Returns any `sample_weight` as doubles, after scikit-learn's checks of it against `y`."""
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
