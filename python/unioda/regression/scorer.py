"""The base class of fitted models that give each row a numeric score, but have no regression
equation to print."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.data.design import Design
from unioda.data.frames import Data
from unioda.data.provenance import Provenance
from unioda.data.spec import Spec
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression.plain import plain_fields


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scorer(Presentable):
    """A fitted model that turns predictors into a numeric score, without a linear equation.

    This is the base class of `model.regression` when `fit` is given `estimator="flexible"` or a
    scikit-learn estimator. The model's cutpoints divide the score into predicted levels.

    Attributes
    ----------
    formula, estimator, terms
        The model's formula, the name of its estimator, and the names of its terms.
    n, dropped : int
        The cases used, and those dropped for a missing value.

    Examples
    --------
    >>> unioda.fit("PID ~ age", "examples/anes96.csv", estimator="flexible",
    ...            permutations=0, validate=None).regression.terms
    ('age',)
    """

    spec: Spec
    estimator: str
    n: int
    dropped: int
    provenance: Provenance
    # What a table of many fits reads of each, and a score without an equation lacks.
    r2: ClassVar[None] = None
    collinear: ClassVar[tuple[str, ...]] = ()
    notes: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    def fields_of(design: Design) -> dict[str, Any]:
        """Returns the constructor arguments that every `Scorer` copies from the design that it was
        fitted to: `spec`, `n`, `dropped` and `provenance`."""
        return {name: getattr(design, name) for name in ("spec", "n", "dropped", "provenance")}

    @property
    def formula(self) -> str:
        return self.spec.formula

    @property
    def terms(self) -> tuple[str, ...]:
        return tuple(term.name for term in self.spec.terms)

    def score_rows(self, x: Floats, runner: _core.Runner | None = None) -> Floats:
        """Returns the fitted model's numeric prediction (its score) for each row of the design
        matrix `x`, which must have no missing values. Each subclass implements this."""
        raise NotImplementedError

    @public
    def scores(self, data: Data, *, unseen: str = "error") -> Floats:
        """Returns the fitted model's score for each row of `data`, or NaN where a predictor is
        missing and the model did not keep incomplete rows. The score is the number that cutpoints
        divide into predicted levels.

        Parameters
        ----------
        unseen : str
            What a row with a category that training lacked gets: an "error", or with "null" NaN.

        Returns
        -------
        numpy.ndarray

        Examples
        --------
        >>> model = unioda.fit("PID ~ selfLR", "examples/anes96.csv", estimator="flexible",
        ...                    permutations=0, validate=None)
        >>> model.regression.scores({"selfLR": [1, 7, None]}).round().tolist()
        [0.0, 6.0, 3.0]
        """
        lenient = check_choice("unseen", unseen, ("error", "null")) == "null"
        x, complete = self.spec.matrix(data, lenient=lenient)
        scores = np.full(len(x), np.nan)
        if complete.any():
            scores[complete] = self.score_rows(x if complete.all() else x[complete])
        return scores

    def without_rows(self) -> Self:
        """Returns the same fitted model, stripped of any training rows that it can do without.

        Returns
        -------
        Scorer

        Examples
        --------
        >>> unioda.fit("PID ~ age", "examples/anes96.csv", estimator="flexible",
        ...            permutations=0, validate=None).regression.without_rows().n
        944
        """
        return self

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, "formula", "estimator", "n", "dropped", "spec", "provenance")
