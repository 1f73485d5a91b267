"""A regression with optimal cuts on its scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from unioda.analyses.analysis import Analysis, Scored
from unioda.analyses.scores import ScikitLearner, Score, ScoreLearner
from unioda.arrays import Floats
from unioda.classify.performance import Performance, Validation
from unioda.classify.predictions import Predictions
from unioda.classify.predictor import NotExportable
from unioda.classify.rule import Rule
from unioda.data.frames import Data
from unioda.errors import option
from unioda.interface import public
from unioda.regression.linear import fitted
from unioda.regression.ordinal import OrdinalRegression
from unioda.regression.plain import plain_fields
from unioda.regression.scorer import Scorer
from unioda.resample.validation import Gain
from unioda.symbolic import Symbol

FEWEST_DIGITS = 4
ALL_DIGITS = 17
MOST_DROPPED_QUIETLY = 0.05
MEMORISED = 0.5
"""An estimator is taken to have memorised its training rows if its unexplained variance in them is
below this share of that out of fold."""
FILLED = (
    "A missing number counts as its median, and missing(x) is how such cases differ from those at "
    "the median. The coefficients serve prediction: they can be biased as estimates of effects, "
    "for which multiple imputation is the tool."
)


@dataclass(frozen=True, eq=False)
class Standard:
    """The baseline that a model's optimised cuts are compared with, and its accuracy. The baseline
    rounds each score to the nearest level or, for an ordinal logit, takes the most probable
    level.

    Attributes
    ----------
    rule : Rule
        The baseline's cuts.
    training : Performance
        Its accuracy on the training rows.
    validation : Validation or None
        Its accuracy on held-out rows.
    """

    rule: Rule
    training: Performance
    validation: Validation | None

    def to_dict(self) -> dict[str, Any]:
        return {name: part and part.to_dict() for name, part in vars(self).items()}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(Analysis):
    """The result of `fit`: a regression and the optimal cuts on its scores, with their accuracy
    beside that of a standard rule such as rounding.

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
    regression: Score
    standard: Standard
    gain: Gain | None
    _printed_estimates: tuple[str, ...] | None = None
    """The `printed_estimates` of a loaded model, which lacks the training rows behind them."""

    def _cautions(self) -> list[str]:
        notes = [*self.regression.notes, *super()._cautions()]
        if self.provenance.incomplete and not isinstance(self.regression, Scorer):
            notes.append(FILLED)
        roles = {*self.regression.spec.response.variables, *self.sampling, *self.sampling.values()}
        lost = sum(cases for name, cases in self.provenance.dropped_by.items() if name not in roles)
        if (share := lost / (self.n + self.dropped)) > MOST_DROPPED_QUIETLY:
            remedy = option("incomplete", "keep")
            notes.append(f"{share:.0%} of the cases lack a predictor. {remedy} would use them too.")
        return notes

    @cached_property
    def printed_estimates(self) -> tuple[str, ...]:
        """The coefficient of each column of the design matrix, as text. There are enough digits for
        the printed equation and cuts to classify every training row as the model does. The tuple is
        empty if the score has no equation."""
        if isinstance(self.regression, Scorer):
            return ()
        x = self.learner.chosen_columns if isinstance(self.learner, ScoreLearner) else None
        return self._printed_estimates or _in_fewest_digits(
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
        """Returns the model's numeric score for each row of `data`, before the cuts turn it into a
        level. A row with a missing predictor gets NaN.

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

    @np.errstate(all="ignore")
    def _reference_scores(self, rows: Scored) -> Floats:
        if not isinstance(self.learner, ScikitLearner):
            return rows.scores
        # These rows hold out-of-fold scores, which part the cases that the final fit ties.
        final = self.regression.score_rows(self.learner.design.x)
        within, apart = 1 - np.corrcoef([rows.codes, final, rows.scores])[0, 1:] ** 2
        return rows.scores if within < MEMORISED * apart else final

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
        names = ("formula", "estimator", "select", "regression", "standard", "gain")
        return super().to_dict() | plain_fields(self, *names)


def _in_fewest_digits(
    estimates: Floats, x: Floats | None, rules: tuple[Rule, ...]
) -> tuple[str, ...]:
    """Writes the coefficients with the fewest significant digits at which, under each rule's
    printed cuts, every training row in `x` is classified as the model classifies it. If `x` is
    None, all the digits are kept."""

    def rounded(digits: int) -> Floats:
        return np.array([float(f"{estimate:.{digits}g}") for estimate in estimates])

    def segments(scores: Floats, cuts: Floats) -> Floats:
        return np.searchsorted(cuts, scores).astype(np.float64)

    digits = ALL_DIGITS if x is None else FEWEST_DIGITS
    for rule in rules if x is not None else ():
        assert x is not None
        scores = fitted(x, estimates)
        printed = np.array(rule.printed_cutpoints, np.float64)
        wanted = segments(scores, np.add(rule.cutpoints, rule.margin))
        # A score that lies on a standard cut can fall either way, however many digits there are.
        clear = wanted == segments(scores, np.subtract(rule.cutpoints, rule.margin))
        near = np.flatnonzero(clear & (_gap(scores, printed) <= 1e-3 * (abs(x) @ abs(estimates))))
        rows = np.asfortranarray(x[near])
        wanted = wanted[near]
        while (
            digits < ALL_DIGITS
            and len(near)
            and (segments(fitted(rows, rounded(digits)), printed) != wanted).any()
        ):
            digits += 1
    return tuple(
        repr(value) if digits == ALL_DIGITS else f"{value:.{digits}g}"
        for value in rounded(digits).tolist()
    )


def _gap(scores: Floats, cuts: Floats) -> Floats:
    """How far each score is from the nearest cut."""
    edges = np.concatenate([[-np.inf], cuts, [np.inf]])
    above = np.searchsorted(edges, scores)
    gaps: Floats = np.minimum(edges[above] - scores, scores - edges[above - 1])
    return gaps
