"""A regression with optimal cuts on its scores."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from unioda.analyses.analysis import Analysis
from unioda.analyses.equation import printed_estimates
from unioda.analyses.refitting import Refitting
from unioda.arrays import Floats
from unioda.classify.performance import Performance, Validation
from unioda.classify.rule import Rule
from unioda.data.frames import Data
from unioda.regression.result import Regression
from unioda.resample.results import Gain


@dataclass(frozen=True, eq=False)
class Standard:
    """Rounding each score to the nearest level, which the optimised rule has to beat."""

    rule: Rule
    training: Performance
    validation: Validation | None

    def to_dict(self) -> dict[str, Any]:
        return {name: part and part.to_dict() for name, part in vars(self).items()}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(Analysis):
    """What `fit` returns."""

    formula: str
    estimator: str
    select: str | None
    regression: Regression
    standard: Standard
    gain: Gain | None
    printed: tuple[str, ...] | None = None
    """The `printed_estimates` of a loaded model, which lacks the training rows behind them."""

    @cached_property
    def printed_estimates(self) -> tuple[str, ...]:
        """Each design column's coefficient as text, with which the printed cuts classify every
        training row as the model does."""
        x = self.learner.chosen_design.x if isinstance(self.learner, Refitting) else None
        return self.printed or printed_estimates(
            self.regression.estimates, x, (self.rule, self.standard.rule)
        )

    def scores(self, data: Data) -> Floats:
        """The regression's score for each row, and NaN where a predictor is missing."""
        return self.regression.scores(data)

    def predict(self, data: Data) -> pl.Series:
        """Each row's level in the outcome's own labels, and null where a predictor is missing."""
        return self.rule.predict(self.scores(data))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON that `unioda.load` reads. It holds no rows of data."""
        from unioda.export.saving import save

        save(self, path)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "formula": self.formula,
            "estimator": self.estimator,
            "select": self.select,
            "regression": self.regression.to_dict(),
            "standard": self.standard.to_dict(),
            "gain": self.gain and self.gain.to_dict(),
        }
