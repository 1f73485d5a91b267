"""The printed summaries and reports of a robust fit, of leverage points and of the robust check on
least squares."""

from collections.abc import Iterator

import polars as pl

from unioda.data.columns import keep
from unioda.regression.robust.methods import METHODS
from unioda.regression.robust.outliers import LeveragePoints, RobustCheck
from unioda.regression.robust.result import RobustRegression
from unioda.report import blocks, cells, regression
from unioda.report.blocks import Heading, Layout, Table
from unioda.report.glossary import entries

POINT_COLUMNS = ("row", "id", "kind", "distance", "residual")


@cells.prose
def _robust_facts(fit: RobustRegression) -> Iterator[str]:
    """Sentences on a robust fit's loss, scale and depth, and on the rows that it ignored."""
    yield f"The loss is the {METHODS[fit.estimator].loss}."
    if fit.scale is not None:
        yield f"The scale is {cells.number(fit.scale)}."
    if fit.depth is not None:
        yield f"The greatest depth of any line is {fit.depth:,}."
    if not fit.excluded_rows:
        return
    if fit.sample is None or (design := fit.sample.design).ids is None:
        yield f"Rows given no weight: {cells.listed(fit.excluded_rows)}. {cells.FROM_ZERO}"
    else:
        ids = keep(design.ids, design.rows.searchsorted(fit.excluded_rows))
        yield f"Rows given no weight: {cells.listed(ids.to_list())}."


@blocks.summary.register
def _robust_summary(fit: RobustRegression) -> Layout:
    yield Heading(f"{METHODS[fit.estimator].title}: {regression.subject(fit)}")
    yield regression.cases(fit)
    yield regression.coefficients(fit)
    yield from regression.fit_lines(fit)
    yield _robust_facts(fit)
    yield from regression.cautions(fit)


def _tally(result: LeveragePoints) -> str:
    """A sentence that counts the unusual rows of each kind."""
    bad = cells.counted(len(result.bad), "bad leverage point")
    good = cells.counted(len(result.good), "good leverage point")
    vertical = cells.counted(len(result.vertical), "vertical outlier")
    return f"Of {cells.counted(result.points.height, 'row')}: {bad}, {good} and {vertical}."


@blocks.summary.register
def _leverage_summary(result: LeveragePoints) -> Layout:
    yield Heading(f"Leverage points: {result.formula}")
    yield _tally(result)
    unusual = result.points.filter(pl.col("kind") != "regular")
    unusual = unusual.sort("kind", pl.col("residual").abs(), descending=True, maintain_order=True)
    note = (
        f"{cells.FROM_ZERO} Leverage is a robust distance above {result.distance_cutoff:.2f}. "
        f"A row is off the fit if its scaled residual is beyond {result.residual_cutoff:g}. "
        "About 2.5% and 1% of normal rows pass these by chance."
    )
    yield Table.of("unusual", "Unusual rows", unusual, POINT_COLUMNS, note, main=True)
    yield from blocks.notes(result.notes)


@blocks.details.register
def _leverage_details(result: LeveragePoints) -> Layout:
    title = "Reweighted least trimmed squares"
    yield Table.of("coefficients", title, result.coefficients, ["term", "estimate"])
    yield Table.of("points", "All rows", result.points, POINT_COLUMNS, cells.FROM_ZERO)


def _check_verdict(result: RobustCheck) -> str:
    """Sentences on whether least squares and the robust fits differ, and on the likely cause."""
    if not result.differs:
        return "Least squares and the robust fits do not differ enough to matter."
    start = f"Least squares and the robust fits differ on {cells.listed(result.terms)}."
    if result.explained:
        return f"{start} The rows below cause it: check them before trusting least squares."
    causes = "a curved relation, skewed errors, many tied outcomes or distinct groups"
    return f"{start} Outliers do not explain that. Look for {causes}."


@blocks.summary.register
def _check_summary(result: RobustCheck) -> Layout:
    yield Heading(f"Least squares beside robust fits: {result.ols.formula}")
    yield regression.cases(result.ols)
    headers = {"ols": "Least squares", "ols_without_outliers": "Without outliers"}
    names = result.coefficients.columns[1:]
    shown = entries("term") | {name: (headers.get(name, name), cells.number) for name in names}
    note = "A difference matters if least squares lies outside the robust 95% interval and the "
    note += f"standardised gap is at least {result.threshold:g}."
    yield Table.of("coefficients", "Coefficients", result.coefficients, shown, note, main=True)
    yield _check_verdict(result)
    if result.explained:
        shown = entries(*POINT_COLUMNS, "term", "shift", term="Moves")
        yield Table.of("rows", "Rows that cause it", result.rows, shown, cells.FROM_ZERO)
    yield _tally(result.leverage)
    yield from blocks.notes(result.notes)


@blocks.details.register
def _check_details(result: RobustCheck) -> Layout:
    yield Table.of("differences", "Differences from least squares", result.differences)
