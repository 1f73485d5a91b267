"""Carries out the runs of a MegaODA command file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

import unioda
from unioda.analyses.analysis import Analysis
from unioda.classify.fisher import fisher_p
from unioda.classify.performance import Validation
from unioda.classify.power import sidak
from unioda.cli.megaoda.inputs import load, locate
from unioda.cli.megaoda.program import Settings
from unioda.data.columns import tidy
from unioda.errors import InputError
from unioda.report import cells
from unioda.report.analysis import confusion_tables
from unioda.report.blocks import Block, Heading, Paragraph, notes, summary

UNCALIBRATED = (
    "This p-value is uncalibrated: it rejects pure noise far more often than it should. "
    "Report the permutation test instead."
)
SAME_ROWS = "HOLDOUT names the training rows, which would test nothing, so it is passed over."
NO_STOPPING = "TARGET, STOP, STOPUP and SECONDS do not cut the test short: every iteration ran."


@dataclass(frozen=True)
class Result:
    """One attribute at one GO."""

    settings: Settings
    attribute: str
    excluded: int
    analysis: Analysis | None = None
    holdout: Validation | None = None
    error: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def loo_fisher_p(self) -> float | None:
        table = self.analysis.validation if self.analysis else None
        if table is None or len(table.levels) != 2:
            return None
        return fisher_p(table.unweighted.confusion)

    @property
    def sidak_p(self) -> float | None:
        test = self.analysis.significance if self.analysis else None
        return sidak(test.p_value, self.settings.sidak) if test and self.settings.sidak else None

    def to_dict(self) -> dict[str, Any]:
        found = self.analysis.to_dict() if self.analysis else {}
        return found | {
            "title": self.settings.title,
            "line": self.settings.line,
            "attribute": self.attribute,
            "excluded": self.excluded,
            "holdout": self.holdout and self.holdout.to_dict(),
            "sidak_p": self.sidak_p,
            "uncalibrated_loo_fisher_p": self.loo_fisher_p,
            "notes": [*found.get("notes", ()), *self.notes],
            "error": self.error,
        }

    def blocks(self) -> Iterator[Block]:
        if self.analysis is None:
            yield from (Heading(f"No rule from {self.attribute}"), Paragraph(self.error or ""))
            return
        heading, *body = summary(self.analysis)
        yield heading
        yield from preamble(self.settings, self.excluded)
        yield from body
        yield from confusion_tables(self.analysis)
        if (p := self.sidak_p) is not None:
            yield Paragraph(f"Sidak-adjusted for {self.settings.sidak:,} tests: p = {p:.6g}.")
        if (p := self.loo_fisher_p) is not None:
            test = f"Fisher's exact test on the leave-one-out table: p = {p:.6g}."
            yield Paragraph(f"{test} {UNCALIBRATED}")
        if self.holdout is not None:
            yield from [Heading(f"Hold-out: {self.settings.holdout}"), *summary(self.holdout)[1:]]
        yield from notes(self.notes)


def preamble(settings: Settings, excluded: int) -> Iterator[Block]:
    """The title of a run, and the rows that its filters left out."""
    if settings.title:
        yield Paragraph(settings.title)
    if settings.filters:
        conditions = "; ".join(
            f"{'INCLUDE' if keeps else 'EXCLUDE'} {name}{sign}{tidy(value)}"
            for keeps, name, sign, value in settings.filters
        )
        yield Paragraph(f"{cells.counted(excluded, 'row')} left out by {conditions}.")


def carry_out(run: Settings, folder: Path, options: dict[str, Any]) -> Iterator[Result]:
    frame, excluded = load(run, locate(folder, run.source) if run.source else None)
    holdout = load(run, locate(folder, run.holdout))[0] if run.holdout else None
    remarks = (NO_STOPPING,) * (run.stops_early and run.iterations > 0)
    if holdout is not None and holdout.equals(frame):
        holdout, remarks = None, (*remarks, SAME_ROWS)
    outcome, attributes = run.outcome or "", run.expand(run.attributes if not run.table else ())
    if run.table:
        outcome, *attributes = ("ROW", "COL") if outcome == "ROW" else ("COL", "ROW")
    for attribute in attributes:
        try:
            arguments = _arguments(run, frame, attribute, outcome) | options
            analysis = unioda.oda(
                **arguments, permutations=run.iterations, validate="loo" if run.loo else None
            )
            held_out = None
            if holdout is not None:
                held_out = unioda.oda(**arguments, permutations=0, validate=holdout).validation
        except InputError as error:
            yield Result(run, attribute, excluded, error=str(error))
        else:
            yield Result(run, attribute, excluded, analysis, held_out, notes=remarks)


def _arguments(run: Settings, frame: pl.DataFrame, attribute: str, outcome: str) -> dict[str, Any]:
    """The call to `oda` that has MegaODA's meaning and defaults."""

    def chosen(selection: tuple[str, ...] | bool) -> bool:
        return bool(selection) if run.table else attribute in run.expand(selection)

    if attribute == outcome:
        raise InputError("It is the CLASS variable, and cannot be an attribute too.")
    used = [frame[name] for name in {attribute, outcome, run.weight, run.samples} if name]
    complete = pl.DataFrame(used).drop_nulls()
    classes = complete[outcome].unique().sort().to_list()
    categorical = chosen(run.categorical)
    if run.degenerate is None:
        degenerate = categorical and complete[attribute].n_unique() != len(classes)
    else:
        degenerate = chosen(run.degenerate)
    weighted = "return" if run.weight else "ess"
    return {
        "attribute": attribute,
        "outcome": outcome,
        "data": frame,
        # A value such as 99 is real here: only MISSING makes a code missing.
        "levels": classes if len(classes) > 1 else None,
        "missing": {attribute: []},
        "categorical": categorical,
        "degenerate": degenerate and run.direction is None,
        "direction": "any" if run.direction is None else list(map(tidy, run.direction)),
        "objective": weighted if run.priors else "accuracy",
        "weights": run.weight,
        "counts": "COUNT" if run.table else None,
        "samples": run.samples,
        "seed": run.seed,
    }
