"""A regression with optimal cuts on its scores."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from unioda.analyses.analysis import Analysis
from unioda.analyses.equation import printed_estimates
from unioda.analyses.refitting import Fitted
from unioda.arrays import Floats
from unioda.classify.performance import Performance, Validation
from unioda.classify.predictions import Predictions
from unioda.classify.predictor import NotExportable
from unioda.classify.rule import Rule
from unioda.data.frames import Data
from unioda.data.order import RowOrder
from unioda.interface import public
from unioda.regression.ordinal import OrdinalRegression
from unioda.regression.result import Regression
from unioda.regression.scorer import Scorer
from unioda.resample.results import Gain
from unioda.symbolic import Symbol


@dataclass(frozen=True, eq=False)
class Standard:
    """What the optimised rule has to beat: rounding, or an ordinal logit's most probable level."""

    rule: Rule
    training: Performance
    validation: Validation | None

    def to_dict(self) -> dict[str, Any]:
        return {name: part and part.to_dict() for name, part in vars(self).items()}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(Analysis):
    """What `fit` returns: an `Analysis` of a regression's scores, beside the standard rule.

    Attributes
    ----------
    formula, estimator, select
        What was fitted, and how its terms were chosen.
    regression : Regression, OrdinalRegression, FlexibleScore or ForeignScore
        The fit that gives the scores.
    rule, training, validation, significance
        The optimal cuts on those scores, and their figures, as in an `Analysis`.
    standard : Standard
        The `rule`, `training` and `validation` of the usual way to turn scores into levels.
    gain : Gain or None
        How much better the optimal cuts do than the standard ones on held-out rows.
    printed_estimates : tuple of str
        The coefficients as text, with enough digits to classify the training rows alike.

    Examples
    --------
    >>> model = unioda.fit("PID ~ selfLR + age", "examples/anes96.csv", permutations=99)
    >>> model.gain.holds, model.predict({"selfLR": 7, "age": 40}).item()
    (True, 6)
    """

    formula: str
    estimator: str
    select: str | None
    regression: Regression | Scorer
    standard: Standard
    gain: Gain | None
    printed: tuple[str, ...] | None = None
    """The `printed_estimates` of a loaded model, which lacks the training rows behind them."""
    holdout_order: RowOrder = field(default_factory=dict)
    """That of any hold-out data, which `compare` checks before it pairs two models' predictions."""

    def _cautions(self) -> list[str]:
        return [*self.regression.notes, *super()._cautions()]

    @cached_property
    def printed_estimates(self) -> tuple[str, ...]:
        """Each design column's coefficient as text, with which the printed cuts classify every
        training row as the model does. Empty if the score has no equation."""
        if isinstance(self.regression, Scorer):
            return ()
        x = self.learner.chosen_design.x if isinstance(self.learner, Fitted) else None
        return self.printed or printed_estimates(
            self.regression.estimates, x, (self.rule, self.standard.rule)
        )

    @property
    def variables(self) -> tuple[str, ...]:
        return self.regression.spec.variables

    def symbolic(self) -> Symbol:
        if not hasattr(self.regression, "symbolic"):
            raise NotExportable(
                f"An expression cannot hold a fitted {self.estimator}. Use "
                'estimator="flexible", or export model.rule for scores that you compute yourself.'
            )
        return self.rule.symbolic(self.regression.symbolic())

    @public
    def scores(self, data: Data, *, unseen: str = "error") -> Floats:
        """The score of each row before it is cut, and NaN where a predictor is missing.

        Parameters
        ----------
        unseen : str
            As for `predict`.

        Returns
        -------
        numpy.ndarray

        Examples
        --------
        >>> model = unioda.fit("PID ~ selfLR", "examples/anes96.csv", permutations=0)
        >>> model.scores({"selfLR": [4, None]}).round(1).tolist()
        [2.5, nan]
        """
        return self.regression.scores(data, unseen=unseen)

    def _predict(self, data: Any, unseen: str) -> pl.Series:
        return self.rule.predict(self.scores(data, unseen=unseen), unseen=unseen)

    def _scores(self, data: Any, unseen: str) -> Floats:
        return self.scores(data, unseen=unseen)

    def _chances_at(self, scores: Floats) -> Floats:
        if isinstance(self.regression, OrdinalRegression):
            return self.regression.chances(scores)
        return super()._chances_at(scores)

    def _held_out_chances(self, held: Predictions, scores: Floats) -> Floats:
        # An ordinal logit's chances follow from its score, with no curve to learn apart.
        if isinstance(self.regression, OrdinalRegression):
            return self._chances_at(scores)
        return super()._held_out_chances(held, scores)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "formula": self.formula,
            "estimator": self.estimator,
            "select": self.select,
            "regression": self.regression.to_dict(),
            "standard": self.standard.to_dict(),
            "gain": self.gain and self.gain.to_dict(),
        }
