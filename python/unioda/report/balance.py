"""The tables, the finding and the Love plot of a `Balance`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from unioda._core import __version__
from unioda.analyses.balance import Balance
from unioda.report import blocks, cells, drawing, methods
from unioda.report.blocks import Chart, Heading, Layout, Table, TableColumn, Verdict
from unioda.report.classification import cases_left_out
from unioda.report.drawing import BLUE, GREY, ORANGE, Axes

NEGLIGIBLE = 0.1
"""The standardised difference up to which groups are commonly called balanced."""
SMD = cells.fixed(2)
STAGES = {"": "Before weighting", "weighted_": "After weighting"}
"""The name of each set of figures, by the prefix of its columns."""


def _stages(result: Balance) -> dict[str, str]:
    return STAGES if "weighted_n" in result.sizes.columns else {"": "In the sample"}


def _cell(row: dict[str, Any], group: str, prefix: str) -> str:
    """One group's summary, such as "25.8 (7.2)" for a number or "35 (18.9%)" for a category."""
    mean, sd = (row[f"{prefix}{figure} {group}"] for figure in ("mean", "sd"))
    if mean is None:
        return "" if row["kind"] == "categories" else cells.UNDEFINED
    if row["kind"] != "number":
        return cells.percent(mean) if prefix else f"{row[f'n {group}']:,} ({cells.percent(mean)})"
    spreads = [value for key, value in row.items() if key.startswith("sd ") and value]
    show = cells.fixed_for(max(spreads, default=0))
    return f"{show(mean)} ({cells.cell(sd, show)})"


def _table(result: Balance, prefix: str) -> Table:
    """The table of the attributes by group, unweighted or with the `prefix` "weighted_"."""
    rows = result.summaries.to_dicts()
    names = []
    for row in rows:
        name = result.provenance.label(row["attribute"])
        names.append(name if row["category"] is None else cells.NO_BREAK * 2 + row["category"])
    columns = [TableColumn("Attribute", names, cells.label)]
    group_name = result.provenance.label(result.grouping)
    for level, size in result.sizes.select("group", f"{prefix}n").rows():
        texts = [_cell(row, cells.label(level), prefix) for row in rows]
        header = f"{cells.label(level)} {cells.unbroken(f'(n = {size:,.0f})')}"
        columns.append(TableColumn(header, texts, group=group_name))
    columns.append(TableColumn("SMD", result.summaries[f"{prefix}smd"], SMD))
    for key, header, show in ("ess", "ESS", cells.fixed(1)), ("p_value", "p", cells.p_value):
        if result.summaries[prefix + key].count():
            values = ["" if row["category"] is not None else row[prefix + key] for row in rows]
            columns.append(TableColumn(header, values, show))
    frame = result.summaries.filter(pl.col("category").is_null()).drop("category")
    if prefix:
        note = "Cells are weighted means (SD) or percentages, and n is the effective sample size."
        return Table("weighted", f"Attributes by {group_name}, weighted", frame, columns, note)
    note = "Cells are mean (SD), or cases (% of those with a value; for missing, of all). SMD is "
    note += "the standardised mean difference. ESS is how well the attribute tells the groups "
    note += "apart, from 0 to 100."
    return Table("balance", f"Attributes by {group_name}", frame, columns, note, main=True)


@cells.prose
def _finding(result: Balance) -> Iterator[str]:
    """Sentences on the attributes whose standardised difference is not negligible."""
    for prefix, stage in _stages(result).items():
        sizes = result.summaries.select("attribute", size=pl.col(f"{prefix}smd").abs()).drop_nulls()
        total = cells.counted(sizes["attribute"].n_unique(), "attribute")
        large = sizes.filter(pl.col("size") > NEGLIGIBLE).sort(
            "size", descending=True, maintain_order=True
        )
        names = list(map(result.provenance.label, dict.fromkeys(large["attribute"])))
        yield f"{stage}, the standardised difference exceeds {NEGLIGIBLE} in {len(names) or 'none'}"
        yield f"of {total}{f': {cells.listed(names, 5)}' if names else ''}."
        yield f"The largest is {cells.cell(sizes['size'].max(), SMD)}."


@blocks.summary.register
def _balance_summary(result: Balance) -> Layout:
    yield Heading(f"Balance between the groups of {result.provenance.label(result.grouping)}")
    used = f"{cells.counted(int(result.sizes['n'].sum()), 'case')} in {result.sizes.height} groups."
    yield " ".join([used, *cases_left_out(result.provenance.dropped, result.provenance)])
    yield from (_table(result, prefix) for prefix in _stages(result))
    yield from blocks.notes(result.notes)
    yield Verdict(_finding(result))


@blocks.details.register
def _balance_details(result: Balance) -> Layout:
    categories = result.summaries.filter(pl.col("category").is_not_null())
    yield replace(
        Table.of("categories", "Categories and missing values", categories), reported=False
    )
    yield Heading("Methods, to adapt for a paper")
    tested = " The p-values are from unadjusted permutation tests of ESS."
    gap = "the second group's mean less the first's"
    yield (
        "We compared the groups by standardised mean differences: "
        f"{gap if result.sizes.height == 2 else 'the widest gap between group means'}, divided by "
        "the square root of the groups' average unweighted variance. Each category was taken as a "
        "proportion, and the one that differed most stood for its attribute. Missing values were "
        "left out of their attribute, and compared as a proportion of their own. The effect "
        "strength for sensitivity (ESS) is that of the best rule for telling the groups apart by "
        f"one attribute, found by {methods.UNIODA}."
        f"{tested if result.summaries['p_value'].count() else ''} "
        f"All computations used unioda {__version__}."
    )
    yield methods.GUIDEBOOK


def _love(result: Balance, shown: pl.DataFrame, ax: Axes) -> None:
    """Draws the size of each standardised difference in `shown`, before and after weights."""
    entries = []
    for (prefix, stage), marker, colour in zip(
        _stages(result).items(), "oD", (ORANGE, BLUE), strict=False
    ):
        sizes = shown[f"{prefix}smd"].abs().to_numpy()
        (dots,) = ax.plot(sizes, range(shown.height), marker, color=colour, ms=5, clip_on=False)
        entries.append((dots, stage))
    entries.append((ax.axvline(NEGLIGIBLE, color=GREY, ls="--", lw=1), f"SMD of {NEGLIGIBLE}"))
    names = [
        result.provenance.label(name) + ("" if category is None else f": {category}")
        for name, category in shown.select("attribute", "category").rows()
    ]
    drawing.label_rows(ax, names)
    ax.set_xlim(left=0)
    ax.grid(axis="y", color="#EEEEEE")
    drawing.name_axes(ax, "Absolute standardised mean difference", "")
    drawing.legend(ax, entries)


@blocks.charts.register
def _balance_charts(result: Balance) -> blocks.Charts:
    rows = result.summaries.filter(pl.col("kind") != "category")
    # Rows are chosen by their larger difference, so that none after weighting is hidden.
    largest = pl.max_horizontal(pl.col("^(weighted_)?smd$").abs())
    shown = rows.top_k(drawing.MOST_TICKS, by=largest).sort(pl.col("smd").abs(), "attribute")
    caption = "Love plot of the standardised differences between the groups. Points to the left of "
    caption += "the dashed line are commonly taken as balanced."
    if shown.height < rows.height:
        caption += f" These are the {shown.height} largest of {rows.height:,}."
    draw = partial(_love, result, shown)
    return {"love": Chart(caption, draw, drawing.size_for_rows(shown.height))}
