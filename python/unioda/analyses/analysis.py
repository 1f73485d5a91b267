"""The result of analysing one attribute."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from unioda.arrays import Codes, Floats
from unioda.classify.objectives import OBJECTIVES, Objective
from unioda.classify.performance import Performance, Validation
from unioda.classify.predictions import Predictions
from unioda.classify.predictor import Predictor, check_unseen, predict_in_batches
from unioda.classify.roc import Roc, diagnose
from unioda.classify.rule import Rule
from unioda.data.frames import as_frame, column, is_table
from unioda.data.levels import Outcome
from unioda.data.provenance import NO_PROVENANCE, Provenance
from unioda.data.units import Units
from unioda.errors import InputError
from unioda.interface import public
from unioda.resample import bootstrap
from unioda.resample.learner import Learner
from unioda.resample.results import Bootstrap, Novometric, Significance
from unioda.runtime import running
from unioda.symbolic import Symbol


@dataclass(frozen=True, eq=False)
class Scored:
    """The training rows, for plots."""

    scores: Floats
    codes: Codes
    units: Units

    @property
    def weights(self) -> Floats | None:
        """Weights times counts."""
        return self.units.masses


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Analysis(Predictor):
    """An optimal rule, with its accuracy on training and held-out rows and its p-value.

    Attributes
    ----------
    outcome, attribute : str
        The names of the two variables.
    objective : str
        Its name, or "gain matrix".
    gains : array or None
        That matrix, with a row for each actual level and a column for each prediction.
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
        Sentences on whatever was left out, cut short or looks wrong.

    Examples
    --------
    >>> found = unioda.oda("selfLR", "vote", data="examples/anes96.csv")
    >>> found.rule.cutpoints, round(found.validation.ess)
    ((4.5,), 60)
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
    notes: tuple[str, ...] = ()
    learner: Learner | None = None
    """The training rows and what was done to them. None for a loaded or streamed model."""

    def __post_init__(self) -> None:
        if self.gains is None and self.learner is not None:
            # They have to outlast the learner, which a saved result lacks.
            object.__setattr__(self, "gains", self.learner.search.goal.gains)

    @property
    def goal(self) -> Objective:
        """The objective itself. A model from format version 1 lacks its matrix of gains."""
        named = OBJECTIVES[self.objective]
        return named if self.gains is None else replace(named, gains=self.gains)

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
    def predict(self, data: Any, *, unseen: str = "error") -> Any:
        """Each row's level in the outcome's own labels, and null where a value is missing.

        Parameters
        ----------
        data : path, frame or mapping
            New rows with the columns in `variables`. Parquet files and lazy frames are read a
            part at a time. The result of `oda` also takes bare values, as `Rule.predict` does.
        unseen : str
            What a row gets if it cannot be scored, as with a category that training lacked: an
            "error", or with "null" a missing answer.

        Returns
        -------
        polars.Series

        Examples
        --------
        >>> found = unioda.oda("selfLR", "vote", data="examples/anes96.csv")
        >>> found.predict({"selfLR": [2, 6, None]}).to_list()
        [0, 1, None]
        """
        check_unseen(unseen)
        if (one := self._predict_one(data)) is not None:
            return one
        if not is_table(data):
            return self._predict(data, unseen)
        return predict_in_batches(data, self.variables, lambda rows: self._predict(rows, unseen))

    def _predict(self, data: Any, unseen: str) -> Any:
        """`predict` for rows that fit in memory."""
        if is_table(data):
            frame = as_frame(data, self.variables, missing={self.attribute: self.rule.missing})
            data = column(frame, self.attribute)
        return self.rule.predict(data, unseen=unseen)

    @public
    def roc(self) -> Roc:
        """Diagnostic accuracy at each cut and the AUC, from held-out rows where there are any.

        Returns
        -------
        Roc

        Examples
        --------
        >>> round(unioda.oda("selfLR", "vote", data="examples/anes96.csv").roc().auc, 2)
        0.84
        """
        levels, ordered = self.training.levels, bool(self.training.values)
        fitted = self.learner is not None and self.learner.search.fitted
        measure = partial(diagnose, levels=levels, ordered=ordered, fitted_scores=fitted)
        if self.validation is None:
            return measure(self._training_predictions(), basis="training rows", fitted_cuts=True)
        held = self.validation.predictions and replace(self.validation.predictions, rule=self.rule)
        basis = f"held-out rows ({self.validation.description})"
        return measure(held, basis=basis, training=self.training.confusion)

    def _training_predictions(self) -> Predictions | None:
        if (rows := self.scored) is None:
            return None
        if self.rule.mapping is None:
            predicted = self.rule.classify(rows.scores)
        else:
            classes = [self.rule.levels.index(level) for level in self.rule.mapping.values()]
            predicted = np.array(classes, np.uint16)[rows.scores.astype(np.intp)]
        return Predictions(rows.codes, predicted, rows.units, rows.scores, rule=self.rule)

    @public
    def bootstrap(
        self,
        resamples: int = 1000,
        *,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Bootstrap:
        """The spread of the cuts, and out-of-bag intervals for the sensitivities and ESS.

        Parameters
        ----------
        resamples : int
            How many bootstrap samples are drawn. The whole fit is repeated on each.

        Returns
        -------
        Bootstrap

        Examples
        --------
        >>> found = unioda.oda("selfLR", "vote", data="examples/anes96.csv")
        >>> found.bootstrap(200).cutpoints["estimate"].to_list()
        [4.5]
        """
        if self.learner is None:
            raise InputError(
                "The bootstrap needs the training rows, which a loaded or streamed model lacks."
            )
        with running("Bootstrapping", threads, progress) as runner:
            return bootstrap.bootstrap(
                self.learner, self.rule, self.training, resamples, seed, runner
            )

    @public
    def novometric(self, resamples: int = 25_000, *, seed: int = 0) -> Novometric:
        """Held-out ESS against ESS by chance, over bootstrap samples of half the cases.

        Parameters
        ----------
        resamples : int
            How many samples are drawn for each of the two.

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
                "This bootstrap needs held-out predictions. Do not pass validate=None."
            )
        return bootstrap.novometric(self.validation, resamples, seed)

    def to_dict(self) -> dict[str, Any]:
        plain = ("outcome", "attribute", "objective", "direction", "n", "dropped")
        samples = {name: part.to_dict() for name, part in (self.samples or {}).items()}
        return {
            **{name: getattr(self, name) for name in plain},
            "gains": None if self.gains is None else self.gains.tolist(),
            "rule": self.rule.to_dict(),
            "training": self.training.to_dict(),
            "validation": self.validation and self.validation.to_dict(),
            "significance": self.significance and self.significance.to_dict(),
            "sampling": dict(self.sampling),
            "provenance": self.provenance.to_dict(),
            "samples": samples or None,
            "notes": list(self.notes),
        }
