"""The printed summaries and reports of the searches for a model: best subsets, stepwise selection
and model building."""

import polars as pl

from unioda.regression.selection.building import ModelBuilding
from unioda.regression.selection.screening import Screening
from unioda.regression.selection.searches import Stepwise
from unioda.report import blocks, cells, journal, regression
from unioda.report.blocks import Heading, Layout, Table
from unioda.report.glossary import entries

METHOD_HEADERS = {
    "cp": "Cp",
    "aic": "AIC",
    "adjusted_r2": "Adj. R²",
    "forward": "Forward",
    "backward": "Back",
    "stepwise": "Both",
    "purposeful": "Purp.",
    "chosen": "Chosen",
}


def subsets(frame: pl.DataFrame, name: str = "subsets", title: str = "Best subsets") -> Table:
    """Builds the printed table for a frame from `best_subsets`. Each list of terms is joined into
    text, so that every output format can hold it."""
    frame = frame.with_columns(pl.col("terms").list.join(" + ").replace("", "(none)"))
    shown = ["size", "terms", "cp", "aic", "bic", "adjusted_r2", "press"]
    return Table.of(name, title, frame, shown)


@blocks.summary.register
def _stepwise_summary(result: Stepwise) -> Layout:
    rule = result.criterion.upper() if result.alpha is None else f"p < {result.alpha:g}"
    way = "in both directions" if result.direction == "both" else result.direction
    yield Heading(f"Stepwise selection {way}, by {rule}")
    forced = f" Forced in: {cells.listed(result.forced)}." if result.forced else ""
    yield regression.cases(result.regression) + forced
    is_classical = result.alpha is None and not result.regression.is_complex
    note = "F is classical." if is_classical else journal.f_kind(result.regression)
    note += " Each p is the best of several, so it guides the walk and is no test of its term."
    shown = ["step", "action", "term", "df", "f", "p_value", "adjusted_r2", "aic"]
    yield Table.of("path", "Path", result.path, shown, note, main=True)
    yield f"Chosen: {result.formula}"
    yield from regression.estimates_and_fit(result.regression)


@blocks.details.register
def _stepwise_details(result: Stepwise) -> Layout:
    yield from blocks.details(result.regression)


def _agreement(name: str, screening: Screening) -> Table:
    """The table that marks the terms which each method of selection kept."""
    shown = entries("term")
    for method, header in METHOD_HEADERS.items():
        shown[method] = (header, lambda is_kept: "x" if is_kept else "")
    note = "Best subsets by three measures, three stepwise walks, and purposeful steps."
    return Table.of(name, "Where the methods agree", screening.agreement, shown, note)


@blocks.summary.register
def _building_summary(result: ModelBuilding) -> Layout:
    steps = result.steps.to_dicts()
    latest = [step for step in steps if step["round"] == steps[-1]["round"]]

    def remarks(stage: int, *actions: str) -> list[str]:
        """The reasons that the latest round gave for these actions at one stage."""
        chosen = (step for step in latest if step["stage"] == stage and step["action"] in actions)
        parts = ((step["term"] and f"{step['term']}:", step["reason"]) for step in chosen)
        return [" ".join(filter(None, pair)) for pair in parts]

    yield Heading(f"Model building: {result.formula}")
    for step in steps:
        if not step["stage"]:
            yield f"Your decision: {step['action']} {step['term']}. {step['reason']}".strip()
    names = ("term", "status", "missing", "df", "r2", "p_value")
    shown = entries(*names, r2="R² alone", p_value="p alone")
    yield Table.of("candidates", "Stage 1: candidates", result.candidates, shown)
    yield Heading("Stage 2: data and assumptions")
    yield regression.cases(result.regression)
    yield from remarks(2, "concern") or ["No check raises a concern."]
    yield Heading("Stage 3: screening")
    yield _agreement("agreement", result.screening)
    yield from remarks(3, "skip", "keep")
    yield Heading("Stage 4: two-factor interactions")
    tried = result.interactions
    yield _agreement("interactions", tried) if tried else "No interactions were tried."
    yield from remarks(4, "shortlist", "skip", "keep")
    yield Heading("Stage 5: the final model")
    yield from regression.fits_compared(result.comparison)
    yield f"Chosen: {result.formula}"
    yield from regression.estimates_and_fit(result.regression)
    yield from remarks(5, "concern")


@blocks.details.register
def _building_details(result: ModelBuilding) -> Layout:
    yield regression.checks_table(result.checks, "Stage 2: checks")
    if result.screening.subsets is not None:
        yield subsets(result.screening.subsets, "subsets", "Stage 3: best subsets")
    if result.interactions and result.interactions.subsets is not None:
        yield subsets(result.interactions.subsets, "interaction_subsets", "Stage 4: best subsets")
    yield from regression.shrinkage(result.stability)
    yield from blocks.details(result.regression)
    yield Table.of("steps", "Every step", result.steps)
