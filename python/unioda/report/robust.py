"""The layouts of a robust fit, of leverage points and of the check on least squares."""

import polars as pl

from unioda.data.columns import keep
from unioda.regression.robust.methods import METHODS
from unioda.regression.robust.outliers import LeveragePoints, RobustCheck
from unioda.regression.robust.result import RobustRegression
from unioda.report import cells
from unioda.report.blocks import Block, Heading, Paragraph, Table, details, notes, summary
from unioda.report.regression import cases, cautions, coefficients, fit_lines
from unioda.report.regression_checks import row_names

TWO_PLACES = cells.fixed(2)
TERM: cells.Shown = {"term": ("Term", cells.label)}
POINT: cells.Shown = {
    "kind": ("Kind", cells.label),
    "distance": ("Distance", TWO_PLACES),
    "residual": ("Residual", TWO_PLACES),
}


@summary.register
def _(result: RobustRegression) -> list[Block]:
    method = METHODS[result.estimator]
    facts = [f"The loss is the {method.loss}."]
    if result.scale is not None:
        facts.append(f"The scale is {cells.number(result.scale)}.")
    if result.depth is not None:
        facts.append(f"The greatest depth of any line is {result.depth:,}.")
    if result.excluded_rows:
        facts.append(f"Rows given no weight: {_excluded(result)}")
    return [
        Heading(f"{method.title}: {result.formula}"),
        Paragraph(cases(result)),
        coefficients(result),
        *map(Paragraph, [*fit_lines(result), " ".join(facts)]),
        *notes(cautions(result)),
    ]


def _excluded(result: RobustRegression) -> str:
    if result.sample is None or (design := result.sample.design).ids is None:
        return f"{cells.listed(result.excluded_rows)}. {cells.FROM_ZERO}"
    ids = keep(design.ids, design.rows.searchsorted(result.excluded_rows))
    return f"{cells.listed(ids.to_list())}."


def _tally(result: LeveragePoints) -> str:
    kinds = {
        "bad leverage point": result.bad,
        "good leverage point": result.good,
        "vertical outlier": result.vertical,
    }
    counted = [cells.counted(len(rows), kind) for kind, rows in kinds.items()]
    return f"Of {cells.counted(result.points.height, 'row')}: {cells.listed(counted)}."


@summary.register
def _(result: LeveragePoints) -> list[Block]:
    unusual = result.points.filter(pl.col("kind") != "regular")
    unusual = unusual.sort("kind", pl.col("residual").abs(), descending=True, maintain_order=True)
    note = (
        f"{cells.FROM_ZERO} Leverage is a robust distance above {result.distance_cutoff:.2f}. "
        f"A row is off the fit if its scaled residual is beyond {result.residual_cutoff:g}. "
        "About 2.5% and 1% of normal rows pass these by chance."
    )
    table = Table.of(
        "unusual", "Unusual rows", unusual, row_names(unusual) | POINT, note=note, main=True
    )
    heading = Heading(f"Leverage points: {result.formula}")
    return [heading, Paragraph(_tally(result)), table, *notes(result.notes)]


@details.register
def _(result: LeveragePoints) -> list[Block]:
    shown = TERM | {"estimate": ("Estimate", cells.number)}
    return [
        Table.of("coefficients", "Reweighted least trimmed squares", result.coefficients, shown),
        Table.of(
            "points",
            "All rows",
            result.points,
            row_names(result.points) | POINT,
            note=cells.FROM_ZERO,
        ),
    ]


def _verdict(result: RobustCheck) -> str:
    if not result.differs:
        return "Least squares and the robust fits do not differ enough to matter."
    start = f"Least squares and the robust fits differ on {cells.listed(result.terms)}."
    if result.explained:
        return f"{start} The rows below cause it: check them before trusting least squares."
    return (
        f"{start} Outliers do not explain that. Look for a curved relation, skewed errors, "
        "many tied outcomes or distinct groups."
    )


@summary.register
def _(result: RobustCheck) -> list[Block]:
    headers = {"ols": "Least squares", "ols_without_outliers": "Without outliers"}
    names = result.coefficients.columns[1:]
    shown: cells.Shown = TERM | {name: (headers.get(name, name), cells.number) for name in names}
    note = (
        "A difference matters if least squares lies outside the robust 95% interval and the "
        f"standardised gap is at least {result.threshold:g}."
    )
    blocks: list[Block] = [
        Heading(f"Least squares beside robust fits: {result.ols.formula}"),
        Paragraph(cases(result.ols)),
        Table.of("coefficients", "Coefficients", result.coefficients, shown, note=note, main=True),
        Paragraph(_verdict(result)),
    ]
    if result.explained:
        shown = (
            row_names(result.rows)
            | POINT
            | {"term": ("Moves", cells.label), "shift": ("By", cells.fixed(3))}
        )
        blocks.append(
            Table.of("rows", "Rows that cause it", result.rows, shown, note=cells.FROM_ZERO)
        )
    return [*blocks, Paragraph(_tally(result.leverage)), *notes(result.notes)]


@details.register
def _(result: RobustCheck) -> list[Block]:
    return [Table.of("differences", "Differences from least squares", result.differences)]
