"""The result of analysing one attribute."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from unioda.arrays import Codes, Floats
from unioda.classify.performance import Performance, Validation
from unioda.classify.rule import Rule
from unioda.data.frames import as_frame, column, is_table
from unioda.data.levels import Outcome
from unioda.data.provenance import NO_PROVENANCE, Provenance
from unioda.errors import InputError, quoted
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.resample import bootstrap
from unioda.resample.procedure import Procedure
from unioda.resample.results import Bootstrap, Novometric, Significance
from unioda.resample.significance import subsample_notes
from unioda.runtime import running


@dataclass(frozen=True, eq=False)
class Scored:
    """The training rows, for plots."""

    scores: Floats
    codes: Codes
    weights: Floats | None
    """Weights times counts."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Analysis(Presentable):
    """An optimal rule, with its accuracy on training and held-out rows and its p-value."""

    outcome: str
    attribute: str
    objective: str
    """Its name, or "gain matrix"."""
    direction: str
    """One of "ascending", "descending", "any", "given" and "categorical"."""
    rule: Rule
    training: Performance
    validation: Validation | None
    significance: Significance | None
    n: int
    dropped: int
    provenance: Provenance = NO_PROVENANCE
    """The cases lost by variable, those of weight zero, and the labels of the variables."""
    samples: dict[Any, Performance] | None = None
    """Training performance in each sample, when one rule serves several."""
    notes: tuple[str, ...] = ()
    """Sentences on whatever was left out, cut short or looks wrong."""
    procedure: Procedure | None = None
    """The training rows and what was done to them. None for a loaded or streamed model."""

    @property
    def scored(self) -> Scored | None:
        if self.procedure is None:
            return None
        rows = self.procedure.rows
        return Scored(rows.scores, rows.codes, rows.masses)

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
        if self.procedure is None:
            raise InputError(
                "The bootstrap needs the training rows, which a loaded or streamed model lacks."
            )
        with running("Bootstrapping", threads, progress) as runner:
            return bootstrap.bootstrap(self.procedure, self.rule, resamples, seed, runner)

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
            "samples": samples or None,
            "notes": list(self.notes),
        }


def findings(
    outcome: Outcome,
    training: Performance,
    validation: Validation | None,
    significance: Significance | None,
) -> tuple[str, ...]:
    """What a reader has to know about the levels and the resampling."""
    notes = outcome.notes(training.unweighted.totals)
    sizes = zip(outcome.levels, training.unweighted.totals, strict=True)
    alone = [level for level, size in sizes if size == 1]
    if alone and validation and validation.method != "holdout":
        notes.append(
            f"A level with one case is always missed when it is held out: {quoted(alone)}."
        )
    if validation and validation.unseen:
        notes.append(
            f"Held-out predictions for a category unseen in training: {validation.unseen:,}."
        )
    if validation and validation.dropped:
        notes.append(f"Hold-out rows dropped for a missing value: {validation.dropped:,}.")
    return (*notes, *subsample_notes(significance))
