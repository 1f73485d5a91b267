"""The tables that show a frame to readers, such as that of `screen` or `fit_many`."""

import polars as pl

from unioda.report import blocks, cells
from unioda.report.blocks import Heading, Layout, Table
from unioda.report.selection import subsets

BATCH_FIGURES: cells.Shown = {
    "n": ("n", cells.count),
    "ess": ("ESS", cells.fixed(2)),
    "chance_ess": ("By chance", cells.fixed(2)),
    "validated_ess": ("Held-out ESS", cells.fixed(2)),
    "n_bands": ("Bands", cells.count),
    "value": ("Value", cells.fixed(3)),
    "validated_value": ("Held-out value", cells.fixed(3)),
    "p_value": ("p", cells.p_value),
    "p_adjusted": ("Adjusted p", cells.p_value),
}


def frame_table(frame: pl.DataFrame) -> Table:
    """Builds a frame's table. A whole batch shows its groups, its attributes or formulas, and its
    main figures. Any frame that is not known shows all its columns."""
    columns = set(frame.columns)
    if {"size", "terms", "cp"} <= columns:
        return subsets(frame)
    last = "formula" if "standard_ess" in columns else "attribute"
    if not {last, "p_adjusted", "error"} <= columns:
        return Table.of("table", "Table", frame)
    names = frame.columns[: frame.columns.index(last) + 1]
    shown: cells.Shown = {
        **{name: (name, cells.label) for name in names},
        **BATCH_FIGURES,
        **({"error": ("Error", cells.label)} if frame["error"].count() else {}),
    }
    return Table.of("batch", "Models" if last == "formula" else "Attributes", frame, shown)


@blocks.summary.register
def _frame_summary(frame: pl.DataFrame) -> Layout:
    table = frame_table(frame)
    yield from (Heading(table.title), table)
