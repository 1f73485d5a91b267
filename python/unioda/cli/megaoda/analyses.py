"""Carries out a GO statement, which starts the analysis in a MegaODA or CTA command file, by
calling `oda` or `tree`. It also lays out the results."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

import unioda
from unioda._core import fisher_p
from unioda.classify.performance import Validation
from unioda.cli.megaoda.cta import CtaSettings
from unioda.cli.megaoda.inputs import load
from unioda.cli.megaoda.program import Settings
from unioda.data.columns import tidy
from unioda.errors import InputError
from unioda.report import cells
from unioda.report.analysis import confusion_tables
from unioda.report.blocks import Block, Heading, Paragraph, notes, summary
from unioda.report.tree import family_table, stage_tables

UNCALIBRATED = (
    "This p-value is uncalibrated: it rejects pure noise far more often than it should. "
    "Report the permutation test instead."
)
SAME_ROWS = "HOLDOUT names the training rows, which would test nothing, so it is passed over."
NO_STOPPING = "TARGET, STOP, STOPUP and SECONDS do not cut the test short: every iteration ran."


@dataclass(frozen=True)
class GoResult:
    """The result of one analysis that a command file's GO statement started: the rule for one
    attribute, or a tree, or the error that prevented it."""

    settings: Settings
    subject: str
    """The name of the analysed attribute or, for a tree, a phrase such as "The tree of line 12"."""
    excluded: int
    """The number of rows that the INCLUDE and EXCLUDE statements left out."""
    analysis: unioda.Analysis | None = None
    holdout: Validation | None = None
    error: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def loo_fisher_p(self) -> float | None:
        """Fisher's exact p for the leave-one-out table of two classes, which MegaODA prints."""
        table = self.analysis.validation if self.analysis else None
        return fisher_p(table.unweighted.confusion) if table and len(table.levels) == 2 else None

    @property
    def sidak_p(self) -> float | None:
        """The permutation test's p-value, adjusted for the number of tests that SIDAK gives."""
        test = self.analysis.significance if self.analysis else None
        tests = self.settings.sidak
        return unioda.sidak(test.p_value, tests) if test and tests else None

    def to_dict(self) -> dict[str, Any]:
        fields = self.analysis.to_dict() if self.analysis else {}
        fields |= {"title": self.settings.title, "line": self.settings.line}
        if isinstance(self.settings, CtaSettings):
            return fields | {"excluded": self.excluded, "error": self.error}
        return fields | {
            "attribute": self.subject,
            "excluded": self.excluded,
            "holdout": self.holdout and self.holdout.to_dict(),
            "sidak_p": self.sidak_p,
            "uncalibrated_loo_fisher_p": self.loo_fisher_p,
            "notes": [*fields.get("notes", ()), *self.notes],
            "error": self.error,
        }

    def blocks(self) -> Iterator[Block]:
        """The headings, paragraphs and tables that report this analysis."""
        if self.analysis is None:
            failure = (
                "{} could not run" if isinstance(self.settings, CtaSettings) else "No rule from {}"
            )
            yield from (Heading(failure.format(self.subject)), Paragraph(self.error or ""))
            return
        heading, *body = summary(self.analysis)
        yield from (heading, *self._preamble(), *body)
        if isinstance(tree := self.analysis, unioda.Tree):
            yield from (*stage_tables(tree), *confusion_tables(tree), family_table(tree))
            return
        yield from confusion_tables(self.analysis)
        if (p := self.sidak_p) is not None:
            yield Paragraph(f"Sidak-adjusted for {self.settings.sidak:,} tests: p = {p:.6g}.")
        if (p := self.loo_fisher_p) is not None:
            test = f"Fisher's exact test on the leave-one-out table: p = {p:.6g}."
            yield Paragraph(f"{test} {UNCALIBRATED}")
        if self.holdout is not None:
            yield from [Heading(f"Hold-out: {self.settings.holdout}"), *summary(self.holdout)[1:]]
        yield from notes(self.notes)

    def _preamble(self) -> Iterator[Block]:
        """The title of the run, and the rows that its filters left out."""
        if self.settings.title:
            yield Paragraph(self.settings.title)
        if self.settings.filters:
            conditions = "; ".join(
                f"{'INCLUDE' if keeps else 'EXCLUDE'} {name}{sign}{tidy(value)}"
                for keeps, name, sign, value in self.settings.filters
            )
            yield Paragraph(f"{cells.counted(self.excluded, 'row')} left out by {conditions}.")


def carry_out(run: Settings, folder: Path, options: dict[str, Any]) -> Iterator[GoResult]:
    """Runs the analyses of one GO statement, and yields their results: one tree for a CTA command
    file, or a rule for each attribute for a MegaODA one.

    `folder` holds the data files, and `options` are those of the command line, such as threads.
    """
    frame, excluded = load(run, folder, run.source)
    options = options | {"data": frame, "weights": run.weight, "seed": run.seed}
    direction = "any" if run.direction is None else list(map(tidy, run.direction))
    if isinstance(run, CtaSettings):
        subject = f"The tree of line {run.line}"
        try:
            tree = unioda.tree(**_tree_arguments(run, frame, direction), **options)
        except InputError as error:
            yield GoResult(run, subject, excluded, error=str(error))
        else:
            yield GoResult(run, subject, excluded, tree)
        return
    holdout = load(run, folder, run.holdout)[0] if run.holdout else None
    remarks: tuple[str, ...] = (NO_STOPPING,) if run.stops_early and run.iterations else ()
    if holdout is not None and holdout.equals(frame):
        holdout = None
        remarks += (SAME_ROWS,)
    outcome = run.outcome or ""
    attributes = run.expand(run.attributes if not run.table else ())
    if run.table:
        outcome, *attributes = ("ROW", "COL") if outcome == "ROW" else ("COL", "ROW")
    for attribute in attributes:
        try:
            arguments = _oda_arguments(run, frame, attribute, outcome) | options
            oda = partial(unioda.oda, attribute, outcome, direction=direction, **arguments)
            analysis = oda(permutations=run.iterations, validate="loo" if run.loo else None)
            held_out = None if holdout is None else oda(permutations=0, validate=holdout).validation
        except InputError as error:
            yield GoResult(run, attribute, excluded, error=str(error))
        else:
            yield GoResult(run, attribute, excluded, analysis, held_out, notes=remarks)


def _oda_arguments(
    run: Settings, frame: pl.DataFrame, attribute: str, outcome: str
) -> dict[str, Any]:
    """Returns the keyword options with which `unioda.oda` analyses one attribute as the MegaODA
    program would under these settings."""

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
        # A value such as 99 is real here: only MISSING makes a code missing.
        "levels": classes if len(classes) > 1 else None,
        "missing": {attribute: []},
        "categorical": categorical,
        "degenerate": degenerate and run.direction is None,
        "objective": weighted if run.priors else "accuracy",
        "counts": "COUNT" if run.table else None,
        "samples": run.samples,
    }


def _tree_arguments(run: CtaSettings, frame: pl.DataFrame, direction: Any) -> dict[str, Any]:
    """Returns the keyword options with which `unioda.tree` builds a tree as the CTA program would
    under these settings."""
    attributes = [
        name for name in run.expand(run.attributes) if name not in (run.outcome, run.weight)
    ]
    classes = frame[run.outcome or ""].drop_nulls().unique().sort().to_list()
    forced = dict(run.forced)
    search_options = {
        "loo": run.loo_gate,
        "prune": run.prune,
        "prune_priors": run.prune_priors,
        "enumerate": run.enumerates,
        "min_classified": run.min_classified,
        "force": {node: name for node, name in forced.items() if name is not None},
        "skip": [node for node, name in forced.items() if name is None],
        "direction": direction,
    }
    return {
        "outcome": run.outcome,
        "attributes": attributes,
        "search": "cta",
        "search_options": search_options
        | ({"iterations": run.iterations} if run.iterations else {}),
        "depth": run.depth,
        "alpha": run.cutoff,
        "min_size": run.min_size,
        "categorical": [name for name in attributes if name in run.expand(run.categorical)],
        "objective": "ess" if run.priors else "accuracy",
        # A value such as 99 is real here: only MISSING makes a code missing.
        "levels": classes if len(classes) > 1 else None,
        "missing": {name: [] for name in attributes},
    }
