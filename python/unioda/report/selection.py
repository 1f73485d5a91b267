"""Layouts of the searches for a model."""

import polars as pl

from unioda.regression.selection.steps import Stepwise
from unioda.report import cells
from unioda.report.blocks import Block, Heading, Paragraph, Table, summary
from unioda.report.regression import CRITERION, SHARE, cases, regression


def joined(frame: pl.DataFrame) -> pl.DataFrame:
    """Lists of terms as text, which any format can hold."""
    text = pl.col("terms").list.join(" + ")
    return frame.with_columns(text.replace("", "(none)"))


def subsets(frame: pl.DataFrame, name: str = "subsets", title: str = "Best subsets") -> Table:
    """The frame that `best_subsets` gives."""
    shown = {
        "size": ("Size", cells.number),
        "terms": ("Terms", cells.label),
        "cp": ("Cp", CRITERION),
        "aic": ("AIC", CRITERION),
        "bic": ("BIC", CRITERION),
        "adjusted_r2": ("Adj. R²", SHARE),
        "press": ("PRESS", cells.number),
    }
    return Table.of(name, title, joined(frame), shown)


@summary.register
def _(result: Stepwise) -> list[Block]:
    rule = result.criterion.upper() if result.alpha is None else f"p < {result.alpha:g}"
    way = "in both directions" if result.direction == "both" else result.direction
    forced = f" Forced in: {cells.listed(result.forced)}." if result.forced else ""
    shown = {
        "step": ("Step", cells.number),
        "action": ("Action", cells.label),
        "term": ("Term", cells.label),
        "df": ("df", cells.number),
        "f": ("F", cells.number),
        "p_value": ("p", cells.p_value),
        "adjusted_r2": ("Adj. R²", SHARE),
        "aic": ("AIC", CRITERION),
    }
    return [
        Heading(f"Stepwise selection {way}, by {rule}"),
        Paragraph(cases(result.regression) + forced),
        Table.of("path", "Path", result.path, shown, main=True),
        Paragraph(f"Chosen: {result.formula}"),
        *regression(result.regression),
    ]
