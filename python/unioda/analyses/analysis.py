"""The result of analysing one attribute."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from unioda.arrays import Codes, Floats
from unioda.classify.performance import Performance, Validation
from unioda.classify.rule import Rule
from unioda.data.frames import as_frame, column, is_table
from unioda.data.provenance import NO_PROVENANCE, Provenance
from unioda.data.units import Units
from unioda.errors import InputError
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.resample import bootstrap
from unioda.resample.learner import Learner
from unioda.resample.results import Bootstrap, Novometric, Significance
from unioda.runtime import running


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
class Analysis(Presentable):
    """An optimal rule, with its accuracy on training and held-out rows and its p-value."""

    outcome: str
    attribute: str
    objective: str
    """Its name, or "gain matrix"."""
    direction: str
    """One of "ascending", "descending", "monotone", "any", "given" and "categorical"."""
    rule: Rule
    training: Performance
    validation: Validation | None
    significance: Significance | None
    n: int
    dropped: int
    provenance: Provenance = NO_PROVENANCE
    """The cases lost by variable, those of weight zero, and the labels of the variables."""
    sampling: dict[str, str | None] = field(default_factory=dict)
    """For each of weights, counts, clusters and strata in use, its column, or None for an array."""
    samples: dict[Any, Performance] | None = None
    """Training performance in each sample, when one rule serves several."""
    notes: tuple[str, ...] = ()
    """Sentences on whatever was left out, cut short or looks wrong."""
    learner: Learner | None = None
    """The training rows and what was done to them. None for a loaded or streamed model."""

    @property
    def scored(self) -> Scored | None:
        if self.learner is None:
            return None
        rows = self.learner.rows
        return Scored(rows.scores, rows.codes, rows.units)

    def predict(self, data: Any) -> pl.Series:
        """The level of each row, from values of the attribute or from data that has its column."""
        codes = {self.attribute: self.rule.missing}
        values = (
            column(as_frame(data, [self.attribute], missing=codes), self.attribute)
            if is_table(data)
            else data
        )
        return self.rule.predict(values)

    @public
    def bootstrap(
        self,
        resamples: int = 1000,
        *,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Bootstrap:
        """The spread of the cuts, and out-of-bag intervals for the sensitivities and ESS."""
        if self.learner is None:
            raise InputError(
                "The bootstrap needs the training rows, which a loaded or streamed model lacks."
            )
        with running("Bootstrapping", threads, progress) as runner:
            return bootstrap.bootstrap(self.learner, self.rule, resamples, seed, runner)

    @public
    def novometric(self, resamples: int = 25_000, *, seed: int = 0) -> Novometric:
        """Held-out ESS against ESS by chance, over bootstrap samples of half the cases."""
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
            "rule": self.rule.to_dict(),
            "training": self.training.to_dict(),
            "validation": self.validation and self.validation.to_dict(),
            "significance": self.significance and self.significance.to_dict(),
            "sampling": dict(self.sampling),
            "provenance": self.provenance.to_dict(),
            "samples": samples or None,
            "notes": list(self.notes),
        }
