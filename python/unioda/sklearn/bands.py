"""A scikit-learn transformer that replaces each feature by its band, or by the band's weight of
evidence."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from unioda.analyses.bands.call import bands
from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.errors import InputError
from unioda.sklearn.target import as_labels, check_weights


@dataclass(eq=False, repr=False, kw_only=True)
class OptimalBands(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Cuts each numeric feature into the bands of `unioda.bands`, for two classes or a measurement.

    Missing values get a band of their own. If a feature had none in training, they get the weight
    of evidence 0.

    Parameters
    ----------
    output : str
        What replaces a value: the number of its "band", or for two classes the band's weight of
        evidence ("woe"), which is positive where the second class is more common.
    n_bands, direction, objective, min_size, levels, seed, threads
        As in `unioda.bands`. With "auto", each feature's test has 199 permutations.

    Attributes
    ----------
    bands_ : list of Bands
        The bands of each feature, without validation.

    Examples
    --------
    >>> survey = unioda.read("examples/anes96.csv")
    >>> binner = unioda.sklearn.OptimalBands(3).fit(survey[["selfLR"]], survey["vote"])
    >>> binner.transform(survey[["selfLR"]][:2]).tolist()
    [[3.0], [1.0]]
    """

    n_bands: int | str = field(default="auto", kw_only=False)
    output: str = "band"
    direction: str = "monotone"
    objective: str = "variance"
    min_size: float = 0.05
    levels: Any = None
    seed: int = 0
    threads: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Finds the bands of each column of `X` for the outcome `y`."""
        options = self.get_params()
        is_woe = check_choice("output", options.pop("output"), ("band", "woe")) == "woe"
        checks = {"dtype": np.float64, "ensure_all_finite": "allow-nan", "ensure_min_samples": 2}
        X, array = validate_data(self, X, y, **checks)
        options |= {"weights": check_weights(sample_weight, array), "validate": None}
        options["permutations"] = 199 * (self.n_bands == "auto")
        names = self.get_feature_names_out()
        labels = as_labels(y, array)
        self.bands_ = [
            bands(name, labels, data={name: scores}, **options)
            for name, scores in zip(names, X.T, strict=True)
        ]
        if is_woe and self.bands_[0].outcome.kind != "binary":
            raise InputError('Weight of evidence needs a y with two classes. Use output="band".')
        return self

    def transform(self, X: Any) -> Floats:
        """Returns the band, or its weight of evidence, for each value of `X`."""
        check_is_fitted(self, "bands_")
        X = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan", reset=False)
        columns = []
        for result, scores in zip(self.bands_, X.T, strict=True):
            numbers = result.predict(scores).fill_null(result.n_bands + 1).to_numpy()
            if self.output == "woe":
                numbers = np.append(result.training.bands["woe"], 0)[numbers - 1]
            columns.append(numbers)
        return np.column_stack(columns).astype(np.float64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags
