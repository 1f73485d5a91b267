"""`Analysis`, which is the result of `oda` and the base class of the results of `fit` and
`tree`."""

import sys
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import polars as pl

from unioda.arrays import Codes, Floats
from unioda.checks import check_flag
from unioda.classify.chances import Chances, attribute_scores, calibration, cross_fitted
from unioda.classify.forecasts import Figures, ScoreDistribution
from unioda.classify.objectives import OBJECTIVES, Objective
from unioda.classify.performance import Performance, Validation
from unioda.classify.predictions import Predictions
from unioda.classify.predictor import Predictor, check_unseen, predict_in_batches
from unioda.classify.roc import MOST_LEVELS, Roc, diagnostic_accuracy, direction_of
from unioda.classify.rule import Rule
from unioda.classify.search import Rows
from unioda.data.columns import is_pandas
from unioda.data.frames import as_frame, column, is_table
from unioda.data.levels import Outcome
from unioda.data.provenance import NO_PROVENANCE, Provenance
from unioda.data.units import Units
from unioda.errors import InputError, listed, option
from unioda.interface import public
from unioda.regression.plain import number_frame, plain_fields
from unioda.regression.training import Training
from unioda.resample import bootstrap
from unioda.resample.bootstrap import Bootstrap, Novometric
from unioda.resample.learner import Learner
from unioda.resample.significance import Significance
from unioda.runtime import running
from unioda.symbolic import Symbol

MOST_INTERNAL_CELLS = 2_000_000
"""The most held-out predictions times levels for which `save` works out the AUC and calibration."""


def classify_scores(rule: Rule, scores: Floats) -> Codes:
    """Returns the position of the level that a rule predicts for each score. If the rule is on
    categories, a score is the position of a category."""
    if rule.mapping is None:
        return rule.classify(scores)
    classes = [rule.levels.index(level) for level in rule.mapping.values()]
    return np.array(classes, np.uint16)[scores.astype(np.intp)]


@dataclass(frozen=True, eq=False)
class Scored:
    """The scores, levels and sampling design of the training rows, for plots."""

    scores: Floats
    codes: Codes
    units: Units

    @property
    def weights(self) -> Floats | None:
        """Each row's sampling weight times its frequency count, or None if the rows have
        neither."""
        return self.units.masses


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Analysis(Predictor):
    """An optimal rule, with its accuracy on training and held-out rows and its p-value.

    Attributes
    ----------
    outcome, attribute : str
        The names of the two variables.
    objective : str
        The name of the measure that the rule optimises, or "gain matrix".
    gains : array or None
        The matrix of gains, if that is the objective, with a row for each actual level and a column
        for each prediction.
    direction : str
        One of "ascending", "descending", "monotone", "any", "given" and "categorical".
    rule : Rule
        The cuts, or the class of each category.
    training : Performance
        Accuracy on the rows that chose the rule, which flatters it.
    validation : Validation or None
        Accuracy on held-out rows.
    significance : Significance or None
        The permutation test.
    n, dropped : int
        The cases used, and those dropped for a missing value.
    provenance : Provenance
        The cases lost by variable, those of weight zero, and the labels of the variables.
    sampling : dict
        For each of weights, counts, clusters and strata in use, its column, or None for an array.
    samples : dict or None
        Training performance in each sample, when one rule serves several.
    variables : tuple of str
        The columns that `predict` reads.
    notes : tuple of str
        Sentences on whatever was left out, cut short or looks wrong. Each is printed.
    held_out_share : float or None
        The percentage of the held-out cases that `validation` covers.

    Examples
    --------
    >>> result = unioda.oda("selfLR", "vote", data="examples/anes96.csv")
    >>> result.rule.cutpoints, round(result.validation.ess)
    ((4.5,), 56)
    """

    outcome: str
    attribute: str
    objective: str
    gains: Floats | None = None
    direction: str
    rule: Rule
    training: Performance
    validation: Validation | None
    significance: Significance | None
    n: int
    dropped: int
    provenance: Provenance = NO_PROVENANCE
    sampling: dict[str, str | None] = field(default_factory=dict)
    samples: dict[Any, Performance] | None = None
    _notes: tuple[str, ...] = ()
    """The notes on how the analysis ran. `notes` adds those that follow from its figures."""
    learner: Learner | None = None
    """The training rows and the steps that fitted the rule to them, kept so that `bootstrap` and
    `compare` can refit. None for a loaded or streamed model."""
    _chances: Chances | None = None
    """The value of `chances` in a loaded result, which has no rows to learn them from."""
    _score_distribution: ScoreDistribution | None = None
    """The value of `score_distribution` in a loaded or streamed result."""
    _internal_figures: Figures | None = None
    """The value of `internal_figures` in a loaded result."""

    @cached_property
    def notes(self) -> tuple[str, ...]:
        cautions = self._cautions()
        given = [note for note in self._notes if note not in cautions]
        return tuple(dict.fromkeys(given + cautions))

    def _cautions(self) -> list[str]:
        """Returns the warnings that follow from the result's own figures, such as a level that is
        never predicted. They become part of `notes`. A report prints `notes`, and adds none of its
        own."""
        held_out = self.validation.notes if self.validation else ()
        cautions = [*(f"Held-out {note}" for note in held_out), *self.rule.notes]
        is_free = self.direction == "any" and self.training.values
        if is_free and not direction_of(self.rule):
            cautions.append(
                f"As {self.attribute} rises the rule predicts {listed(self.rule.classes)}, which "
                "is not the order of the levels. For a rule that keeps their order, use "
                'direction="monotone".'
            )
        return cautions

    @property
    def goal(self) -> Objective:
        """The `Objective` that the rule optimises, with any matrix of gains. A model saved in
        format version 1 lacks that matrix."""
        named = OBJECTIVES[self.objective]
        return named if self.gains is None else replace(named, gains=self.gains)

    @property
    def held_out_share(self) -> float | None:
        """The percentage of the held-out cases that the held-out figures cover. The others lack a
        value. It is None if the result was not validated."""
        if (held := self.validation) is None:
            return None
        # Folds hold out every row, and a tree may leave some of those unclassified.
        cases = self.n if held.method in ("split", "given") else held.unweighted.totals.sum()
        total = cases + held.dropped if held.method == "holdout" else self.n + self.dropped
        return float(100 * round(cases) / round(total))

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.attribute,)

    @property
    def _outcome(self) -> Outcome:
        return self.rule.outcome

    def symbolic(self) -> Symbol:
        return self.rule.for_column(self.attribute).symbolic()

    @property
    def scored(self) -> Scored | None:
        if self.learner is None:
            return None
        rows = self.learner.rows
        return Scored(rows.scores, rows.codes, rows.units)

    @public
    def predict(self, data: Any, *, unseen: str = "error", keep_index: bool = False) -> Any:
        """Predicts each row's level, in the outcome's own labels. A row with a missing value gets
        null, unless the model was fitted with its incomplete rows kept.

        Parameters
        ----------
        data : path, frame or mapping
            New rows with the columns in `variables`. Parquet files and lazy frames are read a
            part at a time. The result of `oda` also takes bare values, as `Rule.predict` does.
        unseen : str
            What a row gets if it cannot be scored, as with a category that training lacked: an
            "error", or with "null" a missing answer.
        keep_index : bool
            Whether to return a pandas series with the index of `data`, which must be from pandas.

        Returns
        -------
        polars.Series or pandas.Series

        Examples
        --------
        >>> result = unioda.oda("selfLR", "vote", data="examples/anes96.csv")
        >>> result.predict({"selfLR": [2, 6, None]}).to_list()
        [0, 1, None]
        """
        check_unseen(unseen)
        if check_flag("keep_index", keep_index):
            if not is_pandas(data, "DataFrame", "Series"):
                raise InputError("keep_index needs data from pandas. Leave it out.")
            levels = self.predict(data, unseen=unseen)
            return sys.modules["pandas"].Series(levels.to_numpy(), data.index, name=levels.name)
        if (one := self._predict_one(data)) is not None:
            return one
        if not is_table(data):
            return self._predict(data, unseen)
        return predict_in_batches(data, self.variables, lambda rows: self._predict(rows, unseen))

    def _predict(self, data: Any, unseen: str) -> Any:
        """Does the work of `predict` on rows that fit in memory."""
        return self.rule.predict(self._attribute_values(data), unseen=unseen)

    def _attribute_values(self, data: Any) -> Any:
        if not is_table(data):
            return data
        frame = as_frame(data, self.variables, missing={self.attribute: self.rule.missing})
        return column(frame, self.attribute)

    @public
    def predict_proba(self, data: Any, *, unseen: str = "error") -> pl.DataFrame:
        """Returns the probability of each outcome level for each row, given the row's score. A row
        without a prediction gets nulls.

        The chances are those of the (weighted) training population. Under ESS every level counts
        equally, so the predicted level is often not the likeliest one.

        Parameters
        ----------
        data : path, frame or mapping
            As for `predict`.
        unseen : str
            As for `predict`.

        Returns
        -------
        polars.DataFrame
            A column for each level, named by its label. Each row adds up to 1.

        Examples
        --------
        >>> result = unioda.oda("selfLR", "vote", data="examples/anes96.csv")
        >>> [round(chance, 1) for chance in result.predict_proba({"selfLR": [2, 6]})["1"]]
        [0.0, 0.8]
        """
        check_unseen(unseen)
        if self.chances.basis == "score":
            keys = self._scores(data, unseen)
        else:
            predicted = self.predict(data, unseen=unseen)
            predicted = predicted if isinstance(predicted, pl.Series) else pl.Series([predicted])
            keys = np.full(len(predicted), np.nan)
            keys[predicted.is_not_null().to_numpy()] = self._outcome.encode(predicted.drop_nulls())
        chances = self._chances_at(keys)
        chances[np.isnan(keys)] = np.nan
        return number_frame(dict(zip(map(str, self.rule.levels), chances.T, strict=True)))

    @public
    def calibration(self) -> pl.DataFrame:
        """Returns a table that compares the probabilities of `predict_proba` with how often each
        level occurred in held-out rows.

        Returns
        -------
        polars.DataFrame
            For each `level` and band of its chance: the mean `predicted` chance, and the
            `observed` share with its 95% limits `lower` and `upper`.
            `plot("calibration")` draws it.

        Examples
        --------
        >>> bands = unioda.oda("selfLR", "vote", data="examples/anes96.csv").calibration()
        >>> (bands["predicted"] - bands["observed"]).abs().mean() < 0.05
        True
        """
        held = self.validation.predictions if self.validation else None
        if held is None or (scores := self.held_out_scores) is None:
            raise InputError(
                "Calibration needs the scores of held-out rows, which a loaded, streamed or "
                "unvalidated result lacks. Check it on new rows with its method evaluate()."
            )
        apart = self._held_out_chances(held, scores)
        chances = self._chances_at(scores) if held.chances is None else apart
        return calibration(chances, apart, held, self.rule.levels)

    @cached_property
    def chances(self) -> Chances:
        """The function from a score to the levels' probabilities that `predict_proba` uses. If the
        result has no training rows, the probabilities depend on the predicted level alone."""
        if self._chances is not None:
            return self._chances
        if self.learner is not None:
            rows = self.learner.rows
            return self._learn_chances(rows.scores, self._training_cases(rows))
        table = self.validation or self.training
        return Chances.of_confusion(table.confusion, float(table.unweighted.totals.sum()))

    def probabilities(self, scores: Floats, predicted: Codes) -> Floats:
        """Returns the levels' probabilities for rows that have these scores and predicted levels,
        with a column for each level."""
        return self._chances_at(
            scores if self.chances.basis == "score" else predicted.astype(float)
        )

    @cached_property
    def score_distribution(self) -> ScoreDistribution | None:
        """A coarse summary of the training scores, against which `evaluate` measures the shift.
        None for a result that was saved before 0.3.0."""
        if (rows := self.scored) is None:
            return self._score_distribution
        return ScoreDistribution.of(self._reference_scores(rows), rows.weights, self.n)

    def _reference_scores(self, rows: Scored) -> Floats:
        """Returns the scores of the training rows that new rows like them would get."""
        return rows.scores

    @cached_property
    def internal_figures(self) -> Figures | None:
        """The key figures of the result's own validation, which `evaluate` sets beside those of new
        rows. They are only ESS and accuracy if the others are unknown, or would be slow to find."""
        if (validation := self.validation) is None or self._internal_figures is not None:
            return self._internal_figures
        held = validation.predictions
        size = len(validation.levels)
        if held is None or size > MOST_LEVELS or len(held.actual) * size > MOST_INTERNAL_CELLS:
            return validation.key_figures(None)
        if (scores := self.held_out_scores) is not None:
            held = replace(held, chances=self._held_out_chances(held, scores))
        return replace(validation, predictions=held).key_figures(self.roc())

    @property
    def held_out_scores(self) -> Floats | None:
        """The score behind each held-out prediction. None if the result was not validated or no
        longer holds its rows."""
        held = self.validation.predictions if self.validation else None
        if held is None or self.learner is None:
            return None
        if self.rule.mapping is None:
            return held.scores
        rows = self._rows_of(held)
        return None if rows is None else rows.scores[held.index]

    def _scores(self, data: Any, unseen: str) -> Floats:
        """Returns each new row's score, on the scale of the training scores, with NaN for a row
        that gets no prediction."""
        return attribute_scores(self.rule, self._attribute_values(data), unseen)

    def _training_cases(self, rows: Rows) -> Training:
        return Training.of(replace(self._outcome, codes=rows.codes), rows.units)

    def _learn_chances(self, scores: Floats, training: Training) -> Chances:
        learn = Chances.of_scores if self.rule.mapping is None else Chances.of_categories
        return learn(scores, training)

    def _chances_at(self, scores: Floats) -> Floats:
        return self.chances.at(scores)

    def _held_out_chances(self, held: Predictions, scores: Floats) -> Floats:
        if (rows := self._rows_of(held)) is None:
            return self._chances_at(scores)
        learn = partial(self._learn_chances, rows.scores)
        return cross_fitted(learn, self._training_cases(rows), held, scores)

    def _rows_of(self, held: Predictions) -> Rows | None:
        """Returns the training rows to which the positions in `held.index` refer, or None if the
        held-out predictions were made for other rows."""
        if self.learner is None or held.index is None:
            return None
        rows = self.learner.rows
        if held.units is rows.units:
            return rows
        # Repeated folds give each counted case a row of its own.
        if rows.units.counts is None or held.index.max() + 1 != rows.n:
            return None
        return rows.take(np.arange(len(rows.codes)).repeat(rows.units.counts), held.units)

    @public
    def roc(self) -> Roc:
        """Returns the diagnostic accuracy at each cut between levels, and the area under the ROC
        curve. The figures come from held-out rows if there are any, and otherwise from the training
        rows.

        Returns
        -------
        Roc

        Examples
        --------
        >>> round(unioda.oda("selfLR", "vote", data="examples/anes96.csv").roc().auc, 2)
        0.84
        """
        is_fitted = self.learner is not None and self.learner.search.fitted
        diagnose = partial(diagnostic_accuracy, fitted_scores=is_fitted)
        if held_out := self.validation:
            basis = f"held-out rows ({held_out.description})"
            return diagnose(held_out, basis, self.training, rule=self.rule)
        training = replace(self.training, predictions=self._training_predictions())
        return diagnose(training, "training rows", fitted_cuts=True)

    def _training_predictions(self) -> Predictions | None:
        """The level predicted for each training row, or None if the result holds no rows."""
        if (rows := self.scored) is None:
            return None
        predicted = classify_scores(self.rule, rows.scores)
        return Predictions(rows.codes, predicted, rows.units, rows.scores, rule=self.rule)

    @public
    def bootstrap(
        self,
        resamples: int | Literal["auto"] = "auto",
        *,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Bootstrap:
        """Refits the analysis on bootstrap samples. Returns the spread of the cutpoints, and
        intervals for accuracy on the rows that each sample left out.

        Parameters
        ----------
        resamples : int or "auto"
            How many bootstrap samples are drawn. The whole fit is repeated on each. "auto" draws
            1,000, or as few as 20 if those would take over about ten seconds.

        Returns
        -------
        Bootstrap

        Examples
        --------
        >>> result = unioda.oda("selfLR", "vote", data="examples/anes96.csv")
        >>> result.bootstrap(200).cutpoints["estimate"].to_list()
        [4.5]
        """
        if self.learner is None:
            raise InputError(
                "The bootstrap needs the training rows, which a loaded or streamed model lacks."
            )
        with running("Bootstrapping", threads, progress) as runner:
            arguments = self.learner, self.rule, self.training, resamples, seed, runner
            return bootstrap.bootstrap(*arguments)

    @public
    def novometric(self, resamples: int = 25_000, *, seed: int = 0) -> Novometric:
        """Compares the held-out ESS with the ESS of chance, over bootstrap samples of half the
        cases. ESS is mean sensitivity, scaled so that guessing scores 0 and perfection 100.

        Parameters
        ----------
        resamples : int
            How many samples are drawn for the model, and again for chance.

        Returns
        -------
        Novometric

        Examples
        --------
        >>> unioda.oda("selfLR", "vote", data="examples/anes96.csv").novometric().holds
        True
        """
        if self.validation is None:
            raise InputError(
                "This bootstrap needs held-out predictions. "
                f"Do not pass {option('validate', None)}."
            )
        return bootstrap.novometric(self.validation, resamples, seed)

    def to_dict(self) -> dict[str, Any]:
        names = ("outcome", "attribute", "objective", "direction", "n", "dropped", "gains", "rule")
        figures = ("training", "validation", "significance", "sampling", "provenance", "samples")
        return plain_fields(self, *names, *figures, "notes")
